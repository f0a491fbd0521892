import json
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.toy import CPU, settings_with, started, train_here
from transnets import storage
from transnets.errors import UserError
from transnets.runs.folder import RunFolder
from transnets.training import stages
from transnets.training.checkpoints import Checkpoints
from transnets.training.update import Update

QUICK = {"train.batch_size": 50, "model.document_tokens": 60}


class Killed(BaseException):
    pass


def at_step(monkeypatch, when, act):
    original = Update.__call__

    def update(self, batch, step):
        return original(self, act(batch) if step + 1 == when else batch, step)

    monkeypatch.setattr(Update, "__call__", update)


def kill(*_):
    raise Killed


def curves(folder):
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_validation_checkpoints_and_curves_come_when_they_should(corpus, tmp_path):
    changes = {"train.max_steps": 75, "train.validate_every": 50, "recipe": "paper"}  # finishing adds nothing
    changes["train.precision"] = "exact"  # as the report is
    report = train_here(tmp_path, corpus, QUICK | changes)
    epoch, seen = -(-corpus.manifest.splits["train"] // 50), curves(tmp_path)
    assert report["steps"] == 75
    assert [step for step, _ in seen["validation/mse"]] == [epoch, 50, 2 * epoch, 75]
    best_step, best = min(seen["validation/mse"], key=lambda point: point[1])
    assert report["best_step"] == best_step
    assert report["validation"]["mse"] == pytest.approx(best, abs=1e-4)
    for name, baseline in report["validation"]["baselines"].items():
        assert seen[f"validation/mse_of_{name}"][-1] == (75, pytest.approx(baseline["mse"]))
    for tag in (
        "loss/target",
        "loss/transform",
        "loss/source",
        "speed/examples_per_second",
        "speed/data_wait_seconds",
    ):
        assert seen[tag][-1][0] == 75
        assert seen[tag][-1][1] > 0
    assert {int(path.name[11:]) for path in tmp_path.glob("checkpoint_*")} == {best_step, 75}


def test_training_stops_early_unless_the_steps_are_given(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("transnets.training.schedule.GRACE_STEPS", 0)
    changes = QUICK | {"train.validate_every": 2, "train.patience": 2, "model.name": "transnet-ext"}
    early = train_here(tmp_path / "early", corpus, changes)
    assert early["best_step"] <= early["steps"] < 200  # of the 3,200 that its epochs allow
    longer = early["steps"] + 5
    assert train_here(tmp_path / "exact", corpus, changes | {"train.max_steps": longer})["steps"] == longer


@pytest.mark.parametrize("changes", [{}, {"recipe": "paper", "model.name": "transnet-ext"}])
def test_a_resumed_run_is_the_unbroken_run(corpus, tmp_path, monkeypatch, changes):
    changes = QUICK | changes | {"train.max_steps": 90, "train.checkpoint_every": 37, "model.dropout": 0.5}
    unbroken = train_here(tmp_path / "unbroken", corpus, changes)
    with monkeypatch.context() as patch:
        at_step(patch, 62, kill)
        with pytest.raises(Killed):
            train_here(tmp_path / "broken", corpus, changes)
    time.sleep(1)  # TensorBoard reads its files by name, and within a second "10" comes before "9"
    resumed = train_here(tmp_path / "broken", corpus, changes)

    assert (unbroken.pop("resumed_from_step"), resumed.pop("resumed_from_step")) == (None, 37)
    del (
        unbroken["examples_per_second"],
        resumed["examples_per_second"],
        unbroken["seconds"],
        resumed["seconds"],
    )
    assert resumed == unbroken
    for part in ("weights", "optimiser"):
        last = (Checkpoints(str(tmp_path / run)).load(90, part) for run in ("unbroken", "broken"))
        torch.testing.assert_close(*last, atol=0, rtol=0)
    for tag in ("loss/source", "validation/mse"):
        assert curves(tmp_path / "broken")[tag] == curves(tmp_path / "unbroken")[tag]


def test_a_partial_checkpoint_is_never_read(corpus, tmp_path, monkeypatch):
    run = started(tmp_path, corpus, QUICK | {"train.max_steps": 12, "train.checkpoint_every": 5})
    write = storage.write_bytes
    with monkeypatch.context() as patch:
        patch.setattr(
            storage, "write_bytes", lambda url, value: (kill if "010/state" in url else write)(url, value)
        )
        with pytest.raises(Killed):
            stages.learn(run, corpus, CPU)
    assert (tmp_path / "checkpoint_000000010" / "weights.safetensors").exists()
    assert stages.learn(run, corpus, CPU).resumed_from_step == 5
    assert [path.name for path in tmp_path.glob("checkpoint_*")] == ["checkpoint_000000012"]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_loss_that_is_not_finite_names_its_step_and_spares_the_checkpoint(
    corpus, tmp_path, monkeypatch, recipe
):
    at_step(monkeypatch, 13, lambda batch: batch._replace(rating=batch.rating + torch.inf))
    with pytest.raises(UserError, match="the loss is not finite at step 13;"):
        train_here(tmp_path, corpus, QUICK | {"recipe": recipe, "train.checkpoint_every": 5})
    checkpoints = Checkpoints(str(tmp_path))
    assert checkpoints.latest().step == 10
    assert all(tensor.isfinite().all() for tensor in checkpoints.load(10, "weights").values())


@pytest.mark.parametrize("limit", [{"train.max_epochs": 2}, {"train.max_steps": 66}])
def test_a_finished_run_goes_on_when_its_limit_is_raised(corpus, tmp_path, limit):
    short = QUICK | {"train.max_epochs": 1}
    assert train_here(tmp_path / "raised", corpus, short)["steps"] == 33
    run = RunFolder(str(tmp_path / "raised"))
    with pytest.raises(UserError, match="max_steps None, not 20"):
        run.check(settings_with(short | {"train.max_steps": 20}))
    run.check(settings_with(short | limit))
    assert (run.extends(settings_with(short)), run.extends(settings_with(short | limit))) == (False, True)

    raised, straight = (train_here(tmp_path / name, corpus, short | limit) for name in ("raised", "straight"))
    assert (raised["steps"], raised["resumed_from_step"], raised["test"]) == (66, 33, straight["test"])
    last = (Checkpoints(str(tmp_path / name)).load(66, "weights") for name in ("raised", "straight"))
    torch.testing.assert_close(*last, atol=0, rtol=0)
    assert (raised["device"], raised["workers"], raised["fast_paths"]) == ("cpu", 1, ["cpu_kernel"])
    with pytest.raises(UserError, match="holds a run with --train"):
        run.check(settings_with(short))


def test_the_seed_decides_the_model(corpus, tmp_path):
    def weights(name, seed):
        train_here(tmp_path / name, corpus, QUICK | {"train.max_steps": 5, "seed": seed})
        return (tmp_path / name / "model" / "weights.safetensors").read_bytes()

    assert weights("first", 1) == weights("again", 1) != weights("other", 2)


def test_a_run_from_a_later_release_is_refused(corpus, tmp_path):
    run = started(tmp_path, corpus)
    (tmp_path / "run.json").write_text(json.dumps(run.record() | {"format": 99}))
    with pytest.raises(UserError, match="format 99; upgrade"):
        run.settings()
