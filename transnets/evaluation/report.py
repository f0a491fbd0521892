"""A finished run's report, for people. `report.json` holds the same figures for programs."""

from typing import Any

from transnets.config import show

BASELINES = {
    "parent": "the older run",
    "other_words": "wrong words",
    "biases": "tuned biases",
    "mean": "global mean",
}
PARTS = {
    "taste": "each user's taste in items",
    "appeal": "each item's appeal to kinds of user",
    "word_layer": "what the words say of user and item",
    "network": "the network",
}
QUALITIES = {
    "ranking": "Ranking --by rating: the top {k} of {items:,} items, for {rows:,} liked {split} reviews",
    "explanations": "Explanations: the review shown first, against each of {rows:,} {split} reviews",
}
UNMEASURED = {
    "ranking": "too few reviews liked their item",
    "explanations": "too few items have two reviews",
}
MEASURES = {
    "ndcg": "NDCG",
    "hit_rate": "hit rate",
    "rating_gap": "rating gap (lower is better)",
    "cosine": "TF-IDF cosine",
    "rouge_1": "ROUGE-1",
}


def verdict(test: dict[str, Any], scale: tuple[float, float]) -> str:
    """Whether the text helped, judged by the paired intervals, and by how much."""
    biases, control = test["baselines"]["biases"], test["baselines"].get("other_words")
    low, high = biases["interval"]
    if low > 0:
        return f"The text did not help: test MSE is {_share(biases)} above the biases', which read no text."
    if high >= 0:
        return "The text did not measurably help: the model is level with the biases, which read no text."
    if control is None:
        return f"Test MSE is {_share(biases)} below the biases'. An update has no control for the text."
    if control["interval"][1] >= 0:
        return (
            f"The text did not measurably help: the model beats the biases by {_share(biases)}, "
            "but does about as well when it is given the wrong words."
        )
    # A model can do worse with the wrong words than the biases do with none.
    without = min(biases, control, key=lambda baseline: baseline["mse"])
    return (
        f"The text helped: with it, a typical prediction misses by {test['rmse']:.3f} instead of "
        f"{without['rmse']:.3f} (RMSE), on a scale from {scale[0]:g} to {scale[1]:g}. That is "
        f"{_share(without)} off the MSE. All parts together are {_share(biases)} below the biases."
    )


def _share(baseline: dict[str, Any]) -> str:
    return f"{abs(baseline['difference']) / (baseline['mse'] or 1):.2%}"


def _parts(report: dict[str, Any]) -> list[str]:
    """A report from before there were parts has none."""
    parts, whole = report.get("parts"), report["test"]["baselines"]["biases"]["mse"]
    if not parts:
        return []
    lines = ["", f"{'What each part gains, in turn':39}{'test MSE':>9}   change, in % of the biases' MSE"]
    for name, label in PARTS.items():
        line = f"+ {label:37}"
        if part := parts.get(name):
            change, low, high = (100 * each / whole for each in (part["difference"], *part["interval"]))
            lines.append(f"{line}{part['mse']:9.4f}   {change:+.2f} [{low:+.2f}, {high:+.2f}]")
        else:
            lines.append(f"{line}{'':9}   not used")
    return lines


def describe(report: dict[str, Any]) -> str:
    """A report of format 1 has no `next_item` and no `seconds`."""
    parts = [_ratings(report)] if report["test"] else [report["verdict"]]
    if report["validation"] and not report["test"]:
        parts[0] += f" Validation MSE is {report['validation']['mse']:.4f}."
    if ranked := report.get("next_item"):
        split = "test" if ranked["test"] else "validation"
        parts += [_next_item(ranked["ranker"], split, ranked[split])]
    if seconds := report.get("seconds"):
        parts += ["Seconds: " + ", ".join(f"{name} {taken:,.0f}" for name, taken in seconds.items())]
    return "\n\n".join(parts)


def _next_item(ranker: str, split: str, figures: dict[str, Any]) -> str:
    names = [name for name in figures if "@" in name]
    sample = "" if figures["rows"] == figures["split_rows"] else f" of the {figures['split_rows']:,}"
    rows = {"ranker" if ranker == "default" else ranker: figures, "  on liked items": figures["liked"]}
    lines = [
        f"What users chose next, among {figures['items']:,} items, "
        f"in {figures['rows']:,}{sample} {split} rows:",
        f"{'':16}{''.join(f'{name:>13}' for name in names)}   ndcg@10, ours minus theirs",
    ]
    for label, row in (rows | {BASELINES.get(k, k): v for k, v in figures["baselines"].items()}).items():
        if row:
            lines.append(
                f"{label:16}" + "".join(f"{row[name]:13.4f}" if name in row else " " * 13 for name in names)
            )
            if test := row.get("paired", {}).get("ndcg@10"):
                lines[-1] += "   {:+.4f} [{:+.4f}, {:+.4f}]".format(test["difference"], *test["interval"])
    return "\n".join(line.rstrip() for line in lines)


def _ratings(report: dict[str, Any]) -> str:
    test, validation, name = report["test"], report["validation"], report["model"]
    changes = show(report["departures"])
    row = name if report["trust"]["network"] or not report["steps"] else "no network"
    lines = [
        f"{name}, {report['recipe']} recipe{changes and ' but for ' + changes}: {report['steps']:,} steps at "
        f"{report['examples_per_second']:,.0f} examples a second; best at step {report['best_step']:,}",
        "",
        f"{'':14}{'validation':>11}{'test MSE':>10}{'spread':>8}   model minus baseline [95% interval]",
        f"{row:14}{validation['mse']:11.4f}{test['mse']:10.4f}{test['spread']:8.3f}",
    ]
    for key, label in BASELINES.items():
        if baseline := test["baselines"].get(key):
            low, high = baseline["interval"]
            earlier = f"{validation['baselines'][key]['mse']:.4f}" if key in validation["baselines"] else ""
            lines.append(
                f"{label:14}{earlier:>11}{baseline['mse']:10.4f}{baseline['spread']:8.3f}"
                f"   {baseline['difference']:+.4f} [{low:+.4f}, {high:+.4f}]"
            )
    lines += [*_parts(report), "", f"{test['rows']:,} test reviews. {report['verdict']}"]
    if (ranking := report.get("ranking")) and not report.get("next_item"):
        hits = {name: f"{each['mean']:.1%}" for name, each in ranking["measures"]["hit_rate"].items()}
        lines.append(
            f"Ranking --by rating: a liked item is in the top {ranking['k']} for {hits['model']} of "
            f"{ranking['rows']:,} reviews; by biases {hits['biases']}, by popularity {hits['popularity']}."
        )
    return "\n".join(lines)


def unserved(ranker: str | None) -> str:
    """What to say of a run whose ranker is a baseline, and nothing of any other."""
    if ranker in (None, "none", "default"):
        return ""
    return f"This run's {ranker} is a baseline that is only measured, so its lists go by rating"


def describe_quality(quality: dict[str, Any]) -> str:
    """The result of `evaluate`."""
    lines = (
        [_next_item("default", quality["split"], ranked), ""] if (ranked := quality.get("next_item")) else []
    )
    if note := unserved(quality["ranker"]):
        lines += [f"{note}. The report has the baseline's own figures.", ""]
    for kind, title in QUALITIES.items():
        if kind not in quality:  # a model without a target network cannot explain
            continue
        if not (figures := quality[kind]):
            lines += [f"{kind.capitalize()}: not measured, as {UNMEASURED[kind]}.", ""]
            continue
        lines.append(title.format(split=quality["split"], **figures))
        for measure, methods in figures["measures"].items():
            for method, each in methods.items():
                label = MEASURES[measure] if method == "model" else ""
                line = f"  {label:32}{method.replace('_', ' '):16}{each['mean']:.4f}"
                if method != "model":
                    low, high = each["interval"]
                    line += f"   {each['difference']:+.4f} [{low:+.4f}, {high:+.4f}]"
                lines.append(line)
        lines.append("")
    return "\n".join([*lines, "After a baseline comes the model minus that baseline, with its 95% interval."])
