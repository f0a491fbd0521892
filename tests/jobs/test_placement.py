import math

import pytest

from transnets.config import TrainSettings
from transnets.errors import UserError
from transnets.jobs.placement import Capacity, Nodes, Placement, place, place_again, room, side_by_side

HEAD = Nodes(0, 0)
GROWING = Capacity((HEAD, Nodes(32, 4)), (HEAD, Nodes(32, 4, number=4)))


def fixed(*nodes):
    return Capacity(nodes, nodes)


@pytest.mark.parametrize(
    ("cluster", "settings", "expected"),
    [
        (fixed(Nodes(2, 0)), {}, Placement(1, 2, False)),
        (fixed(Nodes(16, 0)), {}, Placement(4, 4, False)),
        (fixed(HEAD, Nodes(6, 0), Nodes(3, 0)), {}, Placement(3, 3, False)),
        (fixed(Nodes(2, 0)), {"workers": 2}, Placement(2, 1, False)),
        (fixed(Nodes(2, 0)), {"workers": 3}, Placement(3, 0.5, False)),
        (fixed(Nodes(8, 2)), {"device": "cpu"}, Placement(2, 4, False)),
        (GROWING, {}, Placement(4, 1, True)),
        (GROWING, {"workers": 16}, Placement(16, 1, True)),
        (Capacity((HEAD,), GROWING.limit), {}, Placement(4, 1, True)),
        (Capacity((HEAD,), (HEAD, Nodes(4, 0, math.inf))), {"workers": 99}, Placement(99, 4, False)),
    ],
)
def test_a_job_spreads_over_what_there_is(cluster, settings, expected):
    assert place(TrainSettings(**settings), cluster, batch_size=500) == expected


def test_no_worker_goes_without_examples():
    assert place(TrainSettings(), GROWING, batch_size=3).workers == 3


@pytest.mark.parametrize(
    ("cluster", "settings", "message"),
    [
        (fixed(Nodes(2, 0)), {"workers": 5}, "workers 5 is more .* at most 2 cores it has room for 4"),
        (GROWING, {"workers": 17}, "workers 17 is more .* at most 16 GPUs it has room for 16"),
        (fixed(Nodes(2, 0)), {"device": "gpu"}, "no GPU and cannot get one"),
        (fixed(HEAD), {}, "at most 0 cores"),
    ],
)
def test_what_the_cluster_can_never_hold_is_refused(cluster, settings, message):
    with pytest.raises(UserError, match=message):
        place(TrainSettings(**settings), cluster, batch_size=500)


def test_a_worker_cannot_span_nodes():
    nodes = Nodes(3, 0), Nodes(7, 4, number=2)
    assert [room(nodes, 2), room(nodes, 2, gpu=True), room(nodes, 8)] == [7, 6, 0]
    assert [room((Nodes(4, 0, math.inf),), 1, gpu) for gpu in (False, True)] == [math.inf, 0]


@pytest.mark.parametrize(
    ("cluster", "before", "after"),
    [
        (GROWING, Placement(8, 1, True), Placement(8, 1, True, elastic=True)),  # its spot machines have gone
        (GROWING, Placement(4, 1, True), Placement(4, 1, True)),  # another job has the GPUs for now
        (fixed(Nodes(4, 0)), Placement(2, 4, False), Placement(2, 2, False)),
        (fixed(Nodes(1, 0)), Placement(3, 1, False), Placement(3, 1, False, elastic=True)),
    ],
)
def test_a_job_without_room_keeps_its_workers_if_it_can_and_else_shrinks(cluster, before, after):
    assert place_again(before, cluster) == after


def test_an_experiment_grows_the_cluster_only_when_asked_to():
    assert [side_by_side(TrainSettings(), GROWING, 20, parallel) for parallel in (None, 2, 99)] == [4, 2, 16]
