"""A Ray for this process alone: on loopback, with a token of its own, and only the parts that jobs need.

Ray has no option to leave those parts out, so this reaches into it. That is why its minor version is pinned.
"""

import os
import secrets
import site
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._common.utils import get_default_system_temp_dir, get_system_memory
from ray._private import ray_constants
from ray._private.node import Node
from ray._private.utils import get_num_cpus

LONGEST_TEMP_DIR = 34  # bytes; Ray adds up to 69, and a Unix socket's path holds 103
LARGEST_OBJECT_STORE = 2 << 30

_start_api_server = Node.start_api_server


def start_private(dashboard: bool, options: dict[str, Any]) -> None:
    # Every listener stays on loopback. This process read the variable on import; Ray's own have yet to.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    # With no token given, Ray would write one into the user's home.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    if len(os.fsencode(get_default_system_temp_dir())) > LONGEST_TEMP_DIR:
        os.environ["RAY_TMPDIR"] = "/tmp"
    # With every core taken, Ray ends an idle process after a second, and each read would start a new one.
    os.environ.setdefault("RAY_idle_worker_killing_time_threshold_ms", "30000")
    with ExitStack() as changes:
        if dashboard:
            changes.enter_context(patch.object(Node, "start_api_server", _start_api_server_without_probes))
        else:
            for part in ("start_api_server", "start_monitor"):
                changes.enter_context(patch.object(Node, part))
            if not options.get("log_to_driver", True):
                changes.enter_context(patch.object(Node, "start_log_monitor"))
            # Without the dashboard's libraries, the node's agent loads next to nothing.
            changes.enter_context(patch("ray._private.utils.get_dashboard_dependency_error"))
        ray.init(
            address="local",
            num_cpus=_usable_cores(),
            object_store_memory=min(LARGEST_OBJECT_STORE, get_system_memory() // 8),
            include_dashboard=dashboard,
            _system_config=None if dashboard else {"enable_metrics_collection": False},
            **options,
        )
    if not dashboard:
        _drop_train_cleaner()


def _usable_cores() -> int:
    """Heeds both a container's quota and `taskset`."""
    quota = max(1, int(get_num_cpus(override_docker_cpu_warning=True)))
    return min(quota, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else quota


def _start_api_server_without_probes(node: Node, **arguments: Any) -> None:
    """The API server asks the cloud metadata addresses where it runs, unless its home holds this file."""
    home = tempfile.mkdtemp(prefix="home", dir=node.get_session_dir_path())
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
        _start_api_server(node, **arguments)


def lacks_api_server() -> bool:
    return not ray._private.worker.global_worker.node.webui_url


def _drop_train_cleaner() -> None:
    """Train's cleaner works through the API server. With none, each fit() would wait 12 s for it to stop."""
    from ray.train.v2._internal.execution.callback import ControllerCallback
    from ray.train.v2.api import data_parallel_trainer

    vars(data_parallel_trainer)["PlacementGroupCleanerCallback"] = ControllerCallback
