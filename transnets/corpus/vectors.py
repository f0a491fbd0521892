"""Word vectors, from counts of the words that stand near each other, or from the user's file."""

import codecs
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from transnets import storage
from transnets.config import RANGES, DataSettings
from transnets.corpus.reviews import UNKNOWN, Texts
from transnets.errors import UserError
from transnets.progress import say
from transnets.reading.records import unpacked
from transnets.reading.sources import SourceFile

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# These were chosen by the validation error of a network that reads a review and gives its rating.
WINDOW = 3  # words to each side; a pair counts for one over its distance
CONTEXTS = 5000  # the commonest words, which alone describe the others
WEIGHING = 0.25  # the power of a word's count by which its row and its column weigh in the SVD
SPECTRUM = 0.25  # the power of the singular values that the vectors keep
SPARE, ROUNDS = 16, 3  # dimensions, and power iterations, of the randomised SVD


def stage_pairs(url: str, texts: Texts, sample: int, words: int) -> None:
    """Count the pairs among the first `sample` tokens, with a row for the commoner word of each."""
    from scipy.sparse import csr_array, save_npz  # takes a while, which reusing a corpus should not pay

    tokens = texts.tokens[:sample]
    text = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(texts.offsets.clip(max=sample)))
    known = (tokens != UNKNOWN) & (tokens <= words)
    tokens, text = tokens[known], text[known]
    pairs = csr_array((min(words, CONTEXTS) + 1, words + 1), dtype=np.float32)
    for distance in range(1, WINDOW + 1):
        both = tokens[:-distance], tokens[distance:]
        keys = (commoner := np.minimum(*both)).astype(np.uint32) << 16 | np.maximum(*both)
        near = (text[:-distance] == text[distance:]) & (commoner <= CONTEXTS)
        keys, counts = np.unique(keys[near], return_counts=True)
        starts = (keys >> 16).searchsorted(np.arange(pairs.shape[0] + 1, dtype=np.uint32)).astype(np.int32)
        pairs += csr_array(
            (counts.astype(np.float32) / distance, (keys & 0xFFFF).astype(np.int32), starts), pairs.shape
        )
    save_npz(content := io.BytesIO(), pairs, compressed=False)
    storage.write_bytes(url, content.getvalue())


def fit_vectors(staged: Sequence[str], words: int, data: DataSettings) -> np.ndarray:
    """float32 [1 + words, d], of unit length, from the files of `stage_pairs`.

    They are the left singular vectors of log(1 + exp(PMI)), a smooth form of the positive pointwise mutual
    information of words and contexts, found by Halko, Martinsson and Tropp's randomised method.
    """
    random = np.random.default_rng(data.seed)
    vectors = 1e-6 * random.standard_normal(
        (1 + words, data.dimensions), np.float32
    )  # for words with no pair
    if staged and (matrix := _information(_summed(staged))).nnz:
        basis = random.standard_normal((matrix.shape[1], data.dimensions + SPARE), np.float32)
        for _ in range(ROUNDS):
            basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
        projected = (matrix @ basis).astype(np.float64)
        squares, axes = (
            each[..., ::-1][..., : data.dimensions] for each in np.linalg.eigh(projected.T @ projected)
        )
        # The floor keeps rounding errors small, where a tiny corpus has fewer dimensions than are asked for.
        found = projected @ (axes * np.maximum(squares / squares[0], 1e-6) ** ((SPECTRUM - 1) / 2))
        vectors[:, : found.shape[1]] += _unit(found)
    vectors[UNKNOWN] = 0
    return _unit(vectors)


def _summed(staged: Sequence[str]) -> "csr_array":
    from scipy.sparse import load_npz

    if half := len(staged) // 2:
        return _summed(staged[:half]) + _summed(staged[half:])
    return load_npz(io.BytesIO(storage.read_bytes(staged[0])))


def _information(pairs: "csr_array") -> "csr_array":
    """[words, contexts]"""
    among = pairs[:, : pairs.shape[0]]
    among.resize(pairs.shape[::-1])
    matrix = among + pairs.T
    rows, columns = matrix.sum(axis=1), matrix.sum(axis=0) / max(1, matrix.sum())
    expected = np.repeat(rows, np.diff(matrix.indptr)) * columns[matrix.indices]
    matrix.data = np.log1p(matrix.data / expected) * expected**WEIGHING
    return matrix


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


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
    vectors[list(found)] = _unit(table)
    say(f"Vectors: {len(found):,} of the {len(numbers):,} words have one, of {table.shape[1]} numbers")
    return vectors


def vector_lines(files: Sequence[SourceFile]) -> Iterator[tuple[str, str, list[bytes]]]:
    """Each line's place, word and numbers. The first vector is checked, and sets the length of all."""
    width = 0
    for file in files:
        with unpacked(file.url) as (stream, _):
            for number, line in enumerate(stream, 1):
                parts, where = line.removeprefix(codecs.BOM_UTF8).split(), f"{file.url}, line {number},"
                if not parts or (number == 1 and len(parts) == 2 and b"".join(parts).isdigit()):
                    continue  # word2vec's header has the two sizes
                width = width or len(_vector(where, parts[1:]))
                if len(parts) <= width:
                    raise UserError(f"{where} has fewer than the first vector's {width} numbers")
                yield where, b" ".join(parts[:-width]).decode(errors="replace"), parts[-width:]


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
