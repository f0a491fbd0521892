"""The commonest words of the training split, and their skip-gram vectors."""

import codecs
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from transnets.config import RANGES, DataSettings
from transnets.corpus.reviews import UNKNOWN
from transnets.corpus.tokens import UNKNOWN_WORD
from transnets.errors import UserError
from transnets.progress import Progress, say
from transnets.reading.lines import DAMAGE, Unpacked
from transnets.reading.records import UNPACKERS
from transnets.reading.sources import SourceFile, open_file

WINDOW = 1  # the authors' choice
MOST_PASSES = 3
# At word2vec's usual rate, a small corpus ends before its vectors have come apart. So below this many
# tokens the rate rises, with the square root, from the first of RATES to the second.
AMPLE_TOKENS = 40_000_000
RATES = (0.025, 0.1)
LONGEST_SENTENCE = 10_000  # gensim ignores the rest of a longer one


class WordCounts:
    """A running sum of tables of `word` and `count`."""

    def __init__(self) -> None:
        self._tables = [pa.schema({"word": pa.large_string(), "count": pa.int64()}).empty_table()]

    def add(self, counts: pa.Table) -> None:
        self._tables.append(counts)
        # Merging only when the newcomers outweigh the sum keeps the total work linear.
        if sum(map(len, self._tables[1:])) > len(self._tables[0]):
            self._merge()

    def commonest(self, size: int) -> tuple[pa.Array, np.ndarray]:
        """UNKNOWN's stand-in and then at most `size` words; and the counts of those words."""
        top = self._merge().sort_by([("count", "descending"), ("word", "ascending")])[:size]
        words = pa.concat_arrays([pa.array([UNKNOWN_WORD], pa.large_string()), *top["word"].chunks])
        return words, top["count"].to_numpy()

    def _merge(self) -> pa.Table:
        sums = (
            pa.concat_tables(self._tables).group_by("word", use_threads=False).aggregate([("count", "sum")])
        )
        self._tables = [pa.table({"word": sums["word"], "count": sums["count_sum"]})]
        return self._tables[0]


def sample_rows(lengths: np.ndarray, training: np.ndarray, budget: int) -> np.ndarray:
    """A mask of evenly spaced training rows that hold about `budget` tokens, or of all if they hold fewer."""
    share = min(1, budget / max(1, lengths[training].sum()))
    return np.diff(np.ceil(np.cumsum(training) * share), prepend=0) > 0


def fit_vectors(
    tokens: np.ndarray, lengths: np.ndarray, counts: np.ndarray, data: DataSettings
) -> np.ndarray:
    """float32 [1 + words, d], from training texts of the given lengths, packed end to end in `tokens`."""
    vectors = np.zeros((1 + len(counts), data.dimensions), np.float32)
    if not len(counts):
        return vectors
    from gensim.models import Word2Vec  # takes a second, which reusing a corpus should not pay

    tokens = tokens[: data.vector_tokens]
    passes = min(MOST_PASSES, data.vector_tokens // max(1, len(tokens)))
    total = passes * len(tokens)
    rate = float(np.clip(RATES[0] * math.sqrt(AMPLE_TOKENS / max(1, total)), *RATES))
    # One thread, because several would race for the same rows, and no two runs would agree.
    model = Word2Vec(
        vector_size=data.dimensions, sg=1, window=WINDOW, alpha=rate, min_count=1, workers=1, seed=data.seed
    )
    model.build_vocab_from_freq(dict(enumerate(counts.tolist(), 1)))
    with Progress("word vectors", total, "tokens") as progress:
        known = max(1, np.count_nonzero(tokens))
        model.train(_Sentences(tokens, np.cumsum(lengths), progress), total_words=known, epochs=passes)
    vectors[model.wv.index_to_key] = model.wv.get_normed_vectors()
    return vectors


def read_vectors(files: Sequence[SourceFile], words: Sequence[str]) -> np.ndarray:
    """float32 [words, d], of unit length. A word that the files lack gets zeros, as UNKNOWN does.

    Tokens are in lower case. A word with capitals serves if the files do not have it without.
    """
    numbers, found = (
        {word: number for number, word in enumerate(words) if number != UNKNOWN},
        dict[int, np.ndarray](),
    )
    for where, word, values in vector_lines(files):
        number = numbers.get(word.lower())
        if number is not None and (word in numbers or number not in found):
            found[number] = _vector(where, values)
    if not found:
        raise UserError(f"--data.vectors {files[0].url} has none of the reviews' words")
    table = np.stack(list(found.values()))
    vectors = np.zeros((len(words), table.shape[1]), np.float32)
    vectors[list(found)] = table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-30)
    say(f"Vectors: {len(found):,} of the {len(numbers):,} words have one, of {table.shape[1]} numbers")
    return vectors


def vector_lines(files: Sequence[SourceFile]) -> Iterator[tuple[str, str, list[bytes]]]:
    """Each line's place, word and numbers. The first vector is checked, and sets the length of all."""
    width = 0
    for file in files:
        with _unpacked(file.url) as stream:
            for number, line in enumerate(stream, 1):
                parts, where = line.removeprefix(codecs.BOM_UTF8).split(), f"{file.url}, line {number},"
                if not parts or (number == 1 and len(parts) == 2 and b"".join(parts).isdigit()):
                    continue  # word2vec's header has the two sizes
                width = width or len(_vector(where, parts[1:]))
                if len(parts) <= width:
                    raise UserError(f"{where} has fewer than the first vector's {width} numbers")
                yield where, b" ".join(parts[:-width]).decode(errors="replace"), parts[-width:]


@contextmanager
def _unpacked(url: str) -> Iterator[IO[bytes]]:
    try:
        with open_file(url) as packed:
            head = (stream := io.BufferedReader(Unpacked(url, packed, packed))).peek()
            unpack = next((unpack for magic, unpack in UNPACKERS.items() if re.match(magic, head)), None)
            yield io.BufferedReader(Unpacked(url, unpack(stream), stream)) if unpack else stream
    except DAMAGE as error:
        raise UserError(f"cannot read {url}: {error}") from None


def _vector(where: str, values: list[bytes]) -> np.ndarray:
    with suppress(ValueError):
        if (
            np.isfinite(vector := np.array(list(map(float, values)))).all()
            and 0 < len(vector) <= RANGES["data.dimensions"][1]
        ):
            return vector
    raise UserError(
        f"{where} is not a word and up to 1,024 numbers; --data.vectors takes the text format of GloVe, "
        "fastText and word2vec"
    )


@dataclass
class _Sentences:
    tokens: np.ndarray
    ends: np.ndarray
    progress: Progress

    def __iter__(self) -> Iterator[list[int]]:
        start = 0
        for end in self.ends.tolist():
            for first in range(start, min(end, len(self.tokens)), LONGEST_SENTENCE):
                piece = self.tokens[first : min(end, first + LONGEST_SENTENCE)]
                self.progress.advance(len(piece))
                yield piece[piece != UNKNOWN].tolist()
            start = end
