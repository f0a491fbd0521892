"""A file that one task unpacks and many parse is read as if one had done it all."""

import gzip
import json

import pytest

from tests.corpus.samples import reviews
from transnets.config import DataSettings
from transnets.corpus import staging
from transnets.corpus.build import build_corpus, in_process
from transnets.errors import UserError
from transnets.reading import lines, stretches

ROWS = reviews(300)
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def packed(texts, end="\n"):
    return gzip.compress(end.join(texts).encode(errors="surrogateescape"))


def changed(name, value):
    return [json.dumps(row | {name: value(number, row)}) for number, row in enumerate(ROWS)]


def dated(shown):
    """Only one row shows that the day is first."""
    return changed("time", lambda n, _: "28/02/2016" if n == shown else f"0{1 + n % 9}/01/2016")


BROKEN = [*LINES[:3], "{", *LINES[3:250], '{"user_id": broken}', "\udcff", *LINES[250:]]
CASES = {  # the file, settings, and whether it is cut
    "plain": (packed(LINES), {}, True),
    "not compressed": ("\n".join(LINES).encode(), {}, True),
    "from Windows": (packed(["\ufeff" + LINES[0], *LINES[1:], ""], "\r\n"), {}, True),
    "skipped lines": (packed(BROKEN), {"skip_bad_lines": True}, True),
    "a broken line": (packed(BROKEN[4:]), {}, True),
    "line ends of all kinds": (packed([*LINES[:99], "\r\r", *LINES[99:], "}"], "\r\n"), {}, True),
    "not text": (packed([*LINES, "\udcff"]), {}, True),
    "a late column": (
        packed([*(line.replace('"time"', '"other"') for line in LINES[:100]), *dated(100)[100:]]),
        {},
        True,
    ),
    "later ids like floats": (packed(changed("item_id", lambda n, _: f"{n}.0" if n else "x")), {}, True),
    "an early date decides": (packed(dated(0)), {}, True),
    "a late date decides": (packed(dated(40)), {}, False),
    "cut short": (packed(LINES)[:-900], {}, False),
    "objects of several lines": (packed(json.dumps(row, indent=1) for row in ROWS), {}, False),
    "no row at the start": (packed(["{" + "x" * 999, *LINES]), {"skip_bad_lines": True}, False),
    "filler": (packed([*LINES[:99], "\n" * 999, *LINES[99:]]), {}, False),
    "CSV": (packed(["user_id,item_id,text", *(f'u{n},i,"a\nb"' for n in range(999))]), {}, False),
}


@pytest.mark.parametrize(("content", "settings", "is_cut"), CASES.values(), ids=CASES)
def test_the_corpus_or_the_error_is_the_same(tmp_path, monkeypatch, content, settings, is_cut):
    (source := tmp_path / "reviews.gz").write_bytes(content)
    monkeypatch.setattr(lines, "BLOCK", 500)
    monkeypatch.setattr(lines, "MOST_FILLER", 10)
    monkeypatch.setattr(stretches, "BLOCK", 1001)
    monkeypatch.setattr(stretches, "STRETCH_BLOCKS", 3)
    readers = []

    def flat_map(function, items):
        readers.extend(item for item in items if isinstance(item, staging.Task))
        return in_process(function, items)

    def outcome(name):
        data = DataSettings(source=str(source), dimensions=8, **settings)
        try:
            return build_corpus(data, str(tmp_path / name), flat_map).manifest
        except UserError as error:
            return str(error)

    whole = outcome("whole")
    monkeypatch.setattr(staging, "GROUP_BYTES", 1)
    assert outcome("cut") == whole
    assert (len(readers) > 2) == is_cut
