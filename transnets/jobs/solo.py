"""Ray Train for a job of one worker, without the processes that it has no use for.

Train's controller imports this module, so it must not import torch.
"""

from typing import Any

from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


class SoloTrainer(DataParallelTrainer):
    """It sets up no process group, which would make the controller import torch."""

    def _create_default_callbacks(self) -> list[Any]:
        return [
            _NoDatasets(self.train_run_context, {}) if isinstance(callback, DatasetsCallback) else callback
            for callback in super()._create_default_callbacks()
        ]


class _NoDatasets(DatasetsCallback):
    """Passes Ray Data's settings on, but starts no actor to share out datasets: a worker makes its own."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}
