"""One worker's model, data and optimiser, put together."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import torch

from transnets.corpus.histories import Histories
from transnets.corpus.reviews import Split
from transnets.evaluation.assess import baselines
from transnets.evaluation.metrics import errors
from transnets.kernels.pool import Pool
from transnets.models.registry import build_model
from transnets.predictor.predictor import Predictor
from transnets.training.batches import batches
from transnets.training.checkpoints import StateDicts
from transnets.training.order import Stream, read_in_process, training_order
from transnets.training.process_group import ProcessGroup
from transnets.training.schedule import MSE, UNAIDED
from transnets.training.update import Update, agreement

# Steps. Compiling takes tens of seconds, and can save only a fraction of a millisecond a step. The settings
# that end a run have no say, since raising them must not change its steps.
LONG_EPOCH = 10_000


class RatingLearner:
    """Trains the network of `predictor`, whose closed-form terms have been fitted."""

    metric = MSE

    def __init__(self, predictor: Predictor, device: torch.device) -> None:
        settings, corpus, known = predictor.settings, predictor.corpus, copy(predictor.known)
        self.group, self.order, self.device = ProcessGroup.current(), training_order(settings, corpus), device
        pool = Pool(torch.from_numpy(corpus.vectors).to(device), exact=settings.train.precision == "exact")
        self.model = build_model(settings, pool, known.reviews)
        long = self.order.epoch_steps >= LONG_EPOCH
        self.update = Update(self.model, settings, self.group, self.order.batch_size, long=long)
        if predictor.reads_text:
            known.histories = Histories(
                known.worded,
                known.limit,
                device,
                agreement(self.group, device),
                known.causal,
                listed=known.listed,
            )
        self.predictor = predictor.with_network(lambda: self.model, known)
        self.idle_steps = settings.model.target_steps
        # A validation encodes each distinct document once, and weighs the terms. The shares are generous.
        pairs = known.pairs(predictor.validation_rows)
        documents = sum(len(np.unique(owners)) for owners in pairs) if predictor.reads_text else 0
        self.validation_cost = documents / 3 + len(predictor.validation_rows) / 5

    def batches(self, start: int, stop: int, stream: Stream = read_in_process) -> Iterator[Any]:
        predictor, lanes = self.predictor, self.group.share(self.order.batch_size)
        tables, size = stream(self.order, start, stop, lanes), lanes.stop - lanes.start
        base, context = predictor.examples()
        histories, packed = predictor.network.histories, bool(self.update.capture)
        return batches(tables, size, self.device, histories, base, type(self.model), context, packed)

    def state_dicts(self) -> StateDicts:
        return {"weights": self.model.state_dict(), "optimiser": self.update.state_dict()}

    def load_state_dicts(self, tensors: StateDicts) -> None:
        self.model.load_state_dict(tensors["weights"])
        self.update.load_state_dict(tensors["optimiser"])

    def close(self) -> None:
        self.update.close()

    def validate(self) -> float:
        """The whole predictor's MSE. Each row goes through one worker's network, and all get the result."""
        predictor, rows = self.predictor, self.predictor.validation_rows
        part = predictor.outputs(*predictor.known.pairs(rows[self.group.share(len(rows))]))
        outputs = self.group.gather(part, len(rows)).cpu().numpy()
        if not np.isfinite(outputs).all():
            return np.nan
        return errors(predictor.calibrate(outputs), predictor.known.ratings(rows))["mse"]

    def baselines(self) -> dict[str, float]:
        """The validation MSE of the mean, of the biases, and of all but the network."""
        ratings, others = baselines(self.predictor, Split.VALIDATION)
        if self.predictor.settings.model.biases:
            others[UNAIDED] = self.predictor.calibrate(np.zeros(len(ratings)))
        return {name: errors(predictions, ratings)["mse"] for name, predictions in others.items()}
