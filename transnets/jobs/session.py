"""This process's tie to Ray: join the cluster that it was given, or start a private one.

Importing this module does not import Ray, so a wrong flag still fails at once.
"""

import contextlib
import hashlib
import json
import logging
import os
import socket
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transnets import storage
from transnets.errors import UserError, keeping_handlers
from transnets.jobs.nodes import Capacity, capacity, require_shared
from transnets.progress import say

__all__ = [
    "Capacity",
    "as_guest",
    "capacity",
    "lasting",
    "quieten_ray",
    "require_shared",
    "start_ray",
    "user_errors",
]

PACKAGE = Path(__file__).resolve().parents[1]
TRAIN_VARIABLES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",  # train.report() blocks until the controller's next check
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process a job, for warnings that no worker reads
}

_session: str | None = None  # the Ray session that start_ray() has already set up


def on_a_cluster() -> bool:
    """Whether workers may run on other machines."""
    ray = sys.modules.get("ray")
    several = ray is not None and ray.is_initialized() and len(ray.nodes()) > 1
    return several or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def start_ray(dashboard: bool = False) -> None:
    """Connect to Ray, once. A private Ray ends with this process.

    `dashboard` gives a private Ray its API server, which costs seconds and memory. Submitting jobs needs it.
    """
    global _session
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    _set_train_variables()
    import ray

    if ray.is_initialized():
        if _session == ray.get_runtime_context().get_session_name():
            return
        _require_same_code()
        from transnets.jobs.private_ray import _drop_train_cleaner, lacks_api_server

        if lacks_api_server():
            _drop_train_cleaner()
    else:
        # Under `uv run`, Ray would upload the current folder.
        ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        options = {} if _verbose() else {"log_to_driver": False, "logging_level": logging.CRITICAL}
        # Ray puts the current folder first on its workers' import path, and prints a stack trace on SIGTERM.
        with contextlib.chdir(PACKAGE.parent), keeping_handlers():
            if os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
                from transnets.jobs.private_ray import start_private

                start_private(dashboard, options)
            else:
                _join(options)
    _configure_libraries()
    _session = ray.get_runtime_context().get_session_name()


@contextlib.contextmanager
def as_guest() -> Iterator[None]:
    """If the caller has started Ray, undo afterwards what start_ray() does to its settings and its logs."""
    global _session
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        yield
        return
    import ray.data

    worker, before = ray._private.worker, _session
    with contextlib.ExitStack() as undo:
        undo.enter_context(ray.data.DataContext.current(ray.data.DataContext.get_current().copy()))
        undo.callback(setattr, worker, "print_to_stdstream", worker.print_to_stdstream)
        for handler in _console_handlers():
            undo.callback(handler.setLevel, handler.level)
        for name in TRAIN_VARIABLES.keys() - os.environ.keys():
            undo.callback(os.environ.pop, name, None)
        try:
            yield
        finally:
            _session = before


def continue_in_worker(lacks_api_server: bool) -> None:
    """Set up a Ray worker that launches Train jobs, as start_ray() sets up the driver."""
    _set_train_variables()
    _configure_libraries()
    if lacks_api_server:
        from transnets.jobs.private_ray import _drop_train_cleaner

        _drop_train_cleaner()


def _set_train_variables() -> None:
    for name, value in TRAIN_VARIABLES.items():
        os.environ.setdefault(name, value)


def _verbose() -> bool:
    return os.environ.get("RAY_LOG_TO_DRIVER") == "1"


def _join(options: dict[str, Any]) -> None:
    import ray

    address = os.environ["RAY_ADDRESS"]
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
    sent_with_job = storage.in_job_copy(str(PACKAGE)) or "py_modules" in job
    if "://" in address:
        raise UserError(
            "RAY_ADDRESS is a URL, but a job must start on a node of its cluster: send it there with "
            "`ray job submit`, or unset RAY_ADDRESS to run on this machine"
        )
    try:
        host, _, port = address.rpartition(":")
        if port.isdecimal():  # Ray would keep trying a dead address for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(runtime_env=None if sent_with_job else {"py_modules": [str(PACKAGE)]}, **options)
    except (ConnectionError, TimeoutError, socket.gaierror) as error:
        raise UserError(
            f"cannot join the Ray cluster at RAY_ADDRESS={address}: check the address and the cluster's "
            "token (RAY_AUTH_TOKEN), or unset RAY_ADDRESS to run on this machine"
        ) from error


def _require_same_code() -> None:
    """Someone else called ray.init(), so it is too late to send the package along."""
    import ray

    def digest() -> str | None:  # nested, so that it travels by value
        spec = find_spec("transnets")
        if spec is None or spec.origin is None:
            return None
        files = sorted(Path(spec.origin).parent.rglob("*.py"))
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    if ray.get(ray.remote(digest).options(num_cpus=0).remote()) != digest():
        raise UserError(
            "Ray's workers cannot import this copy of transnets: leave ray.init() out, "
            f"or pass it runtime_env={{'py_modules': [{str(PACKAGE)!r}]}}"
        )


def _configure_libraries() -> None:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.use_datasource_v2 = False  # the newer reader starts actors, for seconds, on every pass
    context.execution_options.preserve_order = True
    context.raise_original_map_exception = True  # wrapped, it would reach the driver only as text
    context.issue_detectors_config.detectors = []  # they only log, and they wait for an API server
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    quieten_ray()


def quieten_ray() -> None:
    import ray

    if _verbose():
        return
    for handler in _console_handlers():
        handler.setLevel(logging.CRITICAL)
    # Ray prints its reports of dead workers and nodes directly. They are in its log files too.
    ray._private.worker.print_to_stdstream = lambda data, ignore_prefix: None


def _console_handlers() -> list[logging.Handler]:
    handlers = [handler for name in ("ray", "ray.data") for handler in logging.getLogger(name).handlers]
    return [handler for handler in handlers if isinstance(handler, logging.StreamHandler)]


@contextlib.contextmanager
def user_errors() -> Iterator[None]:
    """Re-raise, plain, a UserError from a Ray task, a Ray Data stage or a Train worker."""
    try:
        yield
    except Exception as error:
        for cause in _causes(error):
            # Ray's wrapper derives from the class that it wraps.
            if isinstance(cause, UserError) and not type(cause).__module__.startswith("ray."):
                raise cause from None
        raise


def _causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    inner = [getattr(error, name, None) for name in ("cause", "__cause__", "controller_failure")]
    for cause in [*inner, *getattr(error, "worker_failures", {}).values()]:
        if isinstance(cause, BaseException):
            yield from _causes(cause)


def lasting(url: str) -> str:
    """The absolute form of an output path, moved out of Ray's temporary copy of a job's working directory."""
    path = storage.absolute(url)
    if not storage.in_job_copy(path):
        return path
    root, start = storage.root(), os.getcwd()
    if storage.in_job_copy(root):
        start = root if Path(path).is_relative_to(root) else start
        root = storage.absolute("~/transnets")
    moved = "/".join([root, *(part for part in Path(os.path.relpath(path, start)).parts if part != "..")])
    say(f"{url} would vanish with Ray's copy of the working directory, so {moved} is used instead")
    return moved
