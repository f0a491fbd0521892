"""A finished run's report, for people. `report.json` holds the same figures for programs."""

from typing import Any

BASELINES = {"biases": "tuned biases", "mean": "global mean"}


def verdict(against_biases: dict[str, Any], reads_text: bool, uses_ids: bool) -> str:
    """One sentence on whether the text helped, judged by the paired interval."""
    if not reads_text:
        return "This model reads no text."
    low, high = against_biases["interval"]
    change = f"{abs(against_biases['difference']) / (against_biases['mse'] or 1):.2%}"
    if high < 0:
        what = "The text and the id embeddings together" if uses_ids else "The text"
        return f"{what} helped: test MSE is {change} below that of the biases, which read no text."
    if low > 0:
        return f"The text did not help: test MSE is {change} above that of the biases, which read no text."
    return "The text did not measurably help: the model is level with the biases, which read no text."


def describe(report: dict[str, Any]) -> str:
    test, validation, name = report["test"], report["validation"], report["model"]
    lines = [
        f"{name}, {report['recipe']} recipe: {report['steps']:,} steps at "
        f"{report['examples_per_second']:,.0f} examples a second; best at step {report['best_step']:,}",
        "",
        f"{'':14}{'validation':>11}{'test MSE':>10}{'spread':>8}   model minus baseline [95% interval]",
        f"{name:14}{validation['mse']:11.4f}{test['mse']:10.4f}{test['spread']:8.3f}",
    ]
    for key, label in BASELINES.items():
        baseline = test["baselines"][key]
        low, high = baseline["interval"]
        lines.append(
            f"{label:14}{validation['baselines'][key]['mse']:11.4f}{baseline['mse']:10.4f}{baseline['spread']:8.3f}"
            f"   {baseline['difference']:+.4f} [{low:+.4f}, {high:+.4f}]"
        )
    return "\n".join([*lines, "", f"{test['rows']:,} test reviews. {report['verdict']}"])
