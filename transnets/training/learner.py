"""One worker's model, data and optimiser, put together."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import torch

from transnets.config import Settings
from transnets.corpus.histories import Histories
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.evaluation.scorer import Scorer
from transnets.evaluation.trust import weigh
from transnets.kernels.pool import Pool
from transnets.models.biases import Biases, Shrinkage
from transnets.models.model import Batch
from transnets.models.registry import build_model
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
    def __init__(
        self, settings: Settings, corpus: Corpus, shrinkage: Shrinkage, device: torch.device
    ) -> None:
        self.team = Team.current()
        self.order = training_order(settings, corpus)
        self._reviews = reviews = corpus.reviews
        self._validation = reviews.rows(Split.VALIDATION)

        pool = Pool(torch.from_numpy(corpus.vectors).to(device), exact=settings.train.precision == "exact")
        self.model = build_model(settings, pool, reviews)
        self.update = Update(self.model, settings, self.team, self.order.batch_size)

        rows = reviews.rows(Split.TRAIN)
        self._histories = Histories(
            reviews,
            rows,
            settings.model.document_tokens,
            device,
            agreement(self.team, device),
            causal=corpus.manifest.settings["split"] == "time",
        )
        self._biases = Biases(reviews, rows, shrinkage)
        # With its own rating inside its biases, an example would have nothing left to teach.
        self._base = self._biases.effects() if settings.model.biases else None
        self._scorer = Scorer(self.model, self._histories, self._base, corpus.scale, settings.seed)

    def batches(self, start: int, stop: int, stream: Stream = read_in_process) -> Iterator[Batch]:
        lanes = self.team.share(self.order.batch_size)
        tables, size = stream(self.order, start, stop, lanes), lanes.stop - lanes.start
        return batches(tables, size, self._histories, self._base, self.model.trains_on_own_review)

    def validate(self) -> float:
        """The validation MSE. Each row is scored by exactly one worker, and all get the result."""
        rows = self._validation[self.team.share(len(self._validation))]
        part = self._scorer.network(
            self._reviews.user[rows], self._reviews.item[rows], np.full(len(rows), -1)
        )
        network = self.team.gather(part, len(self._validation)).cpu().numpy()
        scorer, base = self._scorer, np.zeros(len(network))
        if not np.isfinite(network).all():
            return np.nan
        if self._base:
            base = self._base.predict(
                self._reviews.user[self._validation], self._reviews.item[self._validation]
            )
            (scorer.trust,) = weigh(network[None], base, self._reviews.rating[self._validation], scorer.scale)
        return self._error((base + scorer.trust.of(network)).clip(*scorer.scale))

    def baselines(self) -> dict[str, float]:
        """The validation MSE of the mean and of the biases."""
        pairs = self._reviews.user[self._validation], self._reviews.item[self._validation]
        biased = self._biases.predict(*pairs).clip(*self._scorer.scale)
        return {"mean": self._error(self._biases.mean), "biases": self._error(biased)}

    def _error(self, predictions: np.ndarray | float) -> float:
        return float(np.mean((self._reviews.rating[self._validation].astype(np.float64) - predictions) ** 2))
