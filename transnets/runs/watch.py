"""Where a job's reports go: the terminal, and MLflow."""

import hashlib
import logging
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from transnets.config import Settings, flatten
from transnets.errors import UserError
from transnets.progress import Progress, say
from transnets.runs.folder import MAY_CHANGE

CURVES = ("loss/", "speed/", "validation/")


class Terminal(ExitStack):
    """Shows notices and warnings and, if `in_full`, the progress and the validations too."""

    def __init__(self, in_full: bool = False) -> None:
        super().__init__()
        self._in_full, self._notice, self._shown = in_full, None, 0.0

    def __call__(self, report: dict[str, Any]) -> None:
        if report.get("notice") not in (None, self._notice):  # Ray may tell of one failure many times
            say(report["notice"])
        self._notice = report.get("notice")
        for warning in report.get("warnings", ()):
            say(f"warning: {warning}")
        if not self._in_full or "step" not in report:
            return
        step, name = report["step"], report["metric"]
        if report.get("started"):
            self.close()
            if step:
                say(f"Going on from the checkpoint at step {step:,}")
            self._progress = self.enter_context(Progress("Training", report["last_step"], "steps", step))
        self._progress.reach(step)
        # Short epochs bring many validations a second.
        if f"validation/{name}" in report and (report["finished"] or time.monotonic() > self._shown + 0.5):
            value, best, self._shown = (
                report[f"validation/{name}"],
                report[f"validation/best_{name}"],
                time.monotonic(),
            )
            say(f"Step {step:,}: validation {name.upper()} {value:.4f} (best {best:.4f})")


class Tracker:
    """A run in MLflow, or nothing unless `--run.track` asks for it. An unfinished one is taken up again."""

    def __init__(self, settings: Settings, parent: Tracker | None = None) -> None:
        self._id: str | None = None
        self._children: list[Tracker] = []
        if settings.run.track:
            try:
                self._open(settings, parent)
            except ImportError as error:
                raise UserError(
                    f"--run.track mlflow needs `pip install 'transnets[mlflow]'`: {error}"
                ) from None
            except Exception as error:
                if not parent:
                    raise UserError(f"--run.track mlflow cannot use its tracking store: {error}") from error
                say(f"warning: MLflow will not have the run {settings.run.dir}: {error}")

    def _open(self, settings: Settings, parent: Tracker | None) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient
        from mlflow.entities import Param

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        self._client = client = MlflowClient()
        name, url = os.environ.get("MLFLOW_EXPERIMENT_NAME", "transnets"), str(settings.run.dir)
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        params = {name: str(value) for name, value in flatten(settings).items() if name not in MAY_CHANGE}
        tags = {
            "transnets.folder": url,
            "transnets.key": hashlib.sha256(repr([url, params]).encode()).hexdigest(),
        }
        if parent and parent._id:
            tags["mlflow.parentRunId"] = parent._id
            parent._children.append(self)
        same = f"tags.`transnets.key` = '{tags['transnets.key']}' and attributes.status != 'FINISHED'"
        title = "/".join(url.split("/")[-2 if parent else -1 :])
        [run, *_] = client.search_runs([experiment], same) or [
            client.create_run(experiment, None, tags, title)
        ]
        client.update_run(run.info.run_id, "RUNNING")
        client.log_batch(run.info.run_id, params=[Param(*item) for item in params.items()])
        self._id = run.info.run_id

    def __call__(self, report: dict[str, Any]) -> None:
        self._log(
            {tag: value for tag, value in report.items() if tag.startswith(CURVES)}, report.get("step", 0)
        )

    def add(self, file: str, result: Mapping[str, Any]) -> None:
        """Keep a result as a file, and the figures of the report in it as metrics."""
        self._call("log_dict", dict(result), file)
        self._log(flatten({"report": result.get("report", result)}), 0)

    def end(self, status: str = "FINISHED") -> None:
        for child in self._children:
            child.end(status)
        self._call("set_terminated", status)
        self._id = None

    def _log(self, values: dict[str, Any], step: int) -> None:
        if self._id:
            from mlflow.entities import Metric

            now = int(time.time() * 1000)
            numbers = {k: v for k, v in values.items() if isinstance(v, int | float) and math.isfinite(v)}
            self._call("log_batch", [Metric(_tag(k), float(v), now, step) for k, v in numbers.items()])

    def _call(self, method: str, *arguments: Any) -> None:
        try:
            if self._id:
                getattr(self._client, method)(self._id, *arguments)
        except Exception as error:  # a store that has gone away must not cost the training
            say(f"warning: MLflow gets no more of this run: {error}")
            self._id = None


def _tag(name: str) -> str:
    """MLflow refuses a whole batch of metrics for one sign in one name."""
    return re.sub(r"[^\w/-]", "_", name.replace(".", "/").replace("@", "_at_").replace("+", "_plus"))


@contextmanager
def tracking(settings: Settings) -> Iterator[Tracker]:
    tracker = Tracker(settings)
    try:
        yield tracker
    except BaseException as error:
        tracker.end("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    tracker.end()
