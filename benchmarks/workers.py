"""The bare step and a validation, without Ray, on one worker and on two. Each worker has one thread.

benchmarks/offline python -m benchmarks.workers CORPUS
"""

import argparse
import os
import statistics
import tempfile
import time

import torch
from torch import distributed, multiprocessing

from benchmarks.step import fused, learner_of
from transnets.corpus.store import Corpus
from transnets.training.process_group import let_senders_finish

ROUNDS, STEPS = 5, 40


def worker(rank: int, size: int, url: str, folder: str) -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=size)
    let_senders_finish()
    learners = {name: learner_of(Corpus(url), name) for name in ("transnet", "transnet-ext")}
    steps = {name: fused(learner) for name, learner in learners.items()}
    rounds: dict[str, list[float]] = {name: [] for name in learners}
    for _ in range(1 + ROUNDS):  # the first round warms up
        for name, step in steps.items():
            began = time.perf_counter()
            for _ in range(STEPS):
                step()
            rounds[name].append((time.perf_counter() - began) / STEPS)
    began = time.perf_counter()
    learners["transnet"].validate()
    if rank == 0:
        times = (f"{name} {statistics.median(seconds[1:]) * 1e3:.1f} ms" for name, seconds in rounds.items())
        print(f"workers {size}: {', '.join(times)} a step; validation {time.perf_counter() - began:.2f} s")
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    url = parser.parse_args().corpus
    for size in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            multiprocessing.spawn(worker, (size, url, folder), nprocs=size)


if __name__ == "__main__":
    main()
