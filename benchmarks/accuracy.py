"""Whether the shortcuts for speed cost accuracy: the best validation MSE of each, over several seeds.

python -m benchmarks.accuracy CORPUS [--variants fast exact] [--seeds 3]

It uses the paper's recipe, in which the whole prediction comes from the networks.
"""

import argparse
import statistics
import tempfile

import torch

from transnets.config import Settings, override, resolve
from transnets.corpus.store import Corpus
from transnets.runs.folder import RunFolder
from transnets.training import stages

VARIANTS: dict[str, dict[str, object]] = {
    "fast": {"train.max_epochs": 5},
    "exact": {"train.max_epochs": 5, "train.precision": "exact"},
    "scaled": {"train.max_epochs": 5, "train.batch_scale": 4},
    "scaled-longer": {"train.max_epochs": 12, "train.batch_scale": 4},
}


def best_validation(corpus: Corpus, changes: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run = RunFolder(folder)
        stages.start(run, resolve(override(Settings(recipe="paper"), changes)), corpus)
        return min(
            validation["mse"] for validation in stages.learn(run, corpus, torch.device("cpu")).validations
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    for name in flags.variants:
        changes = VARIANTS[name]
        scores = [
            best_validation(Corpus(flags.corpus), changes | {"seed": seed}) for seed in range(flags.seeds)
        ]
        each = " ".join(f"{score:.4f}" for score in scores)
        print(
            f"{name:16}{statistics.mean(scores):.4f} ± {statistics.stdev(scores):.4f}  ({each})", flush=True
        )


if __name__ == "__main__":
    main()
