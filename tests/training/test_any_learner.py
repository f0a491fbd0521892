"""The loop, its schedule and its checkpoints, with a learner that only counts its steps."""

import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.toy import CPU, settings_with
from transnets.config import TrainSettings
from transnets.stored import Damaged
from transnets.training.checkpoints import Checkpoints
from transnets.training.loop import train
from transnets.training.schedule import MSE, Metric, Schedule

NDCG = Metric("ndcg@10", higher_is_better=True)


class Counter:
    metric, device, idle_steps, validation_cost, host_cost = NDCG, CPU, 0, 0, 0
    order = SimpleNamespace(batch_size=1, epoch_steps=100)

    def __init__(self, curve):
        self.curve, self.steps = curve, torch.zeros(1)

    def batches(self, start, stop, stream):
        return iter(range(start, stop))

    def update(self, batch, step):
        if step == 150:
            warnings.warn("halfway", stacklevel=1)
        self.steps += 1
        return {"ranking": torch.ones(())}

    def validate(self):
        return self.curve(int(self.steps))

    def baselines(self):
        return {"popularity": 0.25}

    def state_dicts(self):
        return {"weights": {"steps": self.steps}}

    def load_state_dicts(self, tensors):
        self.steps = tensors["weights"]["steps"]

    def close(self):
        pass


def count(folder, curve, report=None, **settings):
    return train(lambda: Counter(curve), TrainSettings(**settings), str(folder), report=report)


def peak(step):
    return 1 - abs(step - 200) / 1000


def kept(folder):
    return sorted(int(path.name[11:]) for path in folder.glob("checkpoint_*"))


def test_a_higher_metric_is_kept_and_reported_with_a_checkpoint_that_is_there(tmp_path):
    reports = []

    def report(metrics, checkpoint):
        reports.append(metrics | {"saved": checkpoint and Checkpoints(str(tmp_path)).latest().step})

    state = count(tmp_path, peak, report)
    assert (state.best_step, state.step, state.warnings, kept(tmp_path)) == (
        200,
        700,
        ["halfway"],
        [200, 700],
    )
    assert [each["saved"] for each in reports if each["saved"]] == [100, 200, 700]
    assert [each["warnings"] for each in reports if "warnings" in each] == [["halfway"]]
    tags = [
        "validation/ndcg@10",
        "validation/best_ndcg@10",
        "validation/ndcg@10_of_popularity",
        "loss/ranking",
    ]
    assert [reports[-1][tag] for tag in tags] == [0.5, 1, 0.25, 1]


def test_a_tie_goes_to_the_latest_checkpoint_and_renews_no_patience(tmp_path):
    state = count(tmp_path, lambda step: 0.0)
    assert (state.best_step, state.step, kept(tmp_path)) == (600, 600, [600])


def test_a_report_can_ask_for_a_checkpoint(tmp_path):
    saved = []

    def report(metrics, checkpoint):
        saved.extend([metrics["step"]] * bool(checkpoint))
        return metrics["step"] == 300

    count(tmp_path, peak, report, max_steps=400)
    assert saved == [100, 200, 301, 400]


@pytest.mark.parametrize("file", ["weights.safetensors", "state.json", "checksums.json"])
@pytest.mark.parametrize("harm", ["flip", "empty"])
def test_a_damaged_checkpoint_gives_way_to_an_older_one_or_is_refused_by_name(tmp_path, file, harm):
    def damage(step):
        content = bytearray((path := tmp_path / f"checkpoint_{step:09d}" / file).read_bytes())
        content[-6] ^= 1
        path.write_bytes(content if harm == "flip" else b"")
        return re.escape(str(path.parent / file if file != "checksums.json" else path.parent))

    count(tmp_path, peak, max_steps=400)
    damage(400)
    with warnings.catch_warnings(action="default"):
        state = count(tmp_path, peak, max_steps=500)
    assert (state.resumed_from_step, kept(tmp_path)) == (200, [200, 500])
    assert state.warnings[-1].endswith("using the checkpoint at step 200")
    assert Checkpoints(str(tmp_path)).load(500, "weights")["steps"] == 500
    damage(200)
    with pytest.raises(Damaged, match=damage(500)):
        count(tmp_path, peak, max_steps=600)


def validated(recipe, epoch, cost, steps, host=0):
    settings = settings_with({"recipe": recipe, "train.max_steps": steps}).train
    schedule, done = Schedule(settings, MSE, epoch, 0, cost, None, host), []
    for step in range(1, steps + 1):
        done += [{"step": step}] * schedule.validates(step, done)
    return [validation["step"] for validation in done]


@given(st.integers(1, 5000), st.floats(0, 300))
def test_validation_takes_a_tenth_at_most_but_the_paper_keeps_its_schedule(epoch, cost):
    due = sorted({*range(epoch, 6001, epoch), *range(1000, 6001, 1000)})
    assert validated("paper", epoch, cost, 6000) == due
    *regular, last = validated("default", epoch, cost, 6000)
    assert (last, set(regular) <= set(due)) == (6000, True)
    assert len(regular) * cost <= (6000 + len(regular) * cost) / 10
    assert regular[0] <= 9 * cost + 1000


def test_a_gpu_validates_early_steps_closely_and_later_ones_for_a_tenth_of_the_time():
    steps = validated("default", 100, 1, 100_000, host=500)
    gaps = np.diff(steps)
    assert steps[:9] == list(range(100, 1000, 100))
    assert all(gaps <= np.array(steps[:-1]) / 10 + 109)
    assert set(gaps[-10:-1]) == {4600}
