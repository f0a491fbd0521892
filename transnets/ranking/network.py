"""The sequence network: one causal transformer block over a user's latest events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from transnets.corpus.reviews import NO_TIME
from transnets.ranking.timeline import Histories, liking
from transnets.ranking.words import REVIEW_TOPICS, TOPICS, Lexicon

RATING_STEPS, GAP_STEPS = 10, 12  # a gap's steps are powers of two, in days
DAY = 86_400

type Dropout = Callable[[Tensor, int], Tensor]  # of values, at the block's first, second or third site


@dataclass(frozen=True)
class Design:
    """The network and its training."""

    width: int = 128
    heads: int = 2
    window: int = 32  # events that the network attends to
    plain: bool = False  # SASRec: ids alone, inner products, and uniform negatives
    temperature: float = 0.1  # of the cosines
    input_dropout: float = 0.3
    dropout: float = 0.2
    id_spread: float = 0.1  # at the start
    id_dropout: float = 0.2  # how often an item is known by its words alone, as a new one will be
    skip: float = 0.2  # how often the target is the event after the next
    lanes: int = 64  # windows in a batch, at most
    negatives: int = 1024
    learning_rate: float = 3e-3
    id_learning_rate: float = 3e-2
    epochs: int = 14  # at most. Past `steps`, they fall to as few as `fewest_epochs`
    steps: int = 2000
    fewest_epochs: int = 2


class Events(NamedTuple):
    """What is known of each event besides its item: [sequences, events], oldest first. Zero is unknown."""

    sequence: Tensor  # an event attends only to those of its own sequence
    rating: Tensor
    gap: Tensor  # since the user's event before
    words: Tensor  # [sequences, events, REVIEW_TOPICS]


def rating_steps(ratings: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    return np.fmax(1 + (liking(ratings, scale) * RATING_STEPS).round(), 0).astype(np.int64)


def gap_steps(times: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    known = (times != NO_TIME) & (earlier != NO_TIME)
    days = np.where(known, times - earlier, 0).clip(0) / DAY
    return known * (1 + np.log2(1 + days).clip(max=GAP_STEPS).astype(np.int64))


class Network(nn.Module):
    """An item is its id's row plus a projection of its topics. A user is nothing but their events."""

    ids: Tensor

    def __init__(self, design: Design, items: int) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.register_buffer("ids", torch.zeros(items, width))  # so that no gradient has its full size
        self.topics = nn.Parameter(torch.randn(TOPICS, width) * 0.1)
        self.words = nn.Parameter(torch.zeros(REVIEW_TOPICS, width))
        self.ratings = nn.Parameter(torch.zeros(RATING_STEPS + 2, width))
        self.gaps = nn.Parameter(torch.zeros(GAP_STEPS + 2, width))
        slopes = torch.linspace(0.5, 1.5, design.heads)[:, None]
        self.ages = nn.Parameter(-slopes * torch.arange(design.window).log1p())  # added to attention's logits
        self.before_attention, self.before_dense = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.attended = nn.Linear(width, width)
        self.dense = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    @classmethod
    def of(cls, design: Design, weights: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng([]):
            network = cls(design, len(weights["ids"]))
        network.load_state_dict(weights)
        return network

    def items(self, ids: Tensor, topics: Tensor) -> Tensor:
        return ids if self.design.plain else ids + topics @ self.topics

    def as_targets(self, items: Tensor) -> Tensor:
        return items if self.design.plain else normalize(items, dim=-1)

    def forward(self, items: Tensor, events: Events, dropout: Dropout | None = None) -> Tensor:
        """[sequences, events, width]: the state after every event, or with no `dropout` after the last.

        A state's inner product with an item `as_targets` is the logit of that item's coming next.
        """
        design, length = self.design, items.shape[1]
        asked, drop = slice(0 if dropout else -1, None), dropout or (lambda values, site: values)
        if not design.plain:
            kinds = nn.functional.embedding
            items = items + kinds(events.rating, self.ratings) + kinds(events.gap, self.gaps)
            items = items + events.words @ self.words
        states = drop(self.before_attention(items), 0)

        key, value = self.key_value(states).unflatten(2, (2, design.heads, -1)).permute(2, 0, 3, 1, 4)
        states = states[:, asked]
        query = self.query(states).unflatten(2, (design.heads, -1)).transpose(1, 2)
        places = torch.arange(length, device=items.device)
        ages = places[asked, None] - places
        seen = (events.sequence[:, asked, None] == events.sequence[:, None]) & (ages >= 0)
        bias = self.ages[:, ages.clamp(min=0)] + torch.where(seen, 0.0, -1e4)[:, None]
        attention = (bias + (query @ key.mT).float() * query.shape[-1] ** -0.5).softmax(-1)

        states = states + drop(self.attended((attention @ value).transpose(1, 2).flatten(2)), 1)
        states = states + drop(self.dense(self.before_dense(states)), 2)
        return normalize(states, dim=-1) / design.temperature

    @torch.no_grad()
    def states(
        self,
        asked: Histories,
        items: Callable[[np.ndarray], np.ndarray],
        lexicon: Lexicon,
        scale: tuple[float, float],
    ) -> np.ndarray:
        """[queries, width], zero for an empty history. `items` gives the vectors of the events at ages."""
        lengths = np.count_nonzero(asked.item[:, : self.design.window] >= 0, axis=1)
        ages = np.arange(max(1, lengths.max(initial=0)))[::-1]
        texts, text = np.unique(asked.text[:, ages], return_inverse=True)
        earlier = asked.time.take(ages + 1, axis=1, mode="clip")
        arrays = (
            items(ages),
            asked.item[:, ages] >= 0,
            rating_steps(asked.rating[:, ages], scale),
            gap_steps(asked.time[:, ages], earlier),
            lexicon.encode(asked.texts, texts)[text],
        )
        vectors, *events = (torch.from_numpy(array).to(self.ages.device) for array in arrays)
        return self(vectors, Events(*events))[:, 0].cpu().numpy() * (lengths > 0)[:, None]
