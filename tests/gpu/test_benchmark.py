import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.gpu import compare
from tests.gpu.small import SIZES
from transnets.config import Settings, override, resolve


def test_the_benchmark_times_every_contestant(capsys):
    sizes = SIZES | {"train.batch_size": 4, "data.vocabulary": 50, "data.dimensions": 8}
    compare(resolve(override(Settings(), sizes)), 200, torch.device("cpu"), compiled=False)
    _, table, profile = capsys.readouterr().out.split("\n\n", 2)
    assert "Self CPU" in profile
    rows = [line.split("|") for line in table.splitlines()[2:]]
    assert [row[2].strip() for row in rows] == ["bf16", *["cpu_kernel"] * 10, "upload and join"]
    assert float(rows[0][5]) == 1


def test_the_benchmark_needs_nothing_that_a_bare_gpu_machine_lacks():
    absent = ["duckdb", "jsonargparse", "ray", "s3fs", "safetensors", "tensorboard", "tqdm", "yaml"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    script += "import benchmarks.gpu, tests.gpu.test_captured"
    assert subprocess.call([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) == 0
