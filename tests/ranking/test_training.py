from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import distributed, multiprocessing
from torch.nn.functional import cross_entropy

from tests.gpu import tape
from tests.process_groups import leave_group
from tests.ranking.shop import CPU, SMALL, TOKENS, learner_of, run, shop
from transnets.config import TrainSettings
from transnets.ranking.timeline import Timeline
from transnets.ranking.words import Words
from transnets.stored import Reader, Writer
from transnets.training.ranking import RankingLearner, SampledSoftmax, Windows, best_network, train_network


def test_an_epoch_holds_every_pair_of_successive_training_rows():
    timeline, _, learner = learner_of(shop(users=50))
    order, rows = learner.order, timeline.training
    table = order.read(order.epoch_steps, 2 * order.epoch_steps, slice(0, order.lanes))
    places, sequence = (column.to_numpy().reshape(-1, SMALL.window + 2)[:, 1:] for column in table.columns)
    paired = sequence[:, 1:] == sequence[:, :-1]
    assert (np.diff(places)[paired] == 1).all()
    assert set(places[:, :-1][paired]) == set(np.flatnonzero(np.diff(timeline.reviews.user[rows]) == 0))


def test_an_update_adds_steps_on_the_latest_rows_to_an_epoch():
    reviews = shop(users=3000)
    timeline, words = Timeline(reviews), Words.fit(reviews, None, TOKENS)
    usual, order = (Windows(timeline, words, SMALL, 0, update) for update in (False, True))
    places = order.read(0, order.epoch_steps, slice(0, order.lanes))["place"].to_numpy()
    assert len(np.unique(places)) == len(timeline.training)
    times = reviews.time[timeline.training]
    late = times[places].reshape(order.epoch_steps, -1).min(axis=1) > np.quantile(times, 0.85)
    assert late.sum() == order.epoch_steps - usual.epoch_steps == pytest.approx(len(late) / 5, abs=2)


def test_the_sampled_softmax_has_the_gradients_of_cross_entropy():
    torch.manual_seed(0)
    states, negatives, own = (torch.randn(shape, requires_grad=True) for shape in ((5, 4), (7, 4), (5,)))
    bias, weight = torch.randn(7), torch.tensor([1.0, 0, 1, 1, 0])
    logits = torch.cat([own[:, None], (states @ negatives.T + bias)[:, 1:]], dim=1)
    plain = cross_entropy(logits, torch.zeros(5, dtype=torch.int64), reduction="none") @ weight
    ours = SampledSoftmax.apply(states, negatives, bias, own, weight)
    torch.testing.assert_close(
        *((loss, torch.autograd.grad(loss, [states, negatives, own])) for loss in (ours, plain))
    )


def test_a_stopped_run_ends_with_the_same_weights(tmp_path):
    reviews, settings = shop(users=200), TrainSettings(checkpoint_every=7)
    Words.fit(reviews, None, TOKENS).save(files := Writer(str(tmp_path)), "words")
    words = Words.load(Reader(str(tmp_path), files.checksums, ""), "words")
    given = Timeline(reviews), words, SMALL, settings, 0

    def stop(metrics, checkpoint):
        if metrics["step"] == 14:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_network(*given, f"{tmp_path}/stopped", CPU, report=stop)
    resumed, whole = (train_network(*given, f"{tmp_path}/{name}", CPU) for name in ("stopped", "whole"))
    assert (resumed.resumed_from_step, resumed.validations) == (14, whole.validations)
    assert whole.best_step > 14
    weights = (best_network(f"{tmp_path}/{name}", SMALL).state_dict() for name in ("stopped", "whole"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def first_steps():
    learner = learner_of(shop(users=60), design=replace(SMALL, lanes=2))[2]
    ids = run(learner, 3).ids
    return learner.state_dicts()["optimiser"] | {"ids": ids, "ndcg": torch.tensor(learner.validate())}


def worker(rank, size, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=size)
    save_file(first_steps(), f"{folder}/{rank}")
    leave_group()


def test_three_workers_on_two_lanes_learn_what_one_does(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    alone = first_steps()
    multiprocessing.spawn(worker, (3, tmp_path), nprocs=3)
    for rank in range(3):
        torch.testing.assert_close(load_file(tmp_path / str(rank)), alone, atol=1e-3, rtol=1e-3)


def test_every_item_with_a_row_serves_as_a_negative():
    timeline, _, learner = learner_of(shop())
    drawn = np.concatenate([batch.items[1 - SMALL.negatives :] for batch in learner.batches(0, 200)])
    assert set(drawn) == set(timeline.reviews.item[timeline.training])


def test_steps_replayed_from_a_graph_equal_ordinary_ones(monkeypatch):
    """On a CPU, a tape of torch's operations stands in for the graph."""
    device = torch.device("cuda", 0) if torch.cuda.is_available() else CPU
    timeline, words, _ = learner_of(shop(users=50))
    if device == CPU:
        tape.install(monkeypatch)
    replayed, plain = (
        RankingLearner(timeline, words, SMALL, TrainSettings(precision="exact"), 0, device) for _ in range(2)
    )
    plain.capture = None
    for learner in replayed, plain:
        run(learner, 20)
    assert replayed.capture.graph
    torch.testing.assert_close(replayed.tensors(), plain.tensors(), rtol=1e-3, atol=1e-4)
