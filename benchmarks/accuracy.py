"""Whether the shortcuts for speed cost accuracy: the best validation MSE of each, over several seeds.

python -m benchmarks.accuracy CORPUS [--epochs 5] [--seeds 3]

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
    "16 bits, batch 500": {},
    "float32, batch 500": {"train.precision": "exact"},
    "16 bits, --train.batch_scale 4": {"train.batch_scale": 4},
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
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    for name, changes in VARIANTS.items():
        changes = changes | {"train.max_epochs": flags.epochs}
        scores = [
            best_validation(Corpus(flags.corpus), changes | {"seed": seed}) for seed in range(flags.seeds)
        ]
        each = " ".join(f"{score:.4f}" for score in scores)
        print(
            f"{name:32}{statistics.mean(scores):.4f} ± {statistics.stdev(scores):.4f}  ({each})", flush=True
        )


if __name__ == "__main__":
    main()
