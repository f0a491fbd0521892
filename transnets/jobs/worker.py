"""What each of Ray Train's workers runs."""

import logging
import os
import warnings
from functools import partial
from typing import Any

import ray.train
import ray.train.torch
from ray.train.backend import Backend

from transnets import storage
from transnets.corpus.store import Corpus
from transnets.errors import explained
from transnets.jobs.session import is_private, quieten_ray
from transnets.jobs.stream import stream
from transnets.kernels.threads import train_with
from transnets.runs.folder import RunFolder
from transnets.training.stages import learn

READERS = {"cpu": 1, "cuda": 4}  # Ray Data tasks at once, for each worker


def work(job: dict[str, Any]) -> None:
    quieten_ray()  # on a caller's own Ray, each dataset's log would reach the terminal
    logging.disable(logging.INFO)  # and so would each report
    train_with(job["threads"])
    device = ray.train.torch.get_device()
    filesystem, warned = ray.train.get_context().get_storage().storage_filesystem, None

    def report(metrics: dict[str, Any], folder: str | None) -> bool:
        """Asks for a checkpoint at each new notice that a machine is about to be taken away."""
        nonlocal warned
        if folder and job["watched"]:  # callbacks may still be reading the checkpoint that this one replaces
            ray.train.get_all_reported_checkpoints()
        checkpoint = folder and ray.train.Checkpoint(storage.locate(folder)[1], filesystem)
        ray.train.report(metrics, checkpoint, checkpoint_upload_mode=ray.train.CheckpointUploadMode.NO_UPLOAD)
        before, warned = warned, ray.train.get_preemption_info()
        if urgent := warned not in (None, before):
            warnings.warn("a machine is about to be taken away, so a checkpoint was saved", stacklevel=1)
        return urgent

    examples = partial(stream, readers=READERS[device.type])
    with explained():
        learn(RunFolder(job["run"]), Corpus(job["corpus"]), device, examples, report, job["only"])


class NodeTorchConfig(ray.train.torch.TorchConfig):
    """Workers meet on the network that Ray uses. Left alone, gloo takes what the host name resolves to."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NodeBackend


class _NodeBackend(Backend):
    share_cuda_visible_devices = True
    _torch = ray.train.torch.TorchConfig().backend_cls()

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_use_node_address)
        self._torch.on_start(worker_group, backend_config)

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        self._torch.on_shutdown(worker_group, backend_config)


def _use_node_address() -> None:
    import psutil  # Ray brings its own copy

    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == ray.util.get_node_ip_address() for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if is_private():
                from transnets.jobs.private_ray import keep_torch_on_loopback

                keep_torch_on_loopback(interface)
