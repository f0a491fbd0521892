"""The control for "the text helped": the same model, reading the wrong words.

A network can beat the biases without understanding a word, by noticing how long a history is, or through
its id embeddings. Whatever it gains that way, it keeps under this control.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from transnets.corpus.histories import Histories, Side
from transnets.kernels.documents import Documents

SAMPLE_REVIEWS = 10_000


class OtherWords(Histories):
    """Each document keeps its length, but its words come from training reviews drawn at random."""

    def __init__(self, real: Histories) -> None:
        super().__init__(real.reviews, real.rows, real.limit, real.device)
        self._random = np.random.default_rng(0)
        texts = [
            self.reviews.texts[row][: self.limit] for row in self._random.choice(self.rows, SAMPLE_REVIEWS)
        ]
        tokens = np.concatenate(texts)
        self._stretches = sliding_window_view(np.resize(tokens, len(tokens) + self.limit), self.limit)

    def documents(self, side: Side, owners: Tensor, without: Tensor, keys: Tensor) -> Documents:
        tokens = self._stretches[self._random.integers(len(self._stretches), size=len(owners))]
        return Documents(torch.from_numpy(tokens), super().documents(side, owners, without, keys).lengths)


def said_by_others(said: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    """The word layer's outputs, with each review's taken from one of `rows` drawn at random."""
    return None if said is None else said[:, np.random.default_rng(0).choice(rows, said.shape[1])]
