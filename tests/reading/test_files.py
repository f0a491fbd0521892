"""Files as people save them, and files that are broken."""

import bz2
import gzip
import io
import lzma
import tracemalloc
import zipfile
from functools import reduce

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from transnets.errors import UserError
from transnets.reading import lines, reviews
from transnets.reading.lines import LONGEST_RECORD
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import list_files

HEADER = "user_id,item_id,rating,text\n"
ROWS = '007,a,4.5,"Très bon, ""vraiment"""\nNA,b,2,"Two\nlines"\n'
CLEAN = HEADER + ROWS
LINE = '{"user_id":"u","item_id":"i","rating":4,"text":"ok"}\n'
SEMICOLONS = 'user_id;item_id;rating;text\n007;a;4,5;"Très bon, ""vraiment"""\nNA;b;2;"Two\nlines"\n'


def zipped(*contents, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.csv", content)
    return stream.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
}
HABITS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "header spelling": " User ID , Item-Id,RATING,Text \n" + ROWS,
    "title": "Reviews, March\n\n" + SEMICOLONS,
    "padded title": "Reviews,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + HEADER + ",,,\n\n" + ROWS + " \n,,,\n",
    "empty column": HEADER.replace("\n", ",\n") + ROWS.replace('"\n', '",\n'),
    "spaces": HEADER + ROWS.replace("a,4.5,", " a , 4.5 , "),
}


@pytest.fixture(scope="module")
def clean(write, read):
    result = read(write("a.csv", CLEAN))
    assert (result["text"], result["rating"]) == (['Très bon, "vraiment"', "Two\nlines"], [4.5, 2])
    return result


@pytest.mark.parametrize("habit", HABITS)
def test_a_spreadsheets_habits_change_nothing(habit, clean, write, read):
    assert read(write("a.csv", HABITS[habit])) == clean


@pytest.mark.parametrize("suffix", PACKERS)
def test_compression_and_a_cut_download(suffix, clean, write, read):
    packed = PACKERS[suffix](CLEAN.encode())
    assert read(write(f"a.csv.{suffix}", packed)) == clean
    with pytest.raises(UserError, match=f"a.csv.{suffix}"):
        read(write(f"a.csv.{suffix}", packed[:-9]), skip_bad_lines=True)


def test_a_zip_packed_with_zstandard_is_read_and_its_damage_is_named(clean, write, read):
    pytest.importorskip("compression.zstd")
    packed = zipped(CLEAN, method=zipfile.ZIP_ZSTANDARD)
    assert read(write("a.zip", packed)) == clean
    with pytest.raises(UserError, match=r"a\.zip"):
        read(write("a.zip", packed.replace(b"\x28\xb5\x2f\xfd", b"junk")))


def test_a_cut_download_names_its_line(write, read):
    stored = gzip.compress(LINE.encode() * 100, compresslevel=0)
    with pytest.raises(UserError, match=r"a.json.gz is cut short or damaged at line 99"):
        read(write("a.json.gz", stored[: -len(LINE) - 20]))
    with pytest.raises(UserError, match="cut short or not valid JSON at record 3"):
        read(write("a.json", f"[{LINE},{LINE}"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(encoding, clean, write, read):
    path = write("a.csv", CLEAN.encode(encoding))
    with pytest.raises(UserError, match=r"a.csv, line [12] is not utf-8 text.*--data.encoding"):
        read(path)
    assert read(path, encoding=encoding) == clean


def test_flags_settle_the_separator_and_the_quoting(write, read):
    path = write("a.txt", 'user_id~item_id~rating~text\nu~i~3~"So" good\n')
    with pytest.raises(UserError, match=r"--data.separator"):
        read(path)
    with pytest.raises(UserError, match=r"line 2 has a quote.*--data.quoted false"):
        read(path, separator="~")
    assert read(path, separator="~", quoted=False)["text"] == ['"So" good']


@pytest.mark.parametrize(
    ("name", "broken", "fault"),
    [
        ("a.json", LINE[:30].encode(), "is not valid JSON"),
        ("a.json", b"null", "is not a JSON object"),
        ("a.json", LINE.strip().replace('"ok"', '["ok"]').encode(), "has a list or an object as its 'text'"),
        ("a.json", b'{"x":' + b"[" * 10**5 + b"]" * 10**5 + b"}", "is nested too deeply"),
        ("a.json", LINE.strip().encode().replace(b"ok", b"\xff"), "is not utf-8"),
        ("a.csv", b"u,i,3", "has 3 cells, not 4"),
        ("a.csv", b"u,i,3,one, two", "has 5 cells, not 4"),
        ("a.csv", b'u,i,3,"one" two', "has a quote"),
        ("a.csv", b"u,i,3,\xff", "is not utf-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_line_is_named_or_by_choice_counted(name, broken, fault, write, read):
    start, end = (LINE * 2 + "\n\n", LINE) if name == "a.json" else (CLEAN, "u,i,3,x\n")
    path = write(name, start.encode() + broken + b"\n" + end.encode())
    with pytest.raises(UserError, match=f"{name}, line 5 {fault}"):
        read(path)
    result = read(path, skip_bad_lines=True)
    assert (result.rows, result.dropped) == (4, {"bad line": 1})


def test_every_line_that_an_open_quote_swallows_is_counted(write, read):
    result = read(write("a.csv", CLEAN + 'u,i,3,"open\n' + "u,i,3,x\n" * 3), skip_bad_lines=True)
    assert (result.rows, result.dropped) == (6, {"bad line": 4})


@pytest.mark.parametrize(
    ("name", "header", "row"), [("a.json", "", LINE), ("a.csv", HEADER, 'u,i,4,"o\nk"\n')]
)
def test_a_large_file_streams_and_its_lines_stay_numbered(name, header, row, write, read, monkeypatch):
    monkeypatch.setattr(reviews, "BATCH_BYTES", 1 << 19)
    content = header + row.replace("k", "k" * 1000) * 4000
    [file] = list_files(write(name, content))
    sizes = [batch.rows for batch in reviews.read_reviews(file, SourceSettings())]
    assert sum(sizes) == 4000
    assert max(sizes) < 1100
    with pytest.raises(UserError, match=f"line {len(content.splitlines()) + 1} "):
        read(write(name, content + "broken\n"))


@pytest.mark.parametrize("between", [0, 1, 50])
@pytest.mark.parametrize("separator", ",\t")
def test_two_stray_quotes_swallow_no_row(between, separator, write, read):
    rows = ['u,i,5,"Great', *["u,j,3,fine"] * between, 'u,k,4,size 12"']
    path = write("a.csv", (HEADER + "\n".join(rows)).replace(",", separator))
    with pytest.raises(UserError, match=f"line 2 opens a quote that closes only at line {between + 3}"):
        read(path)
    assert read(path, quoted=False).rows == between + 2
    assert read(path, quoted=True).rows == 1
    with pytest.raises(UserError, match="one is dropped as a bad line"):
        read(path, skip_bad_lines=True)


def test_a_review_with_lists_in_it_is_one_row(write, read):
    text = "Pros:\nlight, cheap, 2 years old, quiet\nred,green,blue,black\nSizes:\n1,2,3,4"
    assert read(write("a.csv", f'{HEADER}u,i,5,"{text}"\n'))["text"] == [text]


@pytest.mark.parametrize(
    ("suffix", "filler"), list(zip(PACKERS, ["\n", " ", ",,,\n", "{}\n", LINE], strict=True))
)
def test_packed_filler_is_refused(suffix, filler, write, read, monkeypatch):
    monkeypatch.setattr(lines, "STRETCH", 1 << 20)
    content = (CLEAN if "," in filler[0] else LINE) + filler * ((1 << 20) // len(filler) + 1)
    with pytest.raises(UserError, match="limit of 200 times its size"):
        read(write(f"a.{suffix}", PACKERS[suffix](content.encode())), skip_bad_lines=True)


@pytest.mark.parametrize(("start", "filler"), [("", "\n"), (LINE, "x\n"), (CLEAN, ",,,\n")])
def test_lines_that_hold_no_row_have_a_limit(start, filler, write, read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 200)
    monkeypatch.setattr(lines, "MOST_FILLER", 1000)
    assert read(write("a", start + filler * 900 + (start or LINE)), skip_bad_lines=True).table.num_rows
    with pytest.raises(UserError, match="limit of 1,000 empty or broken lines"):
        read(write("a", start + filler * 2000), skip_bad_lines=True)


def test_filler_in_parquet_is_refused(tmp_path, read):
    pq.write_table(pa.table(dict.fromkeys(HEADER.strip().split(","), pa.nulls(3_000_000))), tmp_path / "a.pq")
    with pytest.raises(UserError, match="limit of 10 to a byte"):
        read(tmp_path)


def test_a_review_of_megabytes_loads(write, read):
    assert read(write("a.csv", HEADER + "u,i,3," + "x" * 3_000_000))["text"] == ["x" * 3_000_000]


def test_an_endless_line_is_refused_in_little_memory(write, read):
    endless = gzip.compress(b"x" * (1 << 20)) * (7 * LONGEST_RECORD >> 21)
    path = write("a.json.gz", gzip.compress(LINE.encode()) + endless + gzip.compress(b"\n" + LINE.encode()))
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="line 2 is longer than the limit"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 4 * LONGEST_RECORD
    finally:
        tracemalloc.stop()
    result = read(path, skip_bad_lines=True)
    assert (result.rows, result.dropped) == (3, {"bad line": 1})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "no reviews"),
        ("a.csv", HEADER, "no reviews"),
        ("a.json", "[]", "no reviews"),
        ("a.json", f"[{LINE[:30]}", "cut short or not valid JSON at record 1"),
        ("a.json", f"[{LINE}, 5]", "record 2 is not a JSON object"),
        ("a.json.gz", "<html>Not found</html>", "a web page"),
        ("a.parquet", "PAR1", "not Parquet"),
        ("a.arrow", b"ARROW1\0\0\xff\xff\xff\xff\1\0\0\0x", "not Arrow"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "damaged"),
        ("a.7z", b"7z\xbc\xaf", "unpack it"),
        ("a.gz", reduce(lambda inner, _: gzip.compress(inner, mtime=0), range(7), b"x"), "times over"),
        ("a.csv", "version https://git-lfs.github.com/spec/v1\nsize 5\n", "git lfs pull"),
        ("a.txt", b"product/productId: B1\nreview/profileName: Ren\xe9e\n", "a field to a line"),
        ("a.csv", ROWS, "no header"),
        ("a.csv", HEADER + "u,i,superb,x\n", "no row of .* can be used.*rating 'superb'"),
        ("a.csv", HEADER + ",i,3,x\n", "no row of .* can be used.*empty id"),
        ("a.csv", CLEAN.encode("utf-16-le").replace(b"\xe8", b"e"), "--data.encoding"),
    ],
    ids=lambda value: ascii(value[:20])[:20],
)
def test_a_plainly_wrong_file_fails_the_quick_look(name, content, cause, write):
    with pytest.raises(UserError, match=cause) as error:
        reviews.check_source(list_files(write(name, content)), SourceSettings())
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("\x1b[2J\x9b.csv", HEADER + "broken\n"),
        ("a.csv", "user_id,item_id,rating,text,date\nu,i,3,x,\x1b[2J\x9b\n"),
    ],
)
def test_neither_a_files_name_nor_its_content_can_steer_the_terminal(name, content, write, read):
    with pytest.raises(UserError) as error:
        read(write(name, content))
    assert r"\x1b[2J\x9b" in str(error.value)
    assert str(error.value).isprintable()
