"""A grid's plot, like Figure 5: the metric against the first setting, a line for each value of the rest."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure

from transnets import storage
from transnets.config import show

LABELS = {"model.layers": "Transform layers (L)"}


def draw(points: list[dict[str, Any]], metric: str = "mse") -> Figure:
    """`points` are as in a sweep's result. Those that lost a seed are left out."""
    seeds = max(len(point["trials"]) for point in points)
    points = [point for point in points if len(point["trials"]) == seeds]
    axis = next(iter(points[0]["values"]))
    ticks = sorted({point["values"][axis] for point in points})
    lines = defaultdict(list)
    for point in sorted(points, key=lambda point: point["values"][axis]):
        lines[show({name: value for name, value in point["values"].items() if name != axis})].append(point)

    figure = Figure(figsize=(6, 3.8), dpi=150, layout="constrained")
    axes = figure.subplots()
    for label, line in lines.items():
        axes.errorbar(
            [ticks.index(point["values"][axis]) for point in line],
            [point[f"validation_{metric}"] for point in line],
            yerr=[point[f"validation_{metric}_sd"] or 0 for point in line],
            label=label,
            marker="o",
            capsize=3,
        )
    axes.set_xticks(range(len(ticks)), list(map(str, ticks)))
    axes.set(xlabel=LABELS.get(axis, axis), ylabel=f"Validation {metric.upper()}")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(alpha=0.3)
    if seeds > 1:
        axes.set_title(f"Mean ± standard deviation over {seeds} seeds", fontsize="medium")
    if len(lines) > 1:
        axes.legend()
    return figure


def write_figure(url: str, points: list[dict[str, Any]], metric: str) -> None:
    figure = draw(points, metric)
    for kind in ("png", "pdf"):
        with storage.writing(f"{url}/grid.{kind}") as file:
            figure.savefig(file, format=kind)
