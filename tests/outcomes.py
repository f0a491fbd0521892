"""What a run that met a fault must have in common with one that did not."""

import re

import safetensors.torch
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from transnets.runs.folder import RunFolder
from transnets.stored import Damaged
from transnets.training.checkpoints import Checkpoints

# What a job may print on standard error. Anything else is noise.
OWN_LINE = re.compile(
    r"No --data.source|The run is in|Training|Step |Scoring|Going on from|A worker failed"
    r"|(reading|unpacking|finding repeats|taking the core|tokenising|writing shards|merging|word vectors"
    r"|(word|phrase) layer|encoding"
    r"|factors|taste|appeal): "
    r"|Kept |  dropped |Split: |Catalogue: |Vectors: |Users with|[\d,]+ (users|tokens), "
)


def noise(text):
    return [line for line in text.splitlines() if not OWN_LINE.match(line)]


def saved_step(run):
    """The step of the latest checkpoint, or 0."""
    try:
        state = Checkpoints(str(run)).latest()
    except Damaged:  # the job pruned it just now
        return 0
    return state.step if state else 0


def assert_same_run(broken, unbroken):
    """Both are local folders."""
    report, expected = (RunFolder(str(run)).report() for run in (broken, unbroken))
    assert expected["resumed_from_step"] is None
    assert 0 < report["resumed_from_step"] < report["steps"] == expected["steps"]
    assert report["best_step"] == expected["best_step"]
    assert abs(report["test"]["mse"] - expected["test"]["mse"]) < 1e-5

    kept = {f"checkpoint_{report[step]:09d}" for step in ("best_step", "steps")}
    assert {folder.name for folder in broken.glob("checkpoint_*")} == kept
    for file in (f"{max(kept)}/weights", f"{max(kept)}/optimiser", "model/weights"):
        tensors = (safetensors.torch.load_file(run / f"{file}.safetensors") for run in (broken, unbroken))
        torch.testing.assert_close(*tensors, atol=1e-5, rtol=0)

    events = EventAccumulator(str(broken / "tensorboard")).Reload()
    steps = [event.step for event in events.Scalars("loss/source")]
    assert steps == sorted(set(steps))
    assert steps[-1] == report["steps"]
