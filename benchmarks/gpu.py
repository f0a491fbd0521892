"""Run the GPU tests, time the step beside the plain padded TransNet, and time a job, on generated reviews.

    python -m benchmarks.gpu

Without Ray it leaves out the job, and needs only torch, NumPy, Numba, Triton, pyarrow and pytest.
Its exit status is that of the tests.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import transnets
from benchmarks.baseline import PaddedTransNet, pad
from benchmarks.gpu_data import example_tables, generated_reviews, generated_vectors
from transnets.config import Settings, override, resolve
from transnets.corpus.histories import Histories, Index
from transnets.corpus.reviews import Split
from transnets.kernels.checks import fast_paths, switched_off
from transnets.kernels.pool import Pool
from transnets.models.registry import build_model
from transnets.training.batches import batches
from transnets.training.captured import WARM_UP_STEPS
from transnets.training.process_group import ProcessGroup
from transnets.training.update import Update

TABLE_STEPS = 64
READY_BATCHES = 16  # that the baseline goes round
PROFILED_STEPS = 10
JOB_STEPS = 20_000
COMPILED = "compiled_layers", "compiled_rows"


class Bench:
    """`fused` and `padded` each time one contestant, and return its seconds a step and the path it took."""

    def __init__(self, settings: Settings, reviews: int, device: torch.device) -> None:
        self._settings, self._device, self._size = settings, device, settings.train.batch_size
        self._vectors = generated_vectors(settings.data.vocabulary, settings.data.dimensions).to(device)
        self._reviews = generated_reviews(reviews, settings.data.vocabulary)
        self._tables = list(example_tables(self._reviews, TABLE_STEPS * self._size, 4))

    def histories(self) -> Histories:
        index = Index(self._reviews, self._reviews.rows(Split.TRAIN))
        return Histories(index, self._settings.model.document_tokens, self._device)

    def batches(self, packed: bool = False) -> Iterator[Any]:
        return batches(cycle(self._tables), self._size, self._device, self.histories(), None, packed=packed)

    def fused(self, changes: dict[str, str], *off: str, profiled: bool = False) -> tuple[float, str]:
        """Uploading the examples and joining their documents are part of the step."""
        settings = override(self._settings, changes)
        pool = Pool(self._vectors, settings.train.precision == "exact")
        fast_paths.clear()
        switched_off.update(off)
        try:
            model = build_model(settings, pool, self._reviews)
            update = Update(model, settings, ProcessGroup(), self._size, "cuda_graph" not in off, long=True)
            stream, steps = self.batches(update.takes_packed), count()
            seconds = self.time(lambda: update(next(stream), next(steps)))
            if profiled:
                with torch.profiler.profile() as profile:
                    for _ in range(PROFILED_STEPS):
                        update(next(stream), next(steps))
                self.profile = profile.key_averages().table("self_device_time_total", row_limit=25)
        finally:
            switched_off.clear()
        return seconds, ", ".join(name for name, taken in fast_paths.items() if taken)

    def padded(self, compiled: bool) -> tuple[float, str]:
        """Its batches lie ready on the device, all of one shape, so that it is compiled and captured once."""
        sample, window = list(islice(self.batches(), READY_BATCHES)), self._settings.model.window
        columns = []
        for name in ("review", "user_document", "item_document"):
            padded = [pad(getattr(batch, name), window) for batch in sample]
            width = max(tokens.shape[1] for tokens in padded)
            columns.append([functional.pad(tokens, (0, width - tokens.shape[1])) for tokens in padded])
        ready = cycle(zip(*columns, (batch.rating for batch in sample), strict=True))

        torch.backends.cudnn.benchmark = True
        model = PaddedTransNet(self._settings.model, self._vectors.clone()).to(self._device, torch.bfloat16)
        network = torch.compile(model, mode="reduce-overhead") if compiled else model
        adam = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.002, fused=True)

        def step() -> None:
            adam.zero_grad()
            torch.compiler.cudagraph_mark_step_begin()
            network(*next(ready)).backward()
            adam.step()

        return self.time(step), "bf16, torch.compile" if compiled else "bf16"

    def time(self, step: Callable[[], object]) -> float:
        """Seconds a step: the median of three rounds, each of whole tables on a GPU."""
        on_gpu = self._device.type == "cuda"
        steps, rounds = 8 * TABLE_STEPS if on_gpu else WARM_UP_STEPS + 1, []
        for _ in range(4):
            began = time.perf_counter()
            for _ in range(steps):
                step()
            if on_gpu:
                torch.cuda.synchronize(self._device)
            rounds.append((time.perf_counter() - began) / steps)
        return sorted(rounds[1:])[1]  # the first round compiles, warms up and captures


def compare(settings: Settings, reviews: int, device: torch.device, compiled: bool = True) -> float:
    """Print the table. Returns the seconds of the step that a short job makes."""
    bench, size = Bench(settings, reviews, device), settings.train.batch_size
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{hardware}, torch {torch.__version__}, batch {size:,}, {reviews:,} generated reviews")
    print("\n| Step | Paths taken | µs | Examples a second | Times the best padded |\n|---|---|--:|--:|--:|")

    def show(name: str, seconds: float, path: str) -> None:
        figures = f"{seconds * 1e6:,.0f} | {size / seconds:,.0f} | {baseline / seconds:.1f}"
        print(f"| {name} | {path} | {figures} |", flush=True)

    padded = [bench.padded(False), bench.padded(True)] if compiled else [bench.padded(False)]
    baseline = min(padded)[0]
    for result in padded:
        show("padded TransNet", *result)
    show("TransNet", *bench.fused({}, profiled=True))
    show("TransNet in a short run, not compiled", *(short := bench.fused({}, *COMPILED)))
    for path in "packed_scores", "one_launch", "gpu_join", "cuda_graph":
        show(f"TransNet without {path}", *bench.fused({}, path))
    show("TransNet, exact", *bench.fused({"train.precision": "exact"}))
    show("TransNet-Ext", *bench.fused(ext := {"model.name": "transnet-ext"}))
    show("TransNet-Ext without compiled_rows", *bench.fused(ext, "compiled_rows"))
    show("TransNet-Ext in a short run, not compiled", *bench.fused(ext, *COMPILED))
    show("batches alone", bench.time(bench.batches(packed=True).__next__), "upload and join")
    print(f"\nThe kernels of {PROFILED_STEPS} steps of TransNet:\n{bench.profile}", flush=True)
    return short[0]


def time_job(settings: dict[str, Any], reviews: int, step: float) -> None:
    """A default job on one worker, from a file to the report, beside a bare `step` of so many seconds."""
    from benchmarks.generate import REVIEWS, generate  # it needs what a bare machine lacks

    with tempfile.TemporaryDirectory() as folder:
        generate(source := f"{folder}/reviews.json.gz", reviews / REVIEWS)
        usual = {"data.corpus": f"{folder}/corpus", "train.workers": 1, "train.max_steps": JOB_STEPS}
        began = time.perf_counter()
        report = transnets.train(source, f"{folder}/run", usual | settings).report
        stages = report["seconds"] | {"all, with Ray's start": time.perf_counter() - began}
    print(f"\nA job on {reviews:,} generated reviews, with {', '.join(report['fast_paths'])}")
    print(*report["warnings"], "\n| Stage | Seconds |\n|---|--:|", sep="\n")
    print(*(f"| {name} | {seconds:,.1f} |" for name, seconds in stages.items()), sep="\n")
    share = (rate := report["examples_per_second"]) * step / settings["train.batch_size"]
    print(f"\nThe rating network: {rate:,.0f} examples a second, {share:.0%} of the bare step's rate")
    print(f"The ranker: {report['next_item']['examples_per_second']:,.0f} examples a second")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--reviews", type=int, default=1_000_000, help="how many to generate")
    parser.add_argument("--batch-size", type=int, default=500)
    parser.add_argument("--no-tests", action="store_true", help="leave out the tests")
    parser.add_argument("--no-job", action="store_true", help="leave out the whole job")
    options = parser.parse_args()
    if options.reviews < 100 or not 1 <= options.batch_size <= options.reviews:
        parser.error("--reviews must be at least 100, and --batch-size from 1 to --reviews")
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU; `pytest tests/gpu` runs the tests that need none")

    status = 0
    if not options.no_tests:
        tests = Path(__file__).resolve().parents[1] / "tests" / "gpu"
        # The fixtures above that folder need Ray.
        status = subprocess.call([sys.executable, "-m", "pytest", tests, f"--confcutdir={tests}"])
    settings = resolve(override(Settings(), {"train.batch_size": options.batch_size}))
    step = compare(settings, options.reviews, torch.device("cuda", 0))
    if not options.no_job and find_spec("ray"):
        torch.cuda.empty_cache()
        time_job({"train.batch_size": options.batch_size, "train.device": "gpu"}, options.reviews // 4, step)
    return status


if __name__ == "__main__":
    sys.exit(main())
