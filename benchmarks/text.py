"""What the text is worth to the default recipe, over several splits, with controls.

python -m benchmarks.text SOURCE FOLDER [--splits 1 2 3 4 5] [--parts gain items users]

FOLDER keeps each split's figures, so a second call only does what is missing. Other reviews, or changed
code, need a new one.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import transnets
from transnets.config import DataSettings, Settings, override, resolve
from transnets.corpus.build import build_corpus
from transnets.corpus.store import Corpus
from transnets.evaluation.metrics import paired
from transnets.evaluation.quality import evaluate
from transnets.predictor.stacking import Weight
from transnets.runs.folder import RunFolder
from transnets.training import stages

PAIR = ["user_id", "item_id"]
JUDGED = 4000  # test reviews in each split, for ranking and explanations
FOLDS = 5  # of the hidden reviews: each in turn is predicted, given the others


def kept_reviews(source: str, scratch: Path) -> pd.DataFrame:
    corpus = build_corpus(DataSettings(source=source, vector_tokens=1), str(scratch / "all"))
    reviews = corpus.reviews
    columns = corpus.names("users").take(reviews.user), corpus.names("items").take(reviews.item)
    frame = pd.DataFrame({name: column.to_pandas() for name, column in zip(PAIR, columns, strict=True)})
    return frame.assign(rating=reviews.rating, text=corpus.texts(np.arange(len(frame))).to_pandas())


def shuffled(reviews: pd.DataFrame, seed: int) -> pd.DataFrame:
    return reviews.assign(text=reviews["text"].sample(frac=1, random_state=seed).to_numpy())


def train(reviews: pd.DataFrame, seed: int, folder: Path) -> tuple[str, str]:
    """The runs of the default recipe and of the biases, with vocabulary and word vectors of their own."""
    folder.mkdir()
    reviews.to_parquet(source := folder / "reviews.parquet")
    corpus = build_corpus(DataSettings(source=str(source), seed=seed), str(folder / "corpus"))
    return fit(corpus, "transnet", seed, folder), fit(corpus, "bias", seed, folder)


def fit(corpus: Corpus, name: str, seed: int, folder: Path, recipe: str = "default") -> str:
    run = RunFolder(str(folder / name))
    stages.start(run, resolve(override(Settings(seed=seed), {"model.name": name, "recipe": recipe})), corpus)
    stages.learn(run, corpus, torch.device("cpu"))
    stages.finish(run, corpus)
    return run.url


def errors(model: Any, reviews: pd.DataFrame) -> pd.Series:
    return (model.predict(reviews)["prediction"].astype(float) - reviews["rating"]) ** 2


def gain(reviews: pd.DataFrame, seed: int, scratch: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Each test review's squared error under each variant, and the ranking's and explanations' figures."""
    run, biases = train(reviews, seed, scratch / "real")
    control, _ = train(shuffled(reviews, seed), seed, scratch / "shuffled")
    model, plain = transnets.load(run, "train"), transnets.load(biases, "train")
    test = model.test_reviews().to_pandas()
    table = test[PAIR].assign(biases=errors(plain, test), default=errors(model, test))
    table["texts shuffled"] = errors(transnets.load(control, "train"), test)
    whole = model.predictor
    for name, term in {"no word layer": "word_layer", "no convolutions": "network"}.items():
        model.predictor = replace(whole, weights=whole.weights | {term: Weight(0.0)})
        table[name] = errors(model, test)
    reading = float(np.mean((model.estimate(test) - test["rating"]) ** 2))
    return table, {"real": evaluate(run, JUDGED), "shuffled": evaluate(control, JUDGED), "reading": reading}


def hidden(side: str) -> Callable[[pd.DataFrame, int, Path], tuple[pd.DataFrame, dict[str, Any]]]:
    def measure(reviews: pd.DataFrame, seed: int, scratch: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Train without a quarter of the users or items, then hand over their reviews."""
        dice, owners = np.random.default_rng(seed), reviews[side].drop_duplicates()
        away = reviews[side].isin(owners[dice.random(len(owners)) < 0.25])
        model, plain = (transnets.load(run, "train") for run in train(reviews[~away], seed, scratch / "seen"))
        folds, tables = dice.integers(FOLDS, size=len(reviews)), []
        for fold in range(FOLDS):
            given, test = reviews[away & (folds != fold)], reviews[away & (folds == fold)]
            words = given.drop(columns="rating")
            models = {
                "biases": plain,
                "biases with ratings": plain.with_reviews(given),
                "default": model,
                "words": model.with_reviews(words),
                "words shuffled": model.with_reviews(shuffled(words, seed)),
            }
            table = test[PAIR].assign(**{name: errors(each, test) for name, each in models.items()})
            models["words"].predictor.weights = model.predictor.weights | {"network": Weight(0.0)}
            tables.append(table.assign(**{"no convolutions": errors(models["words"], test)}))
        return pd.concat(tables), {}

    return measure


PARTS = {"gain": gain, "items": hidden("item_id"), "users": hidden("user_id")}


def show_gain(tables: list[pd.DataFrame], figures: list[dict[str, Any]]) -> None:
    """A review that is tested in several splits counts once in the interval."""
    means = pd.DataFrame([table.drop(columns=PAIR).mean() for table in tables])
    rows, base = pd.concat(tables).groupby(PAIR).mean(), means["biases"].mean()
    reading = np.mean([each["reading"] for each in figures])
    print(f"biases: test MSE {base:.4f}; a review's rating from its own words: MSE {reading:.4f}")
    for name in means.columns[1:]:
        test = paired(rows[name].to_numpy(), rows["biases"].to_numpy())
        low, high = np.array(test["interval"]) / base
        splits = " ".join(f"{share:+.2%}" for share in means[name] / means["biases"] - 1)
        change = means[name].mean() / base - 1
        interval = f"[{low:+.2%}, {high:+.2%}] p {test['p_value']:.1g}"
        print(f"{name:16}{means[name].mean():.4f} {change:+.2%} {interval}  {splits}")
    for kind in ("ranking", "explanations"):
        for texts in ("real", "shuffled"):
            splits = [each[texts][kind]["measures"] for each in figures]
            for measure, methods in splits[0].items():
                cells = []
                for method in methods:
                    cells.append(
                        f"{method} {np.mean([each[measure][method]['mean'] for each in splits]):.4f}"
                    )
                    if method != "model":
                        ends = np.array([each[measure][method]["interval"] for each in splits])
                        cells[-1] += (
                            f" (model above in {sum(ends[:, 0] > 0)}, below in {sum(ends[:, 1] < 0)})"
                        )
                print(f"{texts:9}{measure:11}", ", ".join(cells))


def show_recovery(tables: list[pd.DataFrame]) -> None:
    """The share of the ratings' gain, with a 95% interval from resampling the reviews.

    The words' gain counts from the better of the two models that have not seen the hidden reviews.
    """
    rows = pd.concat(tables).groupby(PAIR).mean()
    ratings, before = (
        (rows["biases"] - rows["biases with ratings"]).to_numpy(),
        rows[["biases", "default"]].mean(),
    )
    print(f"MSE before: {before.round(4).to_dict()}; the ratings gain the biases {ratings.mean():.4f}")
    for name in ("words", "no convolutions", "words shuffled"):
        words, dice = (rows[before.idxmin()] - rows[name]).to_numpy(), np.random.default_rng(0)
        draws = (dice.integers(len(rows), size=len(rows)) for _ in range(1000))
        low, high = np.quantile([words[draw].sum() / ratings[draw].sum() for draw in draws], [0.025, 0.975])
        print(
            f"{name:16}{words.mean():+.4f}: {words.sum() / ratings.sum():.0%} of that [{low:.0%}, {high:.0%}]"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        reviews = kept_reviews(flags.source, Path(scratch))
    users, items = reviews[PAIR].nunique()
    print(f"{len(reviews):,} reviews, {users:,} users, {items:,} items")
    for part in flags.parts:
        files = [
            (flags.folder / f"{part}-{seed}.parquet", flags.folder / f"{part}-{seed}.json")
            for seed in flags.splits
        ]
        for seed, (table_file, figures_file) in zip(flags.splits, files, strict=True):
            if not figures_file.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    table, figures = PARTS[part](reviews, seed, Path(scratch))
                table.to_parquet(table_file)
                figures_file.write_text(json.dumps(figures))
        tables = [pd.read_parquet(table_file) for table_file, _ in files]
        print(f"\n{part}, over {len(tables)} splits", flush=True)
        if part == "gain":
            show_gain(tables, [json.loads(figures_file.read_text()) for _, figures_file in files])
        else:
            show_recovery(tables)


if __name__ == "__main__":
    main()
