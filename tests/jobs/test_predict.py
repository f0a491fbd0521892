"""Scoring on Ray Data."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import transnets
from tests.toy import few_reviews, train_here, write_reviews
from transnets import storage
from transnets.cli import main


def test_parquet_in_a_bucket_is_scored_in_order_as_the_model_would(
    ray_cluster, bucket, corpus, tmp_path, monkeypatch, capsys, refusal
):
    monkeypatch.setattr("transnets.jobs.predict.TASK_PAIRS", 700)
    run, output = f"{bucket}/run", f"{bucket}/scores"
    train_here(run, corpus, {"train.max_steps": 2})
    known = pa.Table.from_pylist(few_reviews())
    pairs = pa.table({"user_id": known["user_id"][::-1], "item_id": known["item_id"]})
    last = pa.table({"user_id": ["007", ""], "item_id": ["cafe", "1e3"]})
    for name, table in {"a": pairs, "b": pairs[:0], "c": last}.items():
        with storage.writing(f"{bucket}/pairs/{name}.parquet") as file:
            pq.write_table(table, file, row_group_size=400)
    new = write_reviews(tmp_path / "new.jsonl", [{"user_id": "007", "item_id": "cafe", "text": "Superb."}])
    command = ["score", run, f"{bucket}/pairs", "--output", output, "--reviews", new]

    storage.write_bytes(f"{output}/part-000009.parquet", b"from an earlier job")
    assert "add --overwrite" in refusal(*command[:-2])
    assert "the pairs themselves" in refusal("score", run, output, "--output", output, "--overwrite")
    assert "did not write" in refusal("score", run, f"{bucket}/pairs", "--output", run)
    assert main([*command, "--overwrite"]) == 0
    assert "Wrote 2,002 predictions" in capsys.readouterr().out
    done, *parts = storage.names(output)
    assert (done, len(parts)) == ("_SUCCESS", 5)
    table = pa.concat_tables(pq.read_table(storage.reading(f"{output}/{part}")) for part in parts)
    expected = transnets.load(run).with_reviews(new).predict(pa.concat_tables([pairs, last]))
    assert table.drop("prediction") == expected.drop("prediction")
    np.testing.assert_allclose(table["prediction"], expected["prediction"], atol=1e-5)


@pytest.mark.usefixtures("ray_cluster")
def test_a_broken_file_is_named_and_the_output_is_not_marked_done(corpus, tmp_path, capsys):
    train_here(tmp_path / "run", corpus, {"model.name": "bias"})
    storage.write_bytes(f"{tmp_path}/pairs/a.csv", b"user_id,item_id\nu,i\n")
    storage.write_bytes(f"{tmp_path}/pairs/b.csv", b"user_id,item_id\nu,i\nu\n")
    assert main(["score", f"{tmp_path}/run", f"{tmp_path}/pairs", "--output", f"{tmp_path}/out"]) == 2
    assert "b.csv, line 3" in capsys.readouterr().err
    assert "_SUCCESS" not in storage.names(f"{tmp_path}/out")
