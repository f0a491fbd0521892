"""Make Train workers meet on the address that Ray uses: loopback, or the cluster's own network.

Left alone, gloo takes whatever the host name resolves to, and torch's store listens on every interface.
"""

import importlib
import ipaddress
import os
import socket
from typing import Any

import ray
import torch.distributed
from ray.train.torch import TorchConfig
from ray.train.torch.config import _TorchBackend


class NodeTorchConfig(TorchConfig):
    """Give this to `TorchTrainer` as its `torch_config`."""

    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_use_node_address)
        super().on_start(worker_group, backend_config)


def _use_node_address() -> None:
    import psutil  # Ray brings its own copy

    address = ray.util.get_node_ip_address()
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if ipaddress.ip_address(address).is_loopback:
                os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = interface
                vars(importlib.import_module("torch.distributed.rendezvous"))["TCPStore"] = _loopback_store


def _loopback_store(host_name: str, port: int, is_master: bool, **options: Any) -> torch.distributed.TCPStore:
    listener = socket.create_server((host_name, port)).detach() if is_master else None
    return torch.distributed.TCPStore(
        host_name, port, is_master=is_master, master_listen_fd=listener, **options
    )
