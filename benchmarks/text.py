"""What the text is worth to the default recipe, over several splits, with controls.

python -m benchmarks.text SOURCE FOLDER [--splits 1 2 3]
    [--parts gain outside time explanations items users]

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
import pyarrow as pa
import torch

import transnets
from transnets.config import DataSettings, Settings, override, resolve, show
from transnets.corpus.build import build_corpus
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.evaluation.assess import baselines, control
from transnets.evaluation.metrics import paired
from transnets.evaluation.quality import evaluate
from transnets.predictor.predictor import Predictor
from transnets.reading.reviews import read_reviews
from transnets.reading.sources import list_files
from transnets.runs.folder import RunFolder
from transnets.training import stages
from transnets.training.checkpoints import Checkpoints

PAIR = ["user_id", "item_id"]
JUDGED = 4000  # test reviews in each split, for explanations
FOLDS = 5  # of the hidden reviews: each in turn is predicted, given the others
type Measured = tuple[pd.DataFrame, dict[str, Any]]  # squared errors by pair, and other figures


def pairs_of(corpus: Corpus, rows: np.ndarray) -> pd.DataFrame:
    columns = (
        corpus.names("users").take(corpus.reviews.user[rows]),
        corpus.names("items").take(corpus.reviews.item[rows]),
    )
    return pd.DataFrame({name: column.to_pandas() for name, column in zip(PAIR, columns, strict=True)})


def kept_reviews(data: DataSettings, scratch: Path) -> pd.DataFrame:
    corpus = build_corpus(replace(data, vector_tokens=1), str(scratch / "all"))
    rows = np.arange(corpus.reviews.complete)
    return pairs_of(corpus, rows).assign(
        rating=corpus.reviews.rating[rows], text=corpus.texts(rows).to_pandas()
    )


def shuffled(reviews: pd.DataFrame, seed: int) -> pd.DataFrame:
    return reviews.assign(text=reviews["text"].sample(frac=1, random_state=seed).to_numpy())


def prepare(reviews: pd.DataFrame, data: DataSettings, folder: Path) -> Corpus:
    """With a vocabulary and word vectors of its own."""
    folder.mkdir()
    reviews.to_parquet(source := folder / "reviews.parquet")
    return build_corpus(replace(data, source=str(source)), str(folder / "corpus"))


def learn(corpus: Corpus, name: str, seed: int, folder: Path, recipe: str = "default") -> RunFolder:
    run = RunFolder(str(folder / name))
    stages.start(
        run,
        resolve(override(Settings(seed=seed), {"model.name": name, "recipe": recipe, "ranker.name": "none"})),
        corpus,
    )
    stages.learn(run, corpus, torch.device("cpu"))
    return run


def fit(corpus: Corpus, name: str, seed: int, folder: Path, recipe: str = "default") -> str:
    stages.finish(run := learn(corpus, name, seed, folder, recipe), corpus)
    return run.url


def errors(model: Any, reviews: pd.DataFrame) -> pd.Series:
    return (model.predict(reviews)["prediction"].astype(float) - reviews["rating"]) ** 2


def trained(corpus: Corpus, seed: int, scratch: Path) -> tuple[dict[str, Predictor], dict[str, Any]]:
    """The default recipe's predictor, and the same weighed anew without its network. Neither is saved."""
    checkpoints = Checkpoints((run := learn(corpus, "transnet", seed, scratch)).url)
    state = checkpoints.latest()
    assert state
    terms = Predictor.load_terms(f"{run.url}/terms", corpus)
    alone = replace(whole := terms.trained(checkpoints.load(state.best_step, "weights")))
    alone.calibrate(np.zeros(len(whole.validation_rows)))
    weights = {name: round(weight.weight, 2) for name, weight in whole.weights.items()}
    return {"default": whole, "no network": alone}, {"steps": state.step, "weights": weights}


def gain(data: DataSettings, scratch: Path) -> Measured:
    """Each test review's squared error under each variant."""
    corpus = build_corpus(data, str(scratch / "corpus"))
    variants, figures = trained(corpus, data.seed, scratch)
    whole, reviews = variants["default"], corpus.reviews
    variants["texts shuffled"] = control(whole)
    ratings, others = baselines(whole, Split.TEST)
    predictions = {"biases": others["biases"]} | {k: v.predict_split(Split.TEST) for k, v in variants.items()}
    rows = reviews.rated(reviews.rows(Split.TEST))
    reading = np.mean((whole.reader("estimate").estimate(reviews.texts.take(rows)) - ratings) ** 2)
    table = pairs_of(corpus, rows).assign(**{k: (v - ratings) ** 2 for k, v in predictions.items()})
    return table, figures | {"reading": float(reading)}


def outside(data: DataSettings, scratch: Path) -> Measured:
    """As `gain`, but the split is made here, and the predictor sees nothing of a test row but its ids."""
    reviews = pa.concat_tables(
        batch.table for file in list_files(str(data.source)) for batch in read_reviews(file, data)
    ).to_pandas()
    reviews = reviews.dropna(subset="rating").drop_duplicates(PAIR)[[*PAIR, "rating", "text", "time"]]
    place = np.random.default_rng(data.seed).random(len(reviews))
    reviews[(place >= 0.8) & (place < 0.9)].to_parquet(validation := scratch / "validation.parquet")
    corpus = prepare(reviews[place < 0.8], replace(data, validation=str(validation)), scratch / "seen")
    variants, figures = trained(corpus, data.seed, scratch)
    test = reviews[place >= 0.9]
    users, items = (
        pd.Index(corpus.names(table).to_pandas()).get_indexer(test[name]).astype(np.int32)
        for table, name in zip(("users", "items"), PAIR, strict=True)
    )
    predictions = {"biases": variants["default"].biases.predict(users, items).clip(*corpus.scale)}
    predictions |= {name: each.predict(users, items) for name, each in variants.items()}
    return test[PAIR].assign(
        **{k: (v - test["rating"].to_numpy()) ** 2 for k, v in predictions.items()}
    ), figures


def explanations(data: DataSettings, scratch: Path) -> Measured:
    reviews, figures = kept_reviews(data, scratch), {}
    for name, each in {"real": reviews, "shuffled": shuffled(reviews, data.seed)}.items():
        run = fit(prepare(each, data, scratch / name), "transnet", data.seed, scratch / name)
        figures[name] = evaluate(run, JUDGED)["explanations"]["measures"]
    return pd.DataFrame(), figures


def hidden(side: str) -> Callable[[DataSettings, Path], Measured]:
    def measure(data: DataSettings, scratch: Path) -> Measured:
        """Train without a quarter of the users or items, then hand over their reviews."""
        reviews, seed = kept_reviews(data, scratch), data.seed
        dice, owners = np.random.default_rng(seed), reviews[side].drop_duplicates()
        away = reviews[side].isin(owners[dice.random(len(owners)) < 0.25])
        corpus = prepare(reviews[~away], data, scratch / "seen")
        model, plain = (
            transnets.load(fit(corpus, name, seed, scratch), "train") for name in ("transnet", "bias")
        )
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
            tables.append(test[PAIR].assign(**{name: errors(each, test) for name, each in models.items()}))
        return pd.concat(tables), {}

    return measure


PARTS: dict[str, Callable[[DataSettings, Path], Measured]] = {
    "gain": gain,
    "outside": outside,
    "time": lambda data, scratch: gain(replace(data, split="time"), scratch),
    "explanations": explanations,
    "items": hidden("item_id"),
    "users": hidden("user_id"),
}


def show_gain(tables: list[pd.DataFrame], figures: list[dict[str, Any]]) -> None:
    """A review that is tested in several splits counts once in the interval."""
    means = pd.DataFrame([table.drop(columns=PAIR).mean() for table in tables])
    rows, base = pd.concat(tables).groupby(PAIR).mean(), means["biases"].mean()
    print(f"biases: test MSE {base:.4f}")
    for each in figures:
        print(show(each))
    pairs = [(name, "biases") for name in means.columns[1:]] + [
        ("default", name) for name in means.columns[2:]
    ]
    for name, other in pairs:
        test = paired(rows[name].to_numpy(), rows[other].to_numpy())
        low, high = np.array(test["interval"]) / base
        changes = (means[name] - means[other]) / means["biases"]
        interval = f"[{low:+.2%}, {high:+.2%}] p {test['p_value']:.1g}"
        splits = " ".join(f"{change:+.2%}" for change in changes)
        print(f"{name + ' minus ' + other:32}{changes.mean():+.2%} {interval}  {splits}")


def show_explanations(figures: list[dict[str, Any]]) -> None:
    for texts in ("real", "shuffled"):
        splits = [each[texts] for each in figures]
        for measure, methods in splits[0].items():
            cells = []
            for method in methods:
                cells.append(f"{method} {np.mean([each[measure][method]['mean'] for each in splits]):.4f}")
                if method != "model":
                    ends = np.array([each[measure][method]["interval"] for each in splits])
                    cells[-1] += f" (model above in {sum(ends[:, 0] > 0)}, below in {sum(ends[:, 1] < 0)})"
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
    for name in ("words", "words shuffled"):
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
    parser.add_argument("--splits", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["gain"])
    parser.add_argument("--vector_tokens", type=int, default=DataSettings.vector_tokens)
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    for part in flags.parts:
        files = [
            (flags.folder / f"{part}-{seed}.parquet", flags.folder / f"{part}-{seed}.json")
            for seed in flags.splits
        ]
        for seed, (table_file, figures_file) in zip(flags.splits, files, strict=True):
            if not figures_file.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    table, figures = PARTS[part](
                        DataSettings(source=flags.source, seed=seed, vector_tokens=flags.vector_tokens),
                        Path(scratch),
                    )
                table.to_parquet(table_file)
                figures_file.write_text(json.dumps(figures))
        tables = [pd.read_parquet(table_file) for table_file, _ in files]
        print(f"\n{part}, over {len(tables)} splits", flush=True)
        found = [json.loads(figures_file.read_text()) for _, figures_file in files]
        if part in ("gain", "outside", "time"):
            show_gain(tables, found)
        elif part == "explanations":
            show_explanations(found)
        else:
            show_recovery(tables)


if __name__ == "__main__":
    main()
