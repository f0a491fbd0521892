import numpy as np
import pytest
import torch

from benchmarks.gpu_data import example_tables
from tests.gpu.small import REVIEWS, fallbacks
from transnets.corpus import histories as histories_module
from transnets.corpus.histories import Histories, Index, listed
from transnets.corpus.reviews import Split
from transnets.kernels import checks
from transnets.kernels.documents import Shelf
from transnets.kernels.join import join
from transnets.predictor.biases import Effects
from transnets.training import batches as batches_module
from transnets.training.batches import batches

kernels = pytest.importorskip(
    "transnets.kernels.gpu_join", reason="needs Triton, which is built for Linux only"
)

ROWS, LIMIT = REVIEWS.rows(Split.TRAIN), 12


@pytest.fixture(autouse=True)
def _short_check(monkeypatch):
    monkeypatch.setattr(histories_module, "CHECKED_ROWS", 1)


@pytest.mark.parametrize("limit", [1, 50, 700])
def test_documents_are_those_of_the_cpu(device, limit):
    random = np.random.default_rng(limit)
    starts = np.cumsum([0, 0, 1, 1, 2, 16, 17, 40, 100_000])
    sizes = random.integers(30, size=starts[-1])  # some reviews are empty
    members = random.permutation(starts[-1]).astype(np.int32)
    sizes[members[starts[2]]] = 100_000
    offsets = np.append(0, sizes.cumsum())
    tokens = random.integers(2**16, size=offsets[-1], dtype=np.uint16)
    shelf = Shelf(*map(torch.from_numpy, (tokens, offsets, starts, members)))

    owners = np.tile(np.arange(-1, 8, dtype=np.int32), 2)
    without = np.append(np.full(9, -1), members[starts[owners[9:].clip(0)]])
    keys = np.append(random.integers(-(2**31), 2**31, 16), [2**31 - 1, -(2**31)]).astype(np.int32)
    request = [torch.from_numpy(array) for array in (owners, without, keys)]

    found = kernels.gpu_join(Shelf(*(x.to(device) for x in shelf)), *(x.to(device) for x in request), limit)
    assert listed(found) == listed(join(shelf, *request, limit))


def contents(histories):
    """Two tables of three batches each."""
    base = Effects(0.5, None, None, np.linspace(0, 1, len(REVIEWS.user), dtype=np.float32))
    return [
        [listed(part) if isinstance(part, tuple) else part.tolist() for part in batch]
        for batch in batches(example_tables(REVIEWS, 6, 2), 2, histories.device, histories, base)
    ]


@pytest.fixture
def on_cpu(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checks, "TRITON_DEVICES", ())
        return contents(Histories(Index(REVIEWS, ROWS), LIMIT, torch.device("cpu")))


def test_batches_are_those_of_the_cpu_and_several_share_a_launch(device, on_cpu, monkeypatch, recwarn):
    monkeypatch.setattr(batches_module, "JOINED_TOKENS", 4 * LIMIT)
    launches, sound = [], kernels.gpu_join

    def counted(shelf, owners, *rest):
        launches.append(len(owners))
        return sound(shelf, owners, *rest)

    monkeypatch.setattr(kernels, "gpu_join", counted)
    histories = Histories(Index(REVIEWS, ROWS), LIMIT, device)
    launches.clear()
    assert contents(histories) == on_cpu
    assert launches == [4, 4, 4, 2, 2, 2] * 2
    assert fallbacks(recwarn) == []


def test_reviews_that_do_not_fit_stay_on_the_host(device, on_cpu, monkeypatch, recwarn):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (100, 2**30))
    histories = Histories(Index(REVIEWS, ROWS), LIMIT, device)
    assert histories.home.type == "cpu"
    assert contents(histories) == on_cpu
    assert fallbacks(recwarn)[0].startswith("Joining documents on the CPU: the reviews take")


def test_a_faulty_join_gives_way_to_the_cpu(device, on_cpu, monkeypatch, recwarn):
    sound = kernels.gpu_join

    def leaky(shelf, owners, without, keys, limit):
        return sound(shelf, owners, torch.full_like(without, -1), keys, limit)

    monkeypatch.setattr(kernels, "gpu_join", leaky)
    assert contents(Histories(Index(REVIEWS, ROWS), LIMIT, device)) == on_cpu
    (line,) = fallbacks(recwarn)
    assert line == "Joining documents on the CPU: the GPU joined other user documents than the CPU"
