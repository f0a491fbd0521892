"""What the driver holds."""

import tracemalloc
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from transnets.config import DataSettings
from transnets.corpus import build
from transnets.corpus.merging import Merged
from transnets.corpus.selection import Ratings, Selected

ROWS = 50_000  # of each task


def selected(task):
    random, ids = np.random.default_rng(task), pa.array([f"{n}" for n in range(500)], pa.large_string())
    user, item, time, text_bytes = random.integers(500, size=(4, ROWS))
    split, kind = time % 3, np.sort(item % 3).astype(np.uint8)
    return Selected(
        Ratings(ids, ids, user, item, time % 5, time, split, kind, text_bytes), None, None, Counter(), (0, "")
    )


@pytest.mark.parametrize("core", [False, True])
def test_it_grows_by_under_40_bytes_a_row(tmp_path, core):
    def peak(tasks):
        request = SimpleNamespace(data=DataSettings(split="time"), url=str(tmp_path), scale=None)
        tracemalloc.start()
        try:
            merged = Merged(tasks * ROWS)
            for task in range(tasks):
                merged.add(selected(task))
            merged.core(tasks * ROWS // 550) if core else build._Builder(request, "", None).number(merged)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # compiles
    assert 26 <= (peak(100) - peak(50)) / (50 * ROWS) < 40
