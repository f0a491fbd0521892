"""New reviews, taken without retraining: what the same weights would make of a corpus that held them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from transnets.corpus.histories import SIDES, Histories, Side
from transnets.corpus.reviews import NO_TIME, Reviews, Split, Texts
from transnets.corpus.tokens import encode
from transnets.evaluation.scorer import Encoded
from transnets.inference.knowledge import Knowledge
from transnets.kernels.documents import Documents, shared
from transnets.models.biases import Biases


class Amended(Histories):
    """Histories in which the last reviews have the texts `new`, which `reviews.texts` lacks.

    The corpus's tokens may take gigabytes, so only those of the owners with a new review are copied.
    """

    def __init__(self, reviews: Reviews, rows: np.ndarray, limit: int, new: Texts) -> None:
        super().__init__(reviews, rows, limit, torch.device("cpu"))
        old = len(reviews.texts)
        self.changed: dict[Side, np.ndarray] = {
            "user": np.bincount(reviews.user[old:], minlength=reviews.users + 1) > 0,
            "item": np.bincount(reviews.item[old:], minlength=reviews.items + 1) > 0,
        }
        copied = self.changed["user"][reviews.user[:old]] | self.changed["item"][reviews.item[:old]]
        lengths = np.concatenate([[0], np.diff(reviews.texts.offsets) * copied, np.diff(new.offsets)])
        tokens = np.concatenate([reviews.texts.take(np.flatnonzero(copied)).tokens, new.tokens])
        self._copy = {"tokens": shared(tokens), "offsets": shared(np.cumsum(lengths))}

    def documents(self, side: Side, owners: Tensor, without: Tensor, keys: Tensor) -> Documents:
        changed = torch.from_numpy(self.changed[side][owners.numpy()])
        documents = super().documents(side, owners.masked_fill(changed, -1), without, keys)
        shelf = self._shelves[side]._replace(**self._copy)
        amended = self.join(shelf, owners[changed], without[changed], keys[changed])
        for whole, part in zip(documents, amended, strict=True):
            whole.numpy()[changed.numpy()] = part.numpy()
        return documents


def with_additions(known: Knowledge, table: pa.Table) -> Knowledge:
    """`known`, a view as it was opened, and the reviews that `intake.select` chose for it.

    A review of a known pair replaces the corpus's. One without a rating counts in the biases with the rating
    that its words suggest.
    """
    trained, histories = known.saved.trained, known.scorer.histories
    users, items = known.users.including(table["user_id"]), known.items.including(table["item_id"])
    user, item = users.numbers(table["user_id"]), items.numbers(table["item_id"])
    wording, given = table["text"].combine_chunks(), table["rating"].to_numpy()
    texts, ratings = encode(wording, trained.vocabulary), given.copy()
    if trained.settings.model.biases and len(unrated := np.flatnonzero(np.isnan(given))):
        ratings[unrated] = trained.reader("use reviews that have no rating").estimate(texts.take(unrated))

    old, count = histories.reviews, len(histories.reviews.user)
    reviews = Reviews(
        np.append(old.user, user),
        np.append(old.item, item),
        np.append(old.rating, ratings),
        np.append(old.time, table["time"].fill_null(NO_TIME).to_numpy()),
        np.append(old.split, np.full(len(user), Split.TRAIN, np.uint8)),
        old.texts,
        len(users),
        len(items),
    )
    replaced = histories.own_review(user, item)
    rows = np.append(histories.rows[~np.isin(histories.rows, replaced)], count + np.arange(len(user)))

    base, said = None, known.saved.said()
    if trained.settings.model.biases:
        if trained.words and said is not None:
            said = np.concatenate([said, trained.words.read(texts)], axis=1)
        base = trained.base(Biases(reviews, rows, trained.shrinkage), said)
    amended = Amended(reviews, rows, histories.limit, texts)
    encoded = {
        side: Encoded(each.codes, amended.changed[side]) for side, each in known.scorer.encoded.items()
    }
    new_codes = cache(lambda: trained.reader("explain").codes(texts))

    def codes(rows: np.ndarray) -> np.ndarray:
        found, new = known.codes(rows.clip(max=count - 1)), rows >= count
        found[new] = new_codes()[rows[new] - count]
        return found

    def tokens_of(rows: np.ndarray) -> Texts:
        parts = [old.texts[row] if row < count else texts[row - count] for row in rows.tolist()]
        return Texts(np.concatenate([texts.tokens[:0], *parts]), np.cumsum([0, *map(len, parts)]))

    def texts_of(rows: np.ndarray) -> pa.Array:
        new = rows >= count
        both = pa.concat_arrays([known.texts(rows[~new]), wording.take(rows[new] - count)])
        return both.take(np.argsort(np.argsort(new, kind="stable")))

    worded = np.diff(texts.offsets) > 0
    silent: dict[Side, np.ndarray] = {
        side: np.setdiff1d(owners[histories.counts(side, owners) == 0], owners[worded])
        for side, owners in zip(SIDES, (user, item), strict=True)
        if base and not worded.all()
    }
    scorer = replace(known.scorer, histories=amended, base=base, encoded=encoded, silent=silent)
    ratings_of, textless = np.append(old.rating, given).take, count + np.flatnonzero(pc.equal(wording, ""))
    return Knowledge(
        known.saved, known.view, scorer, users, items, codes, ratings_of, tokens_of, texts_of, textless
    )
