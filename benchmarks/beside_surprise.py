"""Our `bias` and `mf` beside Surprise's, on one split.

It needs `pip install scikit-surprise`.

python -m benchmarks.beside_surprise CORPUS
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from surprise import SVD, BaselineOnly, Dataset, Reader

from benchmarks.text import fit
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.runs.folder import RunFolder
from transnets.training.stages import predict_test_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    corpus = Corpus(parser.parse_args().corpus)
    reviews = corpus.complete_reviews
    frame = pd.DataFrame({"user": reviews.user, "item": reviews.item, "rating": reviews.rating.astype(float)})
    train, validation, test = (frame.iloc[reviews.rows(split)] for split in Split)
    known = Dataset.load_from_df(train, Reader(rating_scale=corpus.scale)).build_full_trainset()

    def predict(model: Any, rows: pd.DataFrame) -> np.ndarray:
        return np.array([each.est for each in model.test(rows.itertuples(index=False))])

    def error(predictions: np.ndarray, rows: pd.DataFrame) -> float:
        return float(np.mean((predictions - rows["rating"].to_numpy()) ** 2))

    with tempfile.TemporaryDirectory() as folder:
        runs = {name: RunFolder(fit(corpus, name, 0, Path(folder), "paper")) for name in ("bias", "mf")}
        results = {name: predict_test_split(run, corpus) for name, run in runs.items()}
        user, item = runs["bias"].model()[1]["shrinkage"]
    options = {"method": "als", "n_epochs": 100, "reg_u": user, "reg_i": item}
    results["BaselineOnly"] = predict(BaselineOnly(options, verbose=False).fit(known), test)
    results["SVD"] = predict(SVD(50, random_state=0).fit(known), test)
    tried = (
        SVD(50, epochs, reg_all=penalty, init_std_dev=0.01, random_state=0).fit(known)
        for penalty in (0.005, 0.02, 0.05)
        for epochs in (20, 50, 120)
    )
    results["SVD, tuned"] = predict(
        min(tried, key=lambda model: error(predict(model, validation), validation)), test
    )
    for name, predictions in results.items():
        print(f"{name:14}{error(predictions, test):.5f}")
    gap = np.abs(results["bias"] - results["BaselineOnly"]).max()
    print(f"bias and BaselineOnly differ by at most {gap:.5f}")


if __name__ == "__main__":
    main()
