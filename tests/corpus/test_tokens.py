import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transnets.corpus.hashing import hash_strings
from transnets.corpus.reviews import UNKNOWN
from transnets.corpus.tokens import UNKNOWN_WORD, encode, tokenise


def words_of(texts):
    result = tokenise(pa.array(texts, pa.string()))
    words = [result.words[token].as_py() for token in result.tokens]
    return [words[start:end] for start, end in zip(result.offsets, result.offsets[1:], strict=False)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I can't, WON'T; it's theirs.", "i ca n't , wo n't ; it 's theirs ."),
        ("They'd've cannot gonna wannabe", "they 'd 've can not gon na wannabe"),
        ("shouldn't've been the dogs' bowls", "should n't 've been the dogs ' bowls"),
        ('He said "go" ("now").', "he said `` go '' ( `` now '' ) ."),
        ("“Fine” — isn’t it…", "`` fine '' -- is n't it ..."),
        ("$1,299.99 at 10:30, 20% off 1/2", "$ 1,299.99 at 10:30 , 20 % off 1/2"),
        ("a 3.5-inch well-made and/or 3.5mm", "a 3.5-inch well-made and/or 3.5 mm"),
        ("Mr. O'Brien of the U.S., e.g. AT&T etc.", "mr. o'brien of the u.s. , e.g. at&t etc."),
        ("wow!!! really?! so.....yes--no :)", "wow !!! really ?! so ... yes -- no :)"),
        ("see http://a.example/b?c=1. me@a.example", "see http://a.example/b?c=1 . me@a.example"),
        ('one.<br />two<BR>three <a href="x y">four</a>', "one . two three four"),
        ("&#34;hi&#34; &amp; don&#39;t &amp;quot;x", "`` hi '' & do n't `` x"),
        ("3 <5 and a <b but c> d", "3 < 5 and a < b but c > d"),
        ("Café ОТЛИЧНО, ممتاز अच्छा", "café отлично , ممتاز अच्छा"),
        ("很好用。ok👍", "很 好 用 。 ok 👍"),
        ("no\u00a0break zero\u200bwidth nul\x00byte", "no break zerowidth nul byte"),
    ],
)
def test_penn_treebank_rules(text, expected):
    assert words_of([text]) == [expected.split()]


def test_texts_without_words_keep_their_places():
    assert words_of(["", None, " <br /> ", "a", "\n"]) == [[], [], [], ["a"], []]
    assert words_of([]) == []


def test_new_texts_take_a_vocabularys_tokens():
    vocabulary = pa.array([UNKNOWN_WORD, "good", "."])
    texts = encode(pa.chunked_array([["skipped", "Good zebra."], [UNKNOWN_WORD]])[1:], vocabulary)
    assert texts.tokens.dtype == np.uint16
    assert [texts[0].tolist(), texts[1].tolist()] == [[1, UNKNOWN, 2], [UNKNOWN] * 3]


@pytest.mark.parametrize("unit", ["a", "a.", "a+", "1,", "<a b=", "&", "é'", "好"])
def test_a_megabyte_with_no_space_is_tokenised_whole(unit):
    text = unit * (1_000_000 // len(unit.encode()))
    result = tokenise(pa.array([text]))
    lengths = np.array([len(word) for word in result.words.to_pylist()])
    assert lengths[result.tokens].sum() == len(text.replace(" ", ""))


@settings(max_examples=30)
@given(st.lists(st.text() | st.text("ab1 .,'\"&#;<>/-\n"), max_size=4))
def test_a_text_has_the_same_tokens_in_any_company(texts):
    together = words_of(texts)
    assert together == [words_of([text])[0] for text in texts]
    assert all(word.split() == [word] for words in together for word in words)


@settings(max_examples=60)
@given(st.text("aZn1ét .,:'!?/$()@"))
def test_no_letter_or_digit_is_lost(text):
    assert [c for c in "".join(words_of([text])[0]) if c.isalnum()] == [
        c for c in text.lower() if c.isalnum()
    ]


def test_the_hash_is_fixed_for_good():
    """Another value here would move reviews between the splits of every user's data."""
    assert hash_strings(pa.array(["", "007", "é"]), 1).tolist() == [
        3443935946103233591,
        8813942855726001798,
        9924939761404313317,
    ]


@given(st.lists(st.text(), min_size=1))
def test_a_hash_does_not_depend_on_the_arrays_layout(strings):
    alone = [hash_strings(pa.array([string]))[0] for string in strings]
    assert hash_strings(pa.array(["before", *strings], pa.large_string())[1:]).tolist() == alone
