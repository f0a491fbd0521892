"""The fused CPU step beside plain padded PyTorch, on the same batches and threads, in one run.

benchmarks/offline python -m benchmarks.step CORPUS [--threads 1]
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from itertools import count, cycle, islice

import torch

from benchmarks.baseline import PaddedTransNet, pad
from transnets.config import Settings, override, resolve
from transnets.corpus.store import Corpus
from transnets.kernels.threads import train_with
from transnets.predictor.predictor import Predictor
from transnets.training.learner import RatingLearner

ROUNDS = 5  # the contenders take turns, so that a busy spell on the machine hits them alike
ROUND_SECONDS = 2.0


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks. Faulting them in again would double the baseline's time."""
    mallopt, trim_threshold, mmap_max = ctypes.CDLL(None).mallopt, -1, -4
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def learner_of(corpus: Corpus, model: str = "transnet", precision: str = "fast") -> RatingLearner:
    settings = resolve(
        override(Settings(), {"recipe": "paper", "model.name": model, "train.precision": precision})
    )
    return RatingLearner(Predictor.fit(settings, corpus), torch.device("cpu"))


def fused(learner: RatingLearner) -> Callable[[], object]:
    """Its time includes joining the documents."""
    batches, steps = learner.batches(0, 10**9), count()
    return lambda: learner.update(next(batches), next(steps))


def padded(corpus: Corpus, dtype: torch.dtype, threads: int) -> Callable[[], object]:
    settings = resolve(Settings(recipe="paper")).model
    model = PaddedTransNet(settings, torch.from_numpy(corpus.vectors).to(dtype))
    adam = torch.optim.Adam(
        [weight for weight in model.parameters() if weight.requires_grad], 0.002, fused=True
    )
    ready = cycle(
        [
            (*(pad(documents, settings.window) for documents in batch[-3:]), batch.rating)
            for batch in islice(learner_of(corpus).batches(0, 10), 10)
        ]
    )

    def step() -> None:
        torch.set_num_threads(threads)
        adam.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(*next(ready))
        loss.backward()
        adam.step()
        torch.set_num_threads(1)

    return step


def race(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Each contender's median seconds a call."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for call in [*contenders.values()] * 2:
        call()
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            end = time.perf_counter() + ROUND_SECONDS
            while (began := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--threads", type=int, default=1)
    flags = parser.parse_args()
    keep_freed_memory()
    train_with(flags.threads)
    corpus = Corpus(flags.corpus)
    times = race(
        {
            "padded, float32": padded(corpus, torch.float32, flags.threads),
            "padded, bfloat16": padded(corpus, torch.bfloat16, flags.threads),
            "fused, exact": fused(learner_of(corpus, precision="exact")),
            "fused": fused(learner_of(corpus)),
            "fused, TransNet-Ext": fused(learner_of(corpus, "transnet-ext")),
        }
    )
    print(
        f"threads: {flags.threads:<11}{'ms a step':>10}{'examples/s':>12}{'× float32':>11}{'× bfloat16':>12}"
    )
    for name, seconds in times.items():
        plain, half = times["padded, float32"] / seconds, times["padded, bfloat16"] / seconds
        print(f"{name:20}{seconds * 1e3:10.1f}{500 / seconds:12,.0f}{plain:11.1f}{half:12.1f}")


if __name__ == "__main__":
    main()
