"""What Ray Train's controller is given. That process imports this module, which must not import torch."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from pyarrow.fs import FSSpecHandler
from ray.train import UserCallback
from ray.util.queue import Queue

from transnets.errors import UserError


class CallbackFailed(Exception):
    """Its argument is what the callback raised."""


class Guarded(UserCallback):
    """Marks a callback's errors, which Ray Train would report just as it does its own."""

    def __init__(self, callback: UserCallback) -> None:
        for hook in (name for name in vars(UserCallback) if not name.startswith("_")):
            setattr(self, hook, partial(_call, getattr(callback, hook)))


def _call(hook: Callable[..., None], *arguments: Any, **named: Any) -> None:
    try:
        hook(*arguments, **named)
    except Exception as error:
        raise CallbackFailed(error) from error


class Forward(UserCallback):
    """Passes reports on to the driver. An error raised here ends the job, and is not retried."""

    def __init__(self, reports: Queue) -> None:
        self._reports, self._drivers_folder = reports, os.getcwd()

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        os.chdir(self._drivers_folder)  # for relative paths in the user's callbacks, which come next
        self._reports.put(metrics[0])

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, UserError):
                raise error
        self._reports.put({"notice": "A worker failed"})


class RunFileSystem(FSSpecHandler):
    def create_dir(self, path: str, recursive: bool) -> None:
        """The folder is there. In S3 this would try to create the bucket, which a policy may forbid."""
