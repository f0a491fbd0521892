"""The catalogue in a corpus: a row for each item, in the order of their numbers, and its words as tokens."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.corpus.reviews import Texts
from transnets.corpus.tokens import Tokenised, tokenise
from transnets.corpus.vocabulary import commonest
from transnets.stored import Writer

MOST_WORDS = 2**16  # tokens have 16 bits
ROWS = 50_000  # tokenised at once


def numbered(catalogue: pa.Table, reviewed: pa.Array) -> pa.Table:
    """The `reviewed` items in their order, whether it describes them or not, and then its others."""
    listed = catalogue["item_id"].combine_chunks().cast(pa.large_string())
    others = listed.filter(pc.invert(pc.is_in(listed, reviewed))).sort()
    ids = pa.concat_arrays([reviewed.cast(pa.large_string()), others])
    rows = catalogue.drop_columns("item_id").take(pc.index_in(ids, listed))
    return pa.table({"item_id": ids} | {name: rows[name].fill_null("") for name in rows.column_names})


def write(writer: Writer, rows: pa.Table, vocabulary: pa.Array) -> pa.Array:
    """Store the `numbered` rows and their tokens. Returns the vocabulary with their words."""
    described = list(descriptions(rows))
    texts = encoded(described, vocabulary := _with_words(vocabulary, described))
    writer.array("arrays/catalogue_tokens.npy", texts.tokens)
    writer.array("arrays/catalogue_offsets.npy", texts.offsets)
    writer.table("catalogue.parquet", rows)
    return vocabulary


def descriptions(catalogue: pa.Table) -> Iterator[Tokenised]:
    """Each item's columns as one text, some items at a time."""
    columns = [column.cast(pa.large_string()) for column in catalogue.drop_columns("item_id").columns]
    space = pa.scalar(" ", pa.large_string())
    texts = pc.binary_join_element_wise(pa.chunked_array([pa.repeat(space, len(catalogue))]), *columns, space)
    texts = texts.combine_chunks()
    return (tokenise(texts[start : start + ROWS]) for start in range(0, len(texts) or 1, ROWS))


def _with_words(vocabulary: pa.Array, described: list[Tokenised]) -> pa.Array:
    """`vocabulary`, followed by as many of the descriptions' other words as there is room for."""
    counts = []
    for part in described:
        table = pa.table({"word": part.words, "count": np.bincount(part.tokens, minlength=len(part.words))})
        counts.append(table.filter(pc.invert(pc.is_in(part.words, vocabulary))))
    return pa.concat_arrays([vocabulary, *commonest(counts, MOST_WORDS - len(vocabulary))["word"].chunks])


def encoded(described: list[Tokenised], vocabulary: pa.Array) -> Texts:
    return Texts.joined(*(part.encode(vocabulary) for part in described))
