"""Word vectors from a user's file."""

import gzip

import numpy as np
import pytest

from tests.toy import few_reviews, train_here, write_reviews
from transnets.config import DataSettings
from transnets.corpus.build import build_corpus
from transnets.errors import UserError

LINES = "Meal 9 9 9\nmeal 3 0 4 \nSuperb 0 2 0\nMEAL 1 1 1\n. . . 1 0 0\nunheard 1 2 3\n"


def built(folder, name, content):
    (file := folder / name).write_bytes(content)
    data = DataSettings(source=write_reviews(folder / "reviews.jsonl", few_reviews(300)), vectors=str(file))
    return build_corpus(data, str(folder / "corpus"))


@pytest.mark.parametrize(
    ("name", "content"),
    [("glove.txt", LINES.encode()), ("cc.vec.gz", gzip.compress(f"\ufeff6 3\r\n{LINES}".encode()))],
    ids=["glove", "fasttext"],
)
def test_the_files_vectors_are_scaled_to_unit_length_and_train(tmp_path, name, content):
    corpus = built(tmp_path, name, content)
    pairs = zip(corpus.vocabulary.to_pylist(), corpus.vectors, strict=True)
    found = {word: vector for word, vector in pairs if vector.any()}
    assert found.keys() == {"meal", "superb"}
    np.testing.assert_allclose([found["meal"], found["superb"]], [[0.6, 0, 0.8], [0, 1, 0]])
    assert train_here(tmp_path / "run", corpus, {"recipe": "paper", "train.max_steps": 1})["steps"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"2 3\nmeal \x00\x00\x80?\xff\xfe", "line 2, is not a word and up to 1,024 numbers"),
        (b"meal 1 2 3\nsuperb 1 2\n", "line 2, has fewer than"),
        (b"unheard 1 2\nmeal 1 nan\n", "line 2, is not"),
        (b"unheard 1 2\n", "none of the reviews' words"),
        (b"\n", "holds no vector"),
    ],
)
def test_a_file_that_is_not_word_vectors_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        built(tmp_path, "vectors.txt", content)
