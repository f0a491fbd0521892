"""A Ray for this process alone: on loopback, with a token of its own, and only the parts that jobs need.

Ray has no options for some of this, so this one module reaches into it. No job on a cluster imports it.
"""

import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._common.utils import get_default_system_temp_dir, get_system_memory
from ray._private import ray_constants
from ray._private.node import Node

LONGEST_TEMP_DIR = 34  # bytes; Ray adds up to 69, and a Unix socket's path holds 103
LARGEST_OBJECT_STORE = 2 << 30

_start_api_server = Node.start_api_server


def start_private(dashboard: bool, options: dict[str, Any]) -> None:
    # Every listener stays on loopback. This process read the variable on import; Ray's own have yet to.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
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
            object_store_memory=min(LARGEST_OBJECT_STORE, get_system_memory() // 8),
            include_dashboard=dashboard,
            _system_config=None if dashboard else {"enable_metrics_collection": False},
            **options,
        )


def _start_api_server_without_probes(node: Node, **arguments: Any) -> None:
    """The API server asks the cloud metadata addresses where it runs, unless its home holds this file."""
    home = tempfile.mkdtemp(prefix="home", dir=node.get_session_dir_path())
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
        _start_api_server(node, **arguments)


@contextmanager
def quiet_training() -> Iterator[None]:
    from ray.train.v2._internal.execution.callback import ControllerCallback

    with (
        # Train's cleaner works through the API server. With none, each fit() would wait 12 s for it to stop.
        patch("ray.train.v2.api.data_parallel_trainer.PlacementGroupCleanerCallback", ControllerCallback),
        # Ray prints its long reports of dead workers directly. They are in its log files too.
        patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None),
        patch.dict(os.environ, RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0"),  # a process, with nothing to watch
    ):
        yield


def keep_torch_on_loopback(interface: str) -> None:
    """For the life of a Train worker. Torch's store would listen on every interface."""
    from torch.distributed import TCPStore

    def store(host_name: str, port: int, is_master: bool, **options: Any) -> TCPStore:
        listener = socket.create_server((host_name, port)).detach() if is_master else None
        return TCPStore(host_name, port, is_master=is_master, master_listen_fd=listener, **options)

    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = interface
    patch.object(sys.modules["torch.distributed.rendezvous"], "TCPStore", store).start()
