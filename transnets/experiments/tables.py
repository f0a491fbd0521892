"""A comparison as tables: for the terminal, in Markdown and in LaTeX."""

import os
import re
from typing import Any, NamedTuple

from transnets import storage
from transnets.config import show

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
} | {character: f"\\{character}" for character in "&%$#_{}"}
MARK = " (illustration)"


class Table(NamedTuple):
    """All plain text: each format escapes it."""

    title: str
    rows: list[list[str]]  # the header first
    note: str


def write_tables(url: str, comparison: dict[str, Any]) -> None:
    storage.write_json(f"{url}/comparison.json", comparison)
    for suffix, render in {"md": markdown, "tex": latex}.items():
        text = "\n\n".join(map(render, tables(comparison))) + "\n"
        storage.write_bytes(f"{url}/comparison.{suffix}", text.encode())


def describe(comparison: dict[str, Any]) -> str:
    shown = [table for table in (_errors(comparison), _ranking(comparison)) if len(table.rows) > 1]
    return "\n\n".join(
        "\n".join(
            [_printable(table.title), "", *map("  ".join, _aligned(table.rows)), "", _printable(table.note)]
        )
        for table in shown
    )


def tables(comparison: dict[str, Any]) -> list[Table]:
    found = [
        _errors(comparison),
        _ranking(comparison),
        _claims(comparison),
        *(_by_reviews(comparison, s) for s in ("user", "item") if comparison["models"]),
    ]
    return [table for table in found if len(table.rows) > 1]


def markdown(table: Table) -> str:
    header, *body = _aligned([[_markdown(cell) for cell in row] for row in table.rows])
    rule = ["-" * len(header[0]), *("-" * max(1, len(cell) - 1) + ":" for cell in header[1:])]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
    return "\n".join([f"## {_markdown(table.title)}", "", *lines, "", _markdown(table.note)])


def latex(table: Table) -> str:
    header, *body = (" & ".join(row) + r" \\" for row in _aligned([list(map(_latex, r)) for r in table.rows]))
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_latex(table.title)}. {_latex(table.note)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}",
            *(r"\hline", header, r"\hline", *body, r"\hline"),
            r"\end{tabular}",
            r"\end{table*}",
        ]
    )


def _errors(comparison: dict[str, Any]) -> Table:
    data, against = comparison["data"], comparison["against"]
    tests = {test["model"]: test for test in comparison["comparisons"] if test["against"] == against}
    rows = [
        ["model", "validation", "test MSE", "RMSE", "MAE", f"minus {against}", "95% interval", "p", "paper"]
    ]
    for name, model in comparison["models"].items():
        mse = _number(model["mse"]) + ("" if model["mse_sd"] is None else f" ± {model['mse_sd']:.4f}")
        figures = [_number(model["validation_mse"]), mse, _number(model["rmse"]), _number(model["mae"])]
        rows.append(
            [_label(comparison, name), *figures, *_test(tests.get(name)), _number(model["paper_mse"])]
        )
    notes = [
        f"{data['test_rows']:,} test reviews. Best on validation: {comparison['best']}.",
        _corrected(comparison),
    ]
    if any(model["mse_sd"] is not None for model in comparison["models"].values()):
        notes.append("Figures are means over seeds, ± their standard deviation.")
    if any(model["illustration"] for model in comparison["models"].values()):
        notes.append(
            "The illustration reads the test reviews, so it leaks on purpose and is no usable model."
        )
    if data["name"]:
        notes.append("The last column is the test MSE that the paper reports, on its own random split.")
    else:
        rows = [row[:-1] for row in rows]
    notes += _remarks(comparison["models"], comparison["failed"])
    name = data["name"] or os.path.basename(os.path.commonpath(data["source"])) or "the corpus"
    core = f", {data['core']}-core" if data["core"] > 1 else ""
    return Table(f"Errors on {name} ({data['split']} split{core})", rows, " ".join(notes))


def _ranking(comparison: dict[str, Any]) -> Table:
    if not (ranking := comparison["ranking"]):
        return Table("", [], "")
    names = [name for name in ranking["models"][ranking["against"]] if "@" in name]
    rows = [["ranker", *names, f"ndcg@10 minus {ranking['against']}", "95% interval", "p"]]
    for name, model in ranking["models"].items():
        rows.append([name, *(_number(model.get(each)) for each in names), *_test(model["paired"])])
    notes = [
        f"{ranking['rows']:,} test rows, each among all items.",
        "Intervals are paired by user, and Bonferroni-corrected.",
        *_remarks(ranking["models"], {} if comparison["models"] else comparison["failed"]),
    ]
    return Table("What users chose next", rows, " ".join(notes))


def _remarks(models: dict[str, Any], failed: dict[str, str]) -> list[str]:
    return [
        f"{name} departs from its recipe: {show(model['departures'])}."
        for name, model in models.items()
        if model["departures"]
    ] + [f"{name} failed: {error}." for name, error in failed.items()]


def _claims(comparison: dict[str, Any]) -> Table:
    rows = [
        [f"{_label(comparison, test['model'])} minus {test['against']}", *_test(test)]
        for test in comparison["comparisons"]
        if test["against"] != comparison["against"]
    ]
    note = f"A negative difference favours the first model. {_corrected(comparison)}"
    return Table("The paper's pairs", [["pair", "test MSE", "95% interval", "p"], *rows], note)


def _by_reviews(comparison: dict[str, Any], side: str) -> Table:
    sizes = comparison["data"][f"test_rows_by_{side}_reviews"]
    rows = [["training reviews", *sizes], ["test rows", *(f"{size:,}" for size in sizes.values())]]
    for name, model in comparison["models"].items():
        rows.append([_label(comparison, name), *map(_number, model[f"mse_by_{side}_reviews"].values())])
    return Table(f"Test MSE by the {side}'s training reviews", rows, f"Cold {side}s are those with 0.")


def _label(comparison: dict[str, Any], name: str) -> str:
    return name + MARK * comparison["models"][name]["illustration"]


def _corrected(comparison: dict[str, Any]) -> str:
    count = comparison["correction"]["comparisons"]
    return (
        f"Intervals and p-values are paired, and Bonferroni-corrected for {count} test{'s' * (count != 1)}."
    )


def _test(test: dict[str, Any] | None) -> list[str]:
    if test is None:
        return ["", "", ""]
    (low, high), p = test["interval"], test["p_value"]
    return [
        f"{test['difference']:+.4f}",
        f"{low:+.4f} to {high:+.4f}",
        f"{p:.3f}" if p >= 0.001 else "< 0.001",
    ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _aligned(rows: list[list[str]]) -> list[list[str]]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [[row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)] for row in rows]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|#$~@])", r"\\\1", _printable(text)).replace("&", "&amp;")
    return re.sub(r"<(?! )", "&lt;", text)


def _latex(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in _printable(text))
