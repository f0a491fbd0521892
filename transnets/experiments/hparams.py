"""What TensorBoard's HParams tab needs. It takes the curves from the run's own `tensorboard` folder below."""

import time

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from transnets import storage
from transnets.experiments.sweep import Trial


def log_start(run: str, trial: Trial) -> None:
    _write(run, "0-start", 0, hparams_pb(trial.values, trial_id="/".join(run.split("/")[-3::2])))


def log_end(run: str, trial: Trial) -> None:
    """The tab shows each curve's last point, but a trial is judged by its lowest."""
    if trial.scored:
        best = Summary(value=[Summary.Value(tag="best_validation_mse", simple_value=trial.validation_mse)])
        _write(run, "1-end", int(trial.curve[-1][0]), best)


def _write(run: str, name: str, step: int, summary: Summary) -> None:
    with storage.writing(f"{run}/events.out.tfevents.{name}") as file:
        RecordWriter(file).write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
