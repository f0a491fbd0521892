import re

import pytest

from benchmarks.gpu import time_job


@pytest.mark.slow
def test_the_gpu_benchmarks_job_runs_on_a_cpu_too(ray_cluster, capsys):
    time_job({"train.batch_size": 50, "train.max_steps": 20, "data.dimensions": 8}, 1500, step=0.001)
    printed = capsys.readouterr().out
    assert len(re.findall(r"^\| .+ \| [\d.]+ \|$", printed, re.MULTILINE)) > 3
    rate, share = re.search(r"([\d,]+) examples a second, (\d+)% of the bare", printed).groups()
    assert int(share) == pytest.approx(int(rate.replace(",", "")) / 500, abs=1)
