"""A run behind HTTP, and its exported vectors in FAISS.

python -m benchmarks.deploy RUN [--generate ITEMS]

The server has one core, and the load generator another. That is wrk, from Debian's package of that name.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pyarrow as pa

import transnets
from benchmarks.ranking import generated
from transnets.corpus.reviews import Split
from transnets.serving.export import export

USERS, FETCHED = 2000, 100
LOADS = {"one client": 1, "8 clients": 8, "64 clients": 64, "too many clients": 2560}
SCRIPT = """
local bodies, next = {%s}, 0
request = function()
  next = next %% #bodies + 1
  return wrk.format("POST", "/recommend", {["Content-Type"] = "application/json"}, bodies[next])
end
"""


def generate(run: str, items: int, folder: Path) -> None:
    """A short run on generated rows, as a request's cost does not depend on how well the model has learnt."""
    reviews, entries = (data := generated(items)).reviews, data.catalogue
    titles = pd.Series([" ".join(f"w{token}" for token in entries[item]) for item in range(items)])
    titles.rename_axis("item_id").to_frame("title").reset_index().to_parquet(folder / "catalogue.parquet")
    rows = pd.DataFrame({"user_id": reviews.user, "item_id": reviews.item, "rating": reviews.rating})
    rows = rows.assign(date=pd.to_datetime(reviews.time + 10**9, unit="s"))
    rows["text"] = titles[reviews.item].to_numpy()
    rows[reviews.split == Split.TRAIN].to_parquet(folder / "train.parquet", index=False)
    rows[reviews.split == Split.VALIDATION].to_parquet(folder / "validation.parquet", index=False)
    settings = {f"data.{name}": str(folder / f"{name}.parquet") for name in ("catalogue", "validation")}
    transnets.train(
        folder / "train.parquet", run, settings | {"data.vector_tokens": 10**6, "train.max_steps": 300}
    )


def load_test(run: str, users: list[str], folder: Path, seconds: int) -> None:
    bodies = ", ".join(f"[==[{json.dumps({'user_id': user})}]==]" for user in users)
    (folder / "load.lua").write_text(SCRIPT % bodies)
    first, *_, last = map(str, sorted(os.sched_getaffinity(0)))
    command = ["taskset", "-c", first, sys.executable, "-m", "transnets", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            url = server.stderr.readline().split()[-1]
            for name, clients in LOADS.items():
                print(f"\n{name}", flush=True)
                options = f"-t1 -c{clients} -d{seconds} --latency --timeout 10 -s {folder}/load.lua {url}"
                subprocess.run(["taskset", "-c", last, "wrk", *options.split()], check=True)
            print("The server is", "alive" if server.poll() is None else "dead")
        finally:
            server.terminate()


def nearness(run: str, users: list[str], folder: Path) -> None:
    """The share of `recommend`'s top 10 that an exact search of the vectors finds, less what was had."""
    export(model := transnets.load(run), str(folder))
    items = pd.read_parquet(folder / "items.parquet")
    vectors = pd.read_parquet(folder / "users.parquet").set_index("user_id")["vector"][users]
    index = faiss.IndexFlatIP(len(vectors.iloc[0]))
    index.add(np.stack(items["vector"]))
    wanted = model.recommend(pd.Series(users)).groupby("user_id")["item_id"].agg(set)
    shares = []
    for user, vector in vectors.items():
        had = set(model.lists.had(pa.array([user]), None, every=True)[0].to_pylist())
        places = index.search(vector[None], FETCHED + len(had))[1][0]
        found = [item for item in items["item_id"].to_numpy()[places[places >= 0]] if item not in had]
        shares.append([len(wanted[user] & {*found[:count]}) / 10 for count in (10, FETCHED)])
    print(
        "Of the top 10, FAISS has {:.1%} in its first 10, and {:.1%} in its first 100".format(
            *np.mean(shares, 0)
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--seconds", type=int, default=10, help="For each load.")
    parser.add_argument("--generate", type=int, metavar="ITEMS", help="Only train RUN, on generated rows.")
    flags = parser.parse_args()
    if flags.generate:
        with tempfile.TemporaryDirectory() as folder:
            return generate(flags.run, flags.generate, Path(folder))
    names = transnets.load(flags.run).users.names
    users = names.take(np.random.default_rng(0).permutation(len(names))[:USERS]).to_pylist()
    with tempfile.TemporaryDirectory() as folder:
        load_test(flags.run, users, Path(folder), flags.seconds)
        nearness(flags.run, users, Path(folder, "vectors"))


if __name__ == "__main__":
    main()
