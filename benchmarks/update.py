"""Nightly updates beside training anew.

python -m benchmarks.update SOURCE FOLDER [--catalogue FILE] [--nights 10]

The newest rows arrive a hundredth at a time, and each night's run updates the one before. The last is set
beside a run on everything, on the test rows of both. Runs that FOLDER already holds are not made again.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import transnets
from transnets.corpus.reviews import Split
from transnets.evaluation.metrics import paired
from transnets.evaluation.ranking import Ranked
from transnets.ranking.timeline import Timeline
from transnets.reading.reviews import read_reviews
from transnets.reading.settings import SourceSettings
from transnets.reading.sources import list_files

PAIR = ["user_id", "item_id"]


def cut(source: str, folder: Path, nights: int) -> list[Path]:
    """The oldest rows, and then each night's."""
    paths = [folder / f"rows/{night:02}.parquet" for night in range(nights + 1)]
    if not paths[-1].exists():
        batches = (batch for file in list_files(source) for batch in read_reviews(file, SourceSettings()))
        rows = pa.concat_tables(batch.table for batch in batches).to_pandas().sample(frac=1, random_state=0)
        rows = rows.sort_values("time", kind="stable").assign(
            time=lambda rows: pd.to_datetime(rows["time"], unit="s")
        )
        ends = len(rows) - len(rows) // 100 * np.arange(nights, -1, -1)
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, start, end in zip(paths, [0, *ends], ends, strict=False):
            rows[start:end].to_parquet(path, index=False)
    return paths


def judged(run: str) -> pd.DataFrame:
    """Each test row's squared error and NDCG@10."""
    model = transnets.load(run, view="train")
    reviews = model.predictor.known.reviews
    rows = (timeline := Timeline(reviews)).held_out(Split.TEST)
    ids = model.users.names.take(reviews.user[rows]), model.items.ids.names.take(reviews.item[rows])
    table = pa.table(ids, PAIR).to_pandas()
    table["MSE"] = (model.predict(table)["prediction"] - reviews.rating[rows]) ** 2
    return table.assign(NDCG=Ranked.of(model.predictor.ranker, timeline, Split.TEST).gains("ndcg", 10))


def seconds(report: dict) -> float:
    """Without the start of Ray and of its workers, which takes as long for any job."""
    return sum(taken for stage, taken in report["seconds"].items() if not stage.startswith("starting"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--catalogue")
    parser.add_argument("--nights", type=int, default=10)
    flags = parser.parse_args()
    first, *nights = cut(flags.source, flags.folder, flags.nights)
    settings = {"data.catalogue": flags.catalogue}
    run = transnets.train(first, flags.folder / "00", settings)
    for path in nights:
        run = transnets.update(run, path, flags.folder / path.stem)
        print(f"night {path.stem}: {seconds(run.report):.0f} s, {run.report['seconds']}", flush=True)
    anew = transnets.train(flags.source, flags.folder / "anew", settings)
    print(f"training anew: {seconds(anew.report):.0f} s, {anew.report['seconds']}")
    both = judged(run.folder).merge(judged(anew.folder), on=PAIR, suffixes=("", " anew"))
    for measure in ("MSE", "NDCG"):
        ours, theirs = (both.dropna()[name].to_numpy(float) for name in (measure, f"{measure} anew"))
        low, high = paired(ours, theirs)["interval"]
        print(f"{measure}: updated {ours.mean():.5f}, anew {theirs.mean():.5f}, [{low:+.5f}, {high:+.5f}]")


if __name__ == "__main__":
    main()
