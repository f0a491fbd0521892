"""The one object that makes a prediction. Validation, the report and serving all judge or use it.

    rating = biases + a weighted sum of taste, appeal, word layer and network, clipped to the scale

Under the paper's recipe there is only the network.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from torch import Tensor

from transnets.config import Settings, override
from transnets.corpus.histories import SIDES, Side
from transnets.corpus.reviews import Split, Texts
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.kernels.threads import in_parts
from transnets.models.model import CONTEXT, Model
from transnets.models.ratings import MatrixFactorisation
from transnets.models.registry import find_model
from transnets.predictor import folder
from transnets.predictor.biases import Biases, Effects, Shrinkage, tune_shrinkage
from transnets.predictor.factors import fit_factors
from transnets.predictor.known import Extended, Known, NewReviews, can_rate, reviews_for
from transnets.predictor.network import Encoded, ModelBuilder, Network
from transnets.predictor.reader import PhraseLayer, ReviewReader, fit_blend, fit_phrases, review_codes
from transnets.predictor.stacking import Rated, Weight
from transnets.predictor.tastes import TERMS, Tastes, carry_over, fit_tastes, fold_in
from transnets.predictor.words import WordLayer, fit_words
from transnets.ranking.ranker import Ranker
from transnets.stored import Reader

View = Literal["all", "train"]

BLEND_ROWS, CONTEXT_ROWS = 20_000, 1 << 18
UNUSUAL = 0.005  # the share of examples that have the shortest histories


@dataclass
class Predictor:
    """It predicts in float32 on the CPU, unless it is given a network and histories on another device."""

    settings: Settings
    known: Known
    shrinkage: Shrinkage
    load_model: Callable[[], Model]  # called when the network is first needed
    weights: dict[str, Weight] = field(default_factory=lambda: {"network": Weight(), "word_layer": Weight(0)})
    words: WordLayer | None = None
    word_outputs: np.ndarray | None = None  # the word layer's, for every review
    tastes: dict[str, Tastes] = field(default_factory=dict)  # those of TERMS that earned a place
    phrases: PhraseLayer | None = None
    blend: tuple[float, ...] = (0.0, 1.0, 0.0)  # the review reader's
    files: Reader | None = None  # from which it was loaded
    encoded: dict[Side, Encoded] = field(default_factory=dict)
    load_ranker: Callable[[], Ranker] | None = None
    stored_examples: tuple[Effects, np.ndarray] | None = field(default=None, init=False)

    @classmethod
    def fit(cls, settings: Settings, corpus: Corpus, parent: Predictor | None = None) -> Predictor:
        """Fit the closed-form terms to the training split. The network is untrained.

        An update takes over what its `parent` has tuned, which is most of the work.
        """
        known = Known.of(corpus, settings, Split.TRAIN)
        if not can_rate(known.reviews):
            settings = override(settings, {"model.name": "mean", "model.biases": False})
            return cls(settings, known, Shrinkage(0, 0), ModelBuilder(settings, corpus))
        shrinkage = parent.shrinkage if parent else tune_shrinkage(known.reviews, corpus.scale)
        predictor = cls(
            settings,
            known,
            shrinkage,
            ModelBuilder(settings, corpus),
            phrases=parent.phrases if parent else None,
        )
        predictor._fit_terms(parent.tastes or None if parent else None)
        predictor.weights |= {name: Weight(float(name in predictor.tastes)) for name in TERMS}
        return predictor

    def refitted(self) -> Predictor:
        """Knowing all three splits, from which each closed-form part has learnt. The weights stay."""
        whole = replace(self, known=Known.of(self.corpus, self.settings, *Split))
        whole._fit_terms(self.tastes)
        if self.phrases and not self.corpus.parent:
            whole.phrases = fit_phrases(whole.known.reviews, whole.known.rows[: whole.known.reviews.complete])
        return whole

    def _fit_terms(self, tuned: dict[str, Tastes] | None = None) -> None:
        model, reviews = self.settings.model, self.known.reviews
        if model.word_layer and self.reads_text and reviews.complete:
            self.words = fit_words(self.biases, len(self.corpus.vectors), model.penalty, self.known.causal)
            self.word_outputs = self.words.read(reviews.texts)
        if tuned and self.corpus.parent:
            self.tastes = carry_over(tuned, self.known, self.biases)
        elif model.traits and model.biases and self.reads_text:
            self.tastes = fit_tastes(self.known, self.biases, model.traits, tuned)

    def solved(self) -> dict[str, Tensor]:
        """The network's weights, for a run that takes no steps."""
        if self.kind is MatrixFactorisation and self.rates:
            return fit_factors(self.known, self.biases, self.settings)
        return self.load_model().state_dict()

    def trained(self, weights: dict[str, Tensor]) -> Predictor:
        """With these weights in the network, and all that depends on them fitted on the validation split."""
        fitted = self.with_network(ModelBuilder(self.settings, self.corpus, lambda: weights))
        reviews = self.known.reviews
        if "estimate" in self.kind.answers and self.settings.model.biases:
            fitted.blend = (self.biases.mean, 1.0, 0.0)  # the target network learnt ratings less their mean
        held_out, rows = (
            each[: each.searchsorted(reviews.complete)] for each in (self.validation_rows, self.known.rows)
        )
        if "estimate" in self.kind.answers and self.words and len(rows) and len(held_out):
            fitted.phrases, held_out = self.phrases or fit_phrases(reviews, rows), held_out[:BLEND_ROWS]
            texts = reviews.texts.take(held_out)
            fitted.blend = fit_blend(fitted.reader("estimate"), texts, reviews.rating[held_out])
        if self.rates:
            fitted.calibrate()
        return fitted

    def with_network(self, load_model: Callable[[], Model], known: Known | None = None) -> Predictor:
        """A copy that keeps all that is worked out for the other terms. `known` has the same rows."""
        changed = copy(self)
        changed.load_model, changed.known = load_model, known or self.known
        vars(changed).pop("network", None)
        return changed

    def calibrate(self, outputs: np.ndarray | None = None) -> None:
        """Weigh the terms on the validation split. `outputs` are the network's there."""
        if self.settings.model.biases:
            rows = self.validation_rows
            outputs = self.outputs(*self.known.pairs(rows)).numpy() if outputs is None else outputs
            self.weights = self.weights | self.rated(rows).weigh(outputs)
            vars(self).pop("base", None)

    def predict(
        self, users: np.ndarray, items: np.ndarray, own: np.ndarray | None = None, shift: Any = 0
    ) -> np.ndarray:
        """`users` and `items` are int32, with -1 for the unknown. `shift` is added before the clipping.

        The review and the rating of the row `own` are left out. Unless given, that is the pair's own.
        """
        own = self.known.index.own_review(users, items) if own is None else own
        outputs = self.outputs(users, items, own).numpy() if self.weights["network"].weight else None
        return (self.combine(users, items, outputs, own) + shift).clip(*self.corpus.scale)

    def predict_split(self, split: Split) -> np.ndarray:
        """For each of its rows that has a rating, without leaving anything out."""
        rows = self.known.reviews.rated(self.known.reviews.rows(split))
        return self.predict(*self.known.pairs(rows), own=np.full(len(rows), -1))

    def outputs(self, users: np.ndarray, items: np.ndarray, own: np.ndarray | None = None) -> Tensor:
        """The network's, on its device."""
        return self.network.outputs(users, items, own, self.context(users, items, own))

    def rated(self, rows: np.ndarray) -> Rated:
        """For rows that it has not learnt from."""
        pairs = self.known.pairs(rows)
        terms = {name: term.predict(*pairs) for name, term in self.terms.items()}
        biases, unread = self.biases.predict(*pairs), self._unread(*pairs)
        return Rated(self.known.ratings(rows), biases, terms, unread, self.corpus.scale)

    def context(
        self, users: np.ndarray | int, items: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """float32 [pairs, CONTEXT]: what the closed-form terms tell the network, without the row `own`."""
        context = np.zeros((len(items), CONTEXT), np.float32)
        if not (self.settings.model.context and self.settings.model.biases):
            return context
        context[:, :4:2], context[:, 1:4:2] = self._standings[0][users], self._standings[1][items]
        if own is not None and (reviewed := own >= 0).any():
            for side, owners in enumerate(self.known.pairs(rows := own[reviewed])):
                others = self.known.index.counts(SIDES[side], owners) - 1
                context[reviewed, side:4:2] = self._standing(
                    side, self.bias_parts[side].left_out[rows], others
                )
        for column, name in enumerate(TERMS, 4):
            if name in self.tastes and not self.known.causal:
                term = self.tastes[name].effects(TERMS[name]).predict(users, items, own)
                context[:, column] = 3 * term / (self.deviation or 1)
        return context

    def examples(self) -> tuple[Effects | None, np.ndarray | None]:
        """For training examples: the part of each rating that the network need not predict, and the context.

        With its own rating inside these, an example would have nothing left to teach. If `causal`, they hold
        no later rating either. That rules out the tastes, each of which has learnt from a whole history.
        """
        if not self.settings.model.biases:
            return None, None
        if self.stored_examples:
            return self.stored_examples
        base, reviews = self.biases.effects(), self.known.reviews
        if self.known.causal:
            mean, *found = self.biases.so_far
            context = np.zeros((len(mean), CONTEXT), np.float32)
            for side in range(2):
                context[:, side:4:2] = self._standing(side, *found[side::2])
            return base._replace(left_out=mean + found[0] + found[1]), context
        for name in self.tastes:
            base = base.plus(self.terms[name], 1, 0)
        context = np.zeros((len(reviews.user), CONTEXT), np.float32)
        for rows in in_parts(self.known.rows, CONTEXT_ROWS):
            context[rows] = self.context(*self.known.pairs(rows), rows)
        return base, context

    def _standing(self, side: int, biases: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """One side's two columns of the context. Each is scaled to vary by about 1."""
        scaled = biases / (self.deviation or np.inf), (np.log1p(counts) - self._usual_counts[side]) / 2
        return np.stack(scaled, axis=1, dtype=np.float32)

    @cached_property
    def _standings(self) -> list[np.ndarray]:
        """Every user's, and every item's."""
        return [
            self._standing(side, getattr(self.bias_parts[side], name), self.known.index.sizes(name))
            for side, name in enumerate(SIDES)
        ]

    def combine(
        self, users: np.ndarray | int, items: np.ndarray, outputs: np.ndarray | None, own: Any = None
    ) -> np.ndarray:
        """The unclipped prediction, given the network's `outputs`."""
        if not self.rates:
            raise UserError("this run cannot predict ratings, as its corpus has too few to learn from")
        total = self.base.predict(users, items, own) if self.base else np.zeros(len(items))
        if outputs is None:
            return total
        return total + np.where(self._unread(users, items), 0, self.weights["network"].of(outputs))

    def extended(self, new: NewReviews) -> Predictor:
        """What the same weights make of these reviews too. Their users and items get new tastes.

        One with no rating counts in the biases with the rating that its words suggest.
        """
        ratings = new.rating.copy()
        unrated = np.flatnonzero(np.isnan(ratings) & new.tokens.understood())
        if self.settings.model.biases and "estimate" in self.kind.answers and len(unrated):
            ratings[unrated] = self.reader("estimate").estimate(new.tokens.take(unrated))
        known, outputs = Extended(self.known, new, ratings), self.word_outputs
        if self.words and outputs is not None:
            outputs = np.concatenate([outputs, self.words.read(new.tokens)], axis=1)
        encoded = {side: Encoded(each.codes, known.changed[side]) for side, each in self.encoded.items()}
        added = self._reranked(lambda ranker: ranker.add(new.user, new.item, ratings, new.time, new.tokens))
        grown = replace(self, known=known, word_outputs=outputs, encoded=encoded, load_ranker=added)
        if self.tastes:
            grown.tastes = fold_in(
                self.tastes,
                known,
                grown.biases,
                {side: np.flatnonzero(mask) for side, mask in known.changed.items()},
            )
        return grown

    def described(self, items: np.ndarray, entries: Texts) -> Predictor:
        """With these as the items' catalogue entries."""
        changed = copy(self)
        changed.load_ranker = self._reranked(lambda ranker: ranker.describe(items, entries))
        return changed

    def _reranked(self, change: Callable[[Ranker], Ranker]) -> Callable[[], Ranker] | None:
        return cache(lambda: change(self.ranker)) if self.ranks else None

    @property
    def ranker(self) -> Ranker:
        """It ranks what a user will choose next."""
        if self.load_ranker is None:
            raise UserError(
                "this run has no ranker, and can recommend only by rating: train with --ranker.name default"
            )
        return self.load_ranker()

    @property
    def ranks(self) -> bool:
        return self.load_ranker is not None

    @cached_property
    def rates(self) -> bool:
        return bool(self.settings.model.biases) or can_rate(reviews_for(self.corpus, self.settings))

    @property
    def explains(self) -> bool:
        return "explain" in self.kind.answers

    @property
    def corpus(self) -> Corpus:
        return self.known.corpus

    @property
    def kind(self) -> type[Model]:
        return find_model(self.settings.model.name)

    @property
    def reads_text(self) -> bool:
        return bool(self.kind.reads - {"ids"})

    @property
    def personal(self) -> bool:
        """Whether two users may have the items in different orders."""
        return bool(self.weights["network"].weight or (self.base and self.base.products))

    @cached_property
    def deviation(self) -> float:
        """The standard deviation of the training ratings."""
        reviews = reviews_for(self.corpus, self.settings)
        return float(reviews.rating.std(where=(reviews.split == Split.TRAIN) & ~np.isnan(reviews.rating)))

    @cached_property
    def rating_counts(self) -> np.ndarray:
        """Each item's, and last the unknown item's."""
        reviews = self.known.reviews
        return np.bincount(reviews.item[reviews.rated(self.known.rows)], minlength=reviews.items + 1)

    @cached_property
    def validation_rows(self) -> np.ndarray:
        return self.known.reviews.rated(self.known.reviews.rows(Split.VALIDATION))

    @cached_property
    def biases(self) -> Biases:
        return Biases(self.known.reviews, self.known.reviews.rated(self.known.rows), self.shrinkage)

    @cached_property
    def _usual_counts(self) -> list[float]:
        """The mean, over the rows, of log(1 + the number of rows) of their users, and of their items."""
        return [np.log1p(sizes) @ sizes / sizes.sum() for sizes in map(self.known.index.sizes, SIDES)]

    @cached_property
    def bias_parts(self) -> tuple[Effects, ...]:
        return self.biases.parts()

    @cached_property
    def terms(self) -> dict[str, Effects]:
        """The closed-form terms that are added to the biases, by the names of their weights."""
        terms = {name: tastes.effects(TERMS[name]) for name, tastes in self.tastes.items()}
        if self.words and self.word_outputs is not None:
            terms["word_layer"] = self.words.effects(self.word_outputs, self.biases)
        return terms

    @cached_property
    def base(self) -> Effects | None:
        """All of the prediction but the network's term."""
        if not self.settings.model.biases:
            return None
        base = self.biases.effects()
        for name, weight in self.weights.items():
            if name != "network" and weight.weight:
                base = base.plus(self.terms[name], *weight)
        return base

    @cached_property
    def network(self) -> Network:
        histories = self.known.histories if self.reads_text else None
        return Network(self.load_model(), histories, self.settings.seed, self.encoded)

    def reader(self, answer: str) -> ReviewReader:
        """The target network, if the model has one that can give this `answer`."""
        if answer not in self.kind.answers and not self.rates:
            raise UserError(f"this run cannot {answer}, as its corpus has too few ratings to learn from")
        if answer not in self.kind.answers:
            raise UserError(
                f"{self.settings.model.name} has no target network, so it cannot {answer}; "
                "train transnet or transnet-ext"
            )
        return ReviewReader(self.load_model(), self.phrases, self.blend, self.corpus.scale)

    def review_codes(self, rows: np.ndarray) -> np.ndarray:
        """The target network's encodings of these reviews, as `reader.review_codes` gives them."""
        stored = self._review_codes
        codes = stored.take(rows, axis=0, mode="clip")
        if (new := rows >= len(stored)).any():
            codes[new] = self._new_codes[rows[new] - len(stored)]
        return codes

    @cached_property
    def _review_codes(self) -> np.ndarray:
        assert self.files
        return self.files.array("arrays/review_codes.npy")

    @cached_property
    def _new_codes(self) -> np.ndarray:
        assert isinstance(self.known, Extended)
        return review_codes(self.reader("explain").model, self.known.new.tokens)

    def _unread(self, users: np.ndarray | int, items: np.ndarray) -> np.ndarray | bool:
        return self._silent["user"][users] | self._silent["item"][items] if self._silent else False

    @cached_property
    def _silent(self) -> dict[Side, np.ndarray] | None:
        """Masks of the owners about whom the network has no say, as its examples were unlike them.

        It would take one who has no text for one with no rating either, and would guess wildly at one with
        far fewer reviews than usual. If `causal`, it has met strangers only at their very first review.
        """
        if not (self.settings.model.biases and self.reads_text):
            return None
        if not self.settings.model.context:
            return self.known.textless
        masks = {}
        for side in SIDES:
            rows = np.bincount(sizes := self.known.worded.sizes(side), sizes).cumsum()
            fewest = max(
                rows.searchsorted(UNUSUAL * rows[-1]) - 1, self.known.causal
            )  # beside the example's own
            masks[side] = (sizes < fewest) | (self.known.textless[side] if self.known.textless else False)
        return masks

    def save(self, url: str, weights: str | None = None, rankers: dict[str, Ranker] | None = None) -> None:
        """With the network's `weights` file, all that prediction needs. Without, the closed-form terms."""
        folder.save(self, url, weights, rankers or {})

    @classmethod
    def load(cls, run: str, view: View = "all", allow_model: str | None = None) -> Predictor:
        """A finished run's. It goes on giving that run's answers, whatever is later put in its place."""
        if view not in ("all", "train"):
            raise UserError(f"the view must be all or train, not {view!r}")
        return folder.load(cls, run, view, allow_model)

    @classmethod
    def load_terms(cls, url: str, corpus: Corpus) -> Predictor:
        """As `fit` returned it, from what `save` stored without a network."""
        return folder.load_terms(cls, url, corpus)
