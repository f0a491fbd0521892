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
# What a GPU could have trained on while the host weighs a validation's terms and saves a checkpoint.
HOST_EXAMPLES, HOST_EXAMPLES_A_ROW = 150_000, 2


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
        rows = predictor.validation_rows
        self._held_out, self._pairs = predictor.rated(rows), known.pairs(rows[self.group.share(len(rows))])
        self._context = predictor.context(*self._pairs)
        # A validation encodes each distinct document once, and weighs the terms. The shares are generous.
        documents = sum(len(np.unique(owners)) for owners in known.pairs(rows)) if predictor.reads_text else 0
        self.validation_cost = documents / 3 + len(rows) / 5
        self.host_cost = HOST_EXAMPLES + HOST_EXAMPLES_A_ROW * len(rows) if device.type == "cuda" else 0.0

    def batches(self, start: int, stop: int, stream: Stream = read_in_process) -> Iterator[Any]:
        predictor, lanes = self.predictor, self.group.share(self.order.batch_size)
        tables, size = stream(self.order, start, stop, lanes), lanes.stop - lanes.start
        base, context = predictor.examples()
        histories, packed = predictor.network.histories, self.update.takes_packed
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
        part = self.predictor.network.outputs(*self._pairs, context=self._context)
        outputs = self.group.gather(part, len(self._held_out.ratings)).cpu().numpy()
        return self._error(outputs) if np.isfinite(outputs).all() else np.nan

    def baselines(self) -> dict[str, float]:
        """The validation MSE of the mean, of the biases, and of all but the network."""
        ratings, others = baselines(self.predictor, Split.VALIDATION)
        found = {name: errors(predictions, ratings)["mse"] for name, predictions in others.items()}
        if self.predictor.settings.model.biases:
            found[UNAIDED] = self._error(np.zeros(len(ratings)))
        return found

    def _error(self, outputs: np.ndarray) -> float:
        held_out, predictions = self._held_out, outputs.clip(*self._held_out.scale)
        if self.predictor.settings.model.biases:
            predictions = held_out.predict(outputs, held_out.weigh(outputs))
        return errors(predictions, held_out.ratings)["mse"]
