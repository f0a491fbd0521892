import numpy as np
import pytest
import torch

from tests.ranking.shop import DEPARTMENTS, ITEMS, about, ranker_of, shop


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Products this small only lose by more."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def ranker(_one_thread):
    """Its catalogue has one more item of each department, which has no row."""
    return ranker_of(shop(), about(np.arange(ITEMS + DEPARTMENTS), seed=1))
