"""Pick a sweep's winner on validation data, and write what the sweep leaves behind.

best.yaml       the winner's settings, as `transnets train --config` takes them
grid.png, .pdf  a grid's plot
result.json     written last: the points, the winner and its report
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from transnets import storage
from transnets.config import override, show
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.evaluation import report as reports
from transnets.evaluation.metrics import paired
from transnets.experiments.figure import write_figure
from transnets.experiments.sweep import Sweep, Trial
from transnets.predictor.known import FEWEST_ROWS, common_reviews
from transnets.runs.folder import write_settings
from transnets.training.schedule import MSE

FINALISTS = 3  # points whose rankers are finished, beside the default


def points(trials: list[Trial]) -> list[dict[str, Any]]:
    """Each point that was scored, with the mean over its seeds. The best is first, as is its best trial."""
    groups = defaultdict(list)
    spelling: dict[frozenset, tuple] = {}  # a resumed sweep may list its settings in another order
    for trial in trials:
        if trial.scored:
            point = tuple((name, value) for name, value in trial.values.items() if name != "seed")
            groups[spelling.setdefault(frozenset(point), point)].append(trial)
    found: list[tuple[tuple, dict[str, Any]]] = []
    for point, runs in groups.items():
        metric, scores = runs[0].metric, [run.score for run in runs]
        record = {
            "values": dict(point),
            f"validation_{metric.name}": (mean := statistics.fmean(scores)),
            f"validation_{metric.name}_sd": statistics.stdev(scores) if len(runs) > 1 else None,
            "trials": [number for _, number in sorted((metric.cost(run.score), run.number) for run in runs)],
        }
        # The seeds that survived would flatter a point that lost some.
        found.append(((-len(runs), metric.cost(mean)), record))
    return [record for _, record in sorted(found, key=lambda pair: pair[0])]


def winner(sweep: Sweep, finished: Callable[[Trial], dict[str, Any]]) -> tuple[Trial, list[dict[str, Any]]]:
    """The best trial, and any finalists. `finished` completes a trial, and gives its report.

    A ranker's trials judge its network alone, so the best few are finished, and compared as whole rankers.
    """
    if lost := [trial for trial in sweep.trials if trial.status == "lost"]:
        raise UserError(
            f"{sweep.url} has no winner yet, with {len(lost)} of its trials lost (trial {lost[0].number}: "
            f"{lost[0].error}); give the same command again to go on with them"
        )
    if not (ranked := [point["trials"] for point in points(sweep.trials)]):
        raise UserError(f"every trial in {sweep.url} failed; the first with: {sweep.trials[0].error}")
    if not sweep.tune.ranks:
        return sweep.trials[ranked[0][0]], []
    usual = [numbers for numbers in ranked if sweep.default and sweep.default.number in numbers]
    finalists = [  # the default is first, to win a tie
        replace(
            sweep.trials[n],
            curve=[[0, finished(sweep.trials[n])["next_item"]["validation"][sweep.tune.metric]]],
        )
        for n in dict.fromkeys(n for numbers in (*usual, *ranked[:FINALISTS]) for n in numbers)
    ]
    figures = [
        {"trial": each.number, "metric": sweep.tune.metric, "validation": each.score} for each in finalists
    ]
    return sweep.trials[points(finalists)[0]["trials"][0]], figures


def beside_default(sweep: Sweep, best: Trial, default: Trial, corpus: Corpus) -> dict[str, Any] | None:
    """The winner's metric on the test split less the default's, if there is one. Both runs are finished."""
    reviews = common_reviews(corpus)
    ratings = reviews.rating[reviews.rated(reviews.rows(Split.TEST))].astype(float)

    def by_row(trial: Trial) -> np.ndarray:
        results = sweep.run(trial).results()
        if sweep.metric != MSE:
            return results.array("test_ndcg.npy")
        return (results.array("test_predictions.npy")[: len(ratings)] - ratings) ** 2

    if len(theirs := by_row(default)) < FEWEST_ROWS:
        return None
    found = {
        "trial": default.number,
        "metric": "ndcg@10" if sweep.tune.ranks else "mse",
        "value": float(theirs.mean()),
    }
    return found | paired(by_row(best), theirs)


def conclude(
    sweep: Sweep,
    best: Trial,
    finalists: list[dict[str, Any]],
    report: dict[str, Any],
    default: dict[str, Any] | None,
) -> dict[str, Any]:
    """`best` and `finalists` come from `winner`, and `default` from `beside_default`."""
    write_settings(f"{sweep.url}/best.yaml", override(sweep.run(best).settings(), {"run.dir": None}))
    result: dict[str, Any] = {
        "trials": dict(Counter(trial.status for trial in sweep.trials)),
        "best": {"trial": best.number, "values": best.values, "run": sweep.run(best).url},
        "finalists": finalists,
        "default": default,
        "report": report,
        "points": points(sweep.trials),
    }
    if sweep.tune.search == "grid":
        write_figure(sweep.url, result["points"], sweep.metric.name)
    storage.write_json(f"{sweep.url}/result.json", result)
    return result


def describe(url: str, result: dict[str, Any]) -> str:
    best = result["best"]
    return "\n".join(
        [
            f"Trials: {', '.join(f'{count} {status}' for status, count in result['trials'].items())}",
            *(
                f"Finalist: trial {each['trial']}, validation {each['metric']} {each['validation']:.4f}"
                for each in result.get("finalists", [])
            ),
            f"Best on validation: trial {best['trial']}, with {show(best['values']) or 'the defaults'}",
            *([_verdict(best, result["default"])] if result.get("default") else []),
            "",
            reports.describe(result["report"]),
            f"Its settings are in {url}/best.yaml, and its model in {best['run']}",
        ]
    )


def _verdict(best: dict[str, Any], default: dict[str, Any]) -> str:
    if best["trial"] == default["trial"]:
        return "Those are the default settings: tuning found nothing better."
    change, low, high = (
        each / (default["value"] or 1) for each in (default["difference"], *default["interval"])
    )
    better = (change < 0) == (default["metric"] == MSE.name)
    outcome = "does not measurably beat" if low <= 0 <= high else "beats" if better else "loses to"
    return (
        f"On the test reviews it {outcome} the default settings, trial {default['trial']}: "
        f"{default['metric'].upper()} {change:+.2%} [{low:+.2%}, {high:+.2%}]."
    )
