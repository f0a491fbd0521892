"""This process's tie to Ray: join the cluster that it was given, or start a private one.

Importing this module does not import Ray, so a wrong flag still fails at once.
"""

import hashlib
import json
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transnets import storage
from transnets.errors import UserError, keeping_handlers

PACKAGE = Path(__file__).resolve().parents[1]
PRIVATE = "transnets-private"  # the label of a private Ray's one node
TRAIN_VARIABLES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",  # the controller takes one report at each check
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "30",  # it tries twice before a job is placed anew
}


def start_ray(dashboard: bool = False) -> None:
    """Connect to Ray, once. A private Ray ends with this process.

    `dashboard` gives a private Ray its API server, which costs seconds and memory. Submitting jobs needs it.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # or `uv run` uploads the current folder
    import ray

    if ray.is_initialized():
        _require_same_code(ray.get_runtime_context().get_session_name())
    else:
        options: Any = {} if _verbose() else {"log_to_driver": False, "logging_level": logging.CRITICAL}
        # Ray puts the current folder first on its workers' import path, and prints a stack trace on SIGTERM.
        with chdir(PACKAGE.parent), keeping_handlers():
            if os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
                from transnets.jobs.private_ray import start_private

                start_private(dashboard, options | {"num_cpus": usable_cores(), "labels": {PRIVATE: "yes"}})
            else:
                _join(options)
        _same_code.add(ray.get_runtime_context().get_session_name())
    configure_libraries()


def is_private() -> bool:
    import ray

    return PRIVATE in ray.get_runtime_context().get_node_labels()


def on_a_cluster() -> bool:
    """Whether workers may run on other machines."""
    ray = sys.modules.get("ray")
    several = ray is not None and ray.is_initialized() and len(ray.nodes()) > 1
    return several or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


def usable_cores() -> int:
    """Heeds both `taskset` and a container's quota."""
    cores = os.process_cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # the other version of cgroups, or no quota
            quota, period = map(int, "".join(Path("/sys/fs/cgroup", f).read_text() for f in files).split())
            cores = min(cores, max(1, quota // period)) if quota > 0 else cores
    return cores


def submitted_with() -> dict[str, Any] | None:
    """The runtime environment of `ray job submit`, if that has started this process."""
    config = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
    return (json.loads(config).get("runtime_env") or {}) if config else None


@contextmanager
def launching() -> Iterator[None]:
    """A process is in this while it launches Ray Train jobs."""
    with ExitStack() as stack:
        stack.enter_context(variables(TRAIN_VARIABLES))
        if is_private():
            from transnets.jobs.private_ray import quiet_training

            stack.enter_context(quiet_training())
        yield


@contextmanager
def variables(defaults: dict[str, str]) -> Iterator[None]:
    """Set those of Ray's environment variables that the user has not."""
    os.environ.update(added := {name: value for name, value in defaults.items() if name not in os.environ})
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@contextmanager
def as_guest() -> Iterator[None]:
    """If the caller has started Ray, undo afterwards what start_ray() does to its settings and its logs."""
    with ExitStack() as undo:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            from ray.data import DataContext

            undo.enter_context(DataContext.current(DataContext.get_current().copy()))
            for handler in _console_handlers():
                undo.callback(handler.setLevel, handler.level)
        yield


def _verbose() -> bool:
    return os.environ.get("RAY_LOG_TO_DRIVER") == "1"


def _join(options: dict[str, Any]) -> None:
    import ray

    address = os.environ["RAY_ADDRESS"]
    sent_with_job = storage.in_job_copy(str(PACKAGE)) or "py_modules" in (submitted_with() or {})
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


_same_code: set[str] = set()  # the Ray sessions whose workers are known to import this very package


def _require_same_code(session: str) -> None:
    """If someone else has called ray.init(), it is too late to send the package along."""
    import ray

    def digest() -> str | None:  # nested, so that it travels by value
        spec = find_spec("transnets")
        if spec is None or spec.origin is None:
            return None
        files = sorted(Path(spec.origin).parent.rglob("*.py"))
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    if session not in _same_code and ray.get(ray.remote(digest).options(num_cpus=0).remote()) != digest():
        raise UserError(
            "Ray's workers cannot import this copy of transnets: leave ray.init() out, "
            f"or pass it runtime_env={{'py_modules': [{str(PACKAGE)!r}]}}"
        )
    _same_code.add(session)


def configure_libraries() -> None:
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
    for handler in [] if _verbose() else _console_handlers():
        handler.setLevel(logging.CRITICAL)


def _console_handlers() -> list[logging.Handler]:
    handlers = [handler for name in ("ray", "ray.data") for handler in logging.getLogger(name).handlers]
    return [handler for handler in handlers if isinstance(handler, logging.StreamHandler)]
