"""Lower-cased Penn Treebank tokens, after the conventions of Stanford CoreNLP.

Text is cut at white space first, and the rules run once for each distinct chunk. A few per cent of the
chunks are distinct, which is what makes regular expressions fast enough for a billion tokens.
"""

import html
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transnets.corpus.reviews import UNKNOWN, Texts

UNKNOWN_WORD = "<UNKNOWN>"  # in capitals, so that no token can equal it

_TAG = (
    r"<(?i:/?(?:a|b|blockquote|br|div|em|font|h[1-6]|hr|i|img|input|li|ol|p|span|strong|u|ul)"
    r"(?:\s+[\w-]+=[^<>]*)?\s*/?)>"
)
_ENTITY = r"&(?:amp;)*(#?[0-9A-Za-z]{1,32});"

# For chunks that are not plain ASCII. After these, whatever is not ASCII and stands in a word is a letter.
_UNICODE_RULES = (
    (r"[\p{Cf}\x{FE00}-\x{FE0F}]", ""),
    (r"[\p{Z}\p{Cc}]", " "),
    ("[‘’‛´]", "'"),
    ("[“”„«»]", '"'),
    ("[‐‑]", "-"),
    ("[‒–—―]", "--"),
    ("…", "..."),
    # Symbols stand alone, and so does each character of a script that is written without spaces.
    (r"[^\x00-\x7f\pL\pN\pM]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]", r" \0 "),
)

_LETTER = r"[^\x00-\x60\x7b-\x7f]"
_ALNUM = r"[^\x00-\x2f\x3a-\x60\x7b-\x7f]"
_ABBREVIATIONS = (
    "apr|apt|aug|ave|blvd|co|corp|dec|dept|dr|etc|feb|ft|inc|jan|jr|jul|jun|ltd|mr|mrs|ms|mt|nov|oct|prof|rd|"
    "sep|sept|sq|sr|st|vs"
)
# At each place, the first of these that matches is the token.
_TOKENS = (
    r"""(?:https?://|www\.)[^ "`'<>()\[\]{}|]*[a-z0-9/]""",
    r"[a-z0-9][\w.]*@[a-z0-9]+(?:[.-][a-z0-9]+)+",
    r"n't\b|'(?:s|m|d|re|ve|ll|em|til|till|cause|\d0s)\b|'n'",
    r"[a-z](?:\.[a-z])+\b\.?",  # u.s.a., e.g.
    rf"(?:{_ABBREVIATIONS})\.\B",
    rf"[dlo]'{_LETTER}{{2,}}|ma'am\b|[a-z]{{1,2}}&[a-z]{{1,2}}\b",  # o'clock, at&t
    rf"\d*(?:[.,:]\d+)+(?:-{_ALNUM}+)*",  # 1,000.50, 10:30, 3.5-inch
    # As in CoreNLP, a stop with no space after it stays inside its word: amazon.com, but also good.the
    rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+(?:-{_ALNUM}+)*",
    rf"{_ALNUM}+(?:[-/_]{_ALNUM}+)*",
    r"[:;=]-?(?:[()\]]|[dp]\b)",
    r"\.\.\.|--|``|''|[?!]+|\*+|_+|#+",
    r"[^ ]",
)
_RULES = (
    (r"[\x00-\x1f\x7f]", " "),
    (r"\.{3,}", " ... "),
    (r"-{2,}", " -- "),
    (r'(^|[ (\[{])"([^ ])', r"\1 `` \2"),
    ('"', " '' "),
    (r"n't\b", r" \0"),
    ("|".join(_TOKENS), r"\0 "),
)
_FUSED = {"cannot": "can not", "gimme": "gim me", "gonna": "gon na", "gotta": "got ta", "wanna": "wan na"}


@dataclass(frozen=True)
class Tokenised:
    """Texts in words of their own: text i is `words[tokens[offsets[i]:offsets[i + 1]]]`."""

    words: pa.Array  # distinct
    tokens: np.ndarray  # int32
    offsets: np.ndarray  # int64

    def encode(self, vocabulary: pa.Array) -> Texts:
        """The same texts with each word's place in `vocabulary` as its token."""
        places = pc.index_in(self.words, vocabulary.cast(self.words.type)).fill_null(UNKNOWN)
        return Texts(places.to_numpy().astype(np.uint16)[self.tokens], self.offsets)


def encode(texts: pa.Array | pa.ChunkedArray, vocabulary: pa.Array) -> Texts:
    """New texts in the tokens of a corpus, given its `names("vocabulary")`. A null text is empty."""
    return tokenise(texts).encode(vocabulary)


def tokenise(texts: pa.Array | pa.ChunkedArray) -> Tokenised:
    texts = texts.cast(pa.large_string()).fill_null("")
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    chunks = pc.ascii_split_whitespace(pc.replace_substring_regex(texts, _TAG, " "))
    distinct = chunks.values.dictionary_encode()
    words, spellings = _split_chunks(distinct.dictionary)
    tokens = spellings.take(distinct.indices)  # a list of tokens for each chunk of each text
    offsets = tokens.offsets.to_numpy()[chunks.offsets.to_numpy()]
    return Tokenised(words, tokens.values.to_numpy(), offsets)


def _split_chunks(chunks: pa.Array) -> tuple[pa.Array, pa.LargeListArray]:
    """The distinct words in `chunks`, and for each chunk the list of its words' places."""
    marked = pc.match_substring_regex(chunks, _ENTITY)
    decoded = [re.sub(_ENTITY, _decode, chunk) for chunk in chunks.filter(marked).to_pylist()]
    chunks = pc.utf8_lower(pc.replace_with_mask(chunks, marked, pa.array(decoded, chunks.type)))
    chunks = _rewrite(chunks, pc.string_is_ascii(chunks), _UNICODE_RULES)
    chunks = _rewrite(chunks, pc.ascii_is_alpha(chunks), _RULES)
    unfused = pc.match_substring_regex(chunks, "|".join(_FUSED))
    rules = tuple((rf"(^| ){word}( |$)", rf"\1{parts}\2") for word, parts in _FUSED.items())
    pieces = pc.ascii_split_whitespace(_rewrite(chunks, pc.invert(unfused), rules))

    real = pc.not_equal(pieces.values, "")
    before = np.concatenate([[0], np.cumsum(real.to_numpy(zero_copy_only=False), dtype=np.int64)])
    words = pieces.values.filter(real).dictionary_encode()
    return words.dictionary, pa.LargeListArray.from_arrays(before[pieces.offsets.to_numpy()], words.indices)


def _decode(entity: re.Match[str]) -> str:
    return html.unescape(f"&{entity[1]};")


def _rewrite(chunks: pa.Array, exempt: pa.Array, rules: tuple[tuple[str, str], ...]) -> pa.Array:
    mask = pc.invert(exempt)
    chosen = chunks.filter(mask)
    if not len(chosen):
        return chunks
    for pattern, replacement in rules:
        chosen = pc.replace_substring_regex(chosen, pattern, replacement)
    return pc.replace_with_mask(chunks, mask, chosen)
