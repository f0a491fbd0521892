import gzip
import io
import os

import pyarrow.json
import pyarrow.parquet
import pytest

from transnets import storage
from transnets.errors import UserError
from transnets.reading.records import is_parquet
from transnets.reading.sources import list_files

REVIEW = b'{"user_id":"u","business_id":"i","stars":4,"text":"ok"}\n'


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    root = str(tmp_path) if request.param == "local" else request.getfixturevalue("bucket")
    for name in ("b[1].json", "a.json", "deep/c.json", "_SUCCESS", ".hidden/d.json", "README.md"):
        storage.write_bytes(f"{root}/_reviews/{name}", REVIEW)
    storage.write_bytes(f"{root}/_reviews/e.json.gz", gzip.compress(REVIEW))
    return f"{root}/_reviews"


def test_a_file_a_folder_or_a_glob(folder, read):
    def names(source):
        return [file.url.removeprefix(f"{folder}/") for file in list_files(folder + source)]

    assert names("") == names("/") == names("/*") == ["a.json", "b[1].json", "deep/c.json", "e.json.gz"]
    assert names("/*.json") == ["a.json", "b[1].json"]
    assert names("/**/*.json") == ["a.json", "b[1].json", "deep/c.json"]
    assert names("/b[1].json") == ["b[1].json"]
    assert read(folder).rows == 4
    for missing in ("/nothing.json", "/*.csv", "/a.json/x"):
        with pytest.raises(UserError) as error:
            list_files(folder + missing)
        assert folder + missing in str(error.value)

    [before] = list_files(f"{folder}/a.json")
    storage.write_bytes(before.url, REVIEW.replace(b"ok", b"no"))
    [after] = list_files(before.url)
    assert (after.size, after.stamp != before.stamp) == (len(REVIEW), True)


def test_parquet_beside_json(folder, read):
    with storage.writing(f"{folder}/f.parquet") as file:
        pyarrow.parquet.write_table(pyarrow.json.read_json(io.BytesIO(REVIEW)), file)
    assert read(folder)["text"] == ["ok"] * 5
    assert [file.url for file in list_files(folder) if is_parquet(file)] == [f"{folder}/f.parquet"]


def test_links_are_followed_and_pipes_refused(tmp_path, write):
    (tmp_path / "link.json").symlink_to(write("a.json", REVIEW))
    assert [file.size for file in list_files(str(tmp_path))] == [len(REVIEW)]
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="pipe is not a regular file"):
        list_files(str(tmp_path / "pipe"))


def test_layouts_may_mix_and_then_fix_no_scale(tmp_path, read):
    (tmp_path / "a.json").write_bytes(REVIEW)
    (tmp_path / "b.csv").write_text("user_id,item_id,rating,text\nu,i,9,x\n")
    (tmp_path / "c.csv").touch()
    result = read(tmp_path)
    assert (result["rating"], result.scale) == ([4, 9], None)


@pytest.mark.parametrize("source", ["*.json", "**/*.json", "?.json", "."])
def test_brackets_in_a_folder_that_exists_are_no_pattern(source, tmp_path, monkeypatch):
    for folder in ("exp[1]", "exp1"):
        storage.write_bytes(f"{tmp_path}/{folder}/a.json", REVIEW)
    monkeypatch.chdir(tmp_path / "exp[1]")
    for spelled in (source, storage.absolute(source)):
        assert [file.url for file in list_files(spelled)] == [f"{tmp_path}/exp[1]/a.json"]
    assert [file.url for file in list_files(f"{tmp_path}/exp[12]/a.json")] == [f"{tmp_path}/exp1/a.json"]


@pytest.mark.parametrize("name", ["run.json", "tune.json", "compare.json", "manifest.json"])
def test_only_our_own_records_hide_their_folder(name, tmp_path):
    contents = {
        f"crawl/{name}": b'{"format": "jsonl", "settings": {"pages": 3}}',
        f"named/{name}": REVIEW,
        f"ours/{name}": b'{"format": 1, "corpus": null, "settings": {}}',
        "unfinished/.preparing/unfinished": b"",
        "like/arrays/user.npy": b"",
    } | {f"{folder}/a.jsonl": REVIEW for folder in ("crawl", "ours", "unfinished", "like", "output")}
    for path, content in contents.items():
        storage.write_bytes(f"{tmp_path}/{path}", content)

    def names(source):
        files = list_files(f"{tmp_path}/{source}", f"{tmp_path}/output")
        return [file.url.removeprefix(f"{tmp_path}/") for file in files]

    assert names("") == ["crawl/a.jsonl", "like/a.jsonl", "like/arrays/user.npy", f"named/{name}"]
    assert names("**/*.jsonl") == ["crawl/a.jsonl", "like/a.jsonl"]
    with pytest.raises(UserError, match=r"did you mean --data\.corpus"):
        names("ours")


def test_the_markers_of_folders_in_a_bucket_are_no_files(bucket):
    storage.write_bytes(f"{bucket}/spark/day=1/a.json", REVIEW)
    filesystem, name = storage.locate(bucket)
    for marker in ("spark/", "spark/day=1/", "spark/day=2/"):
        filesystem.call_s3("put_object", Bucket=name, Key=marker)
    for source in ("spark", "spark/", "spark/*", "spark/**"):
        assert [file.url for file in list_files(f"{bucket}/{source}")] == [f"{bucket}/spark/day=1/a.json"]
