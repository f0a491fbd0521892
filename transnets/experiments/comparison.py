"""From several models' test predictions to the figures of `comparison.json`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from transnets.corpus.reviews import Reviews, Split
from transnets.corpus.store import Corpus
from transnets.evaluation.metrics import LEVEL, errors, paired
from transnets.experiments.lineup import LEAKY, RANKERS, CompareSettings
from transnets.paper import COLUMNS, DATA_SETS
from transnets.predictor.known import common_reviews

GROUPS = {
    "0": 0,
    "1": 1,
    "2-4": 2,
    "5-19": 5,
    "20-99": 20,
    "100+": 100,
}  # the fewest training reviews in each


@dataclass
class Scored:
    """One row's model with one seed. The leaky illustration has no run and no validation MSE."""

    seed: int
    predictions: np.ndarray  # for the test rows
    validation_mse: float | None = None
    run: str | None = None  # within the comparison's folder
    next_item: dict[str, Any] = field(default_factory=dict)  # as in its report
    ndcg: np.ndarray | tuple[()] = ()  # each user's, on the test rows
    departures: dict[str, Any] = field(default_factory=dict)  # from its recipe


def compared(
    corpus: Corpus, choice: CompareSettings, scored: dict[str, list[Scored]], failed: dict[str, str]
) -> dict[str, Any]:
    rankers = {name: scored[name] for name in choice.models if name in scored and scored[name][0].next_item}
    scored = {name: runs for name, runs in scored.items() if name not in RANKERS and len(runs[0].predictions)}
    reviews, manifest = common_reviews(corpus), corpus.manifest
    ratings = reviews.rating[reviews.rated(reviews.rows(Split.TEST))].astype(np.float64)
    published = DATA_SETS.get(manifest.settings.get("name", ""))
    theirs = dict(zip(COLUMNS, published.mse, strict=True)) if published else {}
    groups = {side: _groups(reviews, getattr(reviews, side)) for side in ("user", "item")}
    losses = {name: np.stack([(s.predictions - ratings) ** 2 for s in runs]) for name, runs in scored.items()}

    models: dict[str, dict[str, Any]] = {}
    for name in [name for name in choice.models if name in scored]:
        models[name] = _figures(scored[name], ratings) | {
            "illustration": name == LEAKY,
            "departures": scored[name][0].departures,
            "paper_mse": theirs.get(name),
        }
        loss = losses[name].mean(axis=0)
        for side, members in groups.items():
            models[name][f"mse_by_{side}_reviews"] = {
                k: float(loss[rows].mean()) for k, rows in members.items()
            }
    usable = [name for name in models if name != LEAKY]
    return {
        "data": {
            "name": published and published.title,
            "source": [file["url"] for file in manifest.source if "as" not in file],
            "split": manifest.settings["split"],
            "core": manifest.settings["core"],
            "reviews": manifest.kept,
            "test_rows": len(ratings),
            **{
                f"test_rows_by_{side}_reviews": {label: len(rows) for label, rows in members.items()}
                for side, members in groups.items()
            },
        },
        "models": models,
        "failed": failed,
        "best": min(usable, key=lambda name: models[name]["validation_mse"], default=None),
        "ranking": _ranking(rankers, choice.against),
        "against": choice.reference,
        "correction": {"method": "bonferroni", "comparisons": len(choice.pairs), "level": LEVEL},
        "comparisons": [
            {"model": a, "against": b} | paired(losses[a], losses[b], len(choice.pairs))
            for a, b in choice.pairs
            if a in models and b in models
        ],
    }


def _ranking(scored: dict[str, list[Scored]], against: str | None) -> dict[str, Any] | None:
    """Each ranker's test figures as means over seeds, and its NDCG@10 less the reference's."""
    tests = {name: [run.next_item["test"] for run in runs] for name, runs in scored.items()}
    if not tests or not all(each[0] for each in tests.values()):
        return None
    against = next(name for name in (against, "default", *scored) if name and name in scored)
    gains = {name: np.stack([run.ndcg for run in runs]) for name, runs in scored.items()}
    models: dict[str, Any] = {}
    for name, each in tests.items():
        models[name] = {key: float(np.mean([seed[key] for seed in each])) for key in each[0] if "@" in key}
        tested = name != against and gains[name].shape[1] > 1
        models[name] |= {
            "paired": paired(gains[name], gains[against], len(tests) - 1) if tested else None,
            "departures": scored[name][0].departures,
            "runs": [
                {"seed": run.seed, "run": run.run, "validation_ndcg": run.next_item["validation"]["ndcg@10"]}
                for run in scored[name]
            ],
        }
    return {"rows": tests[against][0]["rows"], "against": against, "models": models}


def _figures(runs: list[Scored], ratings: np.ndarray) -> dict[str, Any]:
    """Each figure is the mean of the seeds' own. Averaging their predictions would score an ensemble."""
    each = [errors(run.predictions, ratings) for run in runs]
    validation = [run.validation_mse for run in runs if run.validation_mse is not None]
    return {key: float(np.mean([seed[key] for seed in each])) for key in each[0]} | {
        "mse_sd": float(np.std([seed["mse"] for seed in each], ddof=1)) if len(runs) > 1 else None,
        "validation_mse": float(np.mean(validation)) if validation else None,
        "runs": [
            {"seed": run.seed, "run": run.run, "mse": seed["mse"], "validation_mse": run.validation_mse}
            for run, seed in zip(runs, each, strict=True)
        ],
    }


def _groups(reviews: Reviews, owners: np.ndarray) -> dict[str, np.ndarray]:
    """The places among the test rows, by how many training reviews their owner has. No group is empty."""
    counts = np.bincount(owners[reviews.rows(Split.TRAIN)], minlength=owners.max(initial=0) + 1)
    group = np.digitize(counts[owners[reviews.rated(reviews.rows(Split.TEST))]], list(GROUPS.values())) - 1
    return {label: np.flatnonzero(group == n) for n, label in enumerate(GROUPS) if n in group}
