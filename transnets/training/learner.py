"""One worker's model, data and optimiser, put together."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from transnets.corpus.histories import Histories
from transnets.corpus.reviews import Split
from transnets.evaluation.assess import baselines
from transnets.evaluation.metrics import errors
from transnets.kernels.pool import Pool
from transnets.models.model import Batch
from transnets.models.registry import build_model
from transnets.predictor.predictor import Predictor
from transnets.training.batches import batches
from transnets.training.order import Order, training_order
from transnets.training.team import Team
from transnets.training.update import Update, agreement

# Reads the given lanes of the steps from a start up to a stop, in tables of whole batches.
Stream = Callable[[Order, int, int, slice], Iterable[pa.Table]]


def read_in_process(order: Order, start: int, stop: int, lanes: slice) -> Iterator[pa.Table]:
    """A Stream for machines without Ray."""
    return (order.read(*window, lanes) for window in order.windows(start, stop))


class Learner:
    """Trains the network of `predictor`, whose closed-form terms have been fitted."""

    def __init__(self, predictor: Predictor, device: torch.device) -> None:
        settings, corpus, known = predictor.settings, predictor.corpus, copy(predictor.known)
        self.team, self.order, self._device = Team.current(), training_order(settings, corpus), device
        pool = Pool(torch.from_numpy(corpus.vectors).to(device), exact=settings.train.precision == "exact")
        self.model = build_model(settings, pool, known.reviews)
        self.update = Update(self.model, settings, self.team, self.order.batch_size)
        if predictor.reads_text:
            causal = corpus.manifest.settings["split"] == "time"
            known.histories = Histories(
                known.worded, known.limit, device, agreement(self.team, device), causal
            )
        self.predictor = replace(predictor, known=known, load_model=lambda: self.model)

    def batches(self, start: int, stop: int, stream: Stream = read_in_process) -> Iterator[Batch]:
        predictor, lanes = self.predictor, self.team.share(self.order.batch_size)
        tables, size = stream(self.order, start, stop, lanes), lanes.stop - lanes.start
        # With its own rating inside its biases, an example would have nothing left to teach.
        base = predictor.biases.effects() if predictor.settings.model.biases else None
        return batches(tables, size, self._device, predictor.network.histories, base, type(self.model))

    def validate(self) -> float:
        """The whole predictor's MSE. Each row goes through one worker's network, and all get the result."""
        predictor, rows = self.predictor, self.predictor.validation_rows
        part = predictor.network.outputs(*predictor.known.pairs(rows[self.team.share(len(rows))]))
        outputs = self.team.gather(part, len(rows)).cpu().numpy()
        if not np.isfinite(outputs).all():
            return np.nan
        return errors(predictor.calibrate(outputs), predictor.known.ratings(rows))["mse"]

    def baselines(self) -> dict[str, float]:
        """The validation MSE of the mean and of the biases."""
        ratings, others = baselines(self.predictor, Split.VALIDATION)
        return {name: errors(predictions, ratings)["mse"] for name, predictions in others.items()}
