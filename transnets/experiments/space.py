"""What a sweep searches, and how: its settings, checked before any work starts."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from transnets import storage
from transnets.config import MOST_CUTOFF, Settings, flatten, override, resolve
from transnets.errors import UserError
from transnets.experiments.lineup import UNSEEDED, check_seeds
from transnets.flags import Parser, settings_parser
from transnets.models.registry import TRAINED_RANKERS, ignored, refuse_ignored
from transnets.paper import DATA_SETS

DEFAULT_TRIALS = 20
MOST_TRIALS = 10_000
DEFAULT_SPACE: dict[str, Any] = {
    "model.layers": {"low": 1, "high": 10},
    "train.learning_rate": {"low": 0.0003, "high": 0.01, "log": True},
    "model.dropout": {"low": 0.0, "high": 0.7},
    "model.traits": {"low": 24, "high": 288, "log": True},
    "model.penalty": {"low": 0.25, "high": 4.0, "log": True},
}
RANKER_SPACE = {
    "ranker.learning_rate": {"low": 0.0005, "high": 0.01, "log": True},
    "ranker.dropout": {"low": 0.0, "high": 0.5},
    "ranker.width": [64, 128, 256],
}


@dataclass
class TuneSettings:
    """The search.

    Args:
        metric: What to search for: mse, of the ratings; or ndcg, recall or mrr, of the ranker, at 10 or as in
            recall@5. If unset, mse, or ndcg for a space of ranker settings or a corpus with no ratings.
        trials: How many runs to try on each data set. If unset, 20, or the whole grid.
        space: For each setting to search, a list of values or a range such as {low: 1, high: 10, log: true}.
            If unset: the layers, rate, dropout, traits and penalty that the model takes and no flag gives.
        search: optuna picks points and stops poor trials early (ASHA); grid trains every point to its end.
        seeds: In a grid, train each point once with each of these, as in [0,1,2].
        grace_steps: ASHA first judges a trial after this many steps.
        reduction: At each judgement one trial in this many goes on, for this many times as long.
        parallel: The most trials at once. If unset, as many as the cluster holds.
        datasets: Names and their sources, to sweep in turn. Paths start from --data.source, if it is given.
    """

    trials: int | None = None
    space: dict[str, Any] | None = None
    search: Literal["optuna", "grid"] = "optuna"
    seeds: list[int] | None = None
    grace_steps: int = 500
    reduction: int = 3
    parallel: int | None = None
    datasets: dict[str, str] | None = None
    metric: str | None = None

    @property
    def ranks(self) -> bool:
        return self.metric != "mse"

    @property
    def count(self) -> int:
        if self.search == "optuna":
            return self.trials or DEFAULT_TRIALS
        return min(self.trials or MOST_TRIALS, _grid_size(self))

    @property
    def fixed(self) -> dict[str, Any]:
        """The settings that a sweep cannot change when it goes on."""
        return {
            f"tune.{k}": getattr(self, k)
            for k in ("space", "search", "seeds", "grace_steps", "reduction", "metric")
        }


def checked(
    tune: TuneSettings, settings: Settings, given: Collection[str] = (), rated: bool = True
) -> TuneSettings:
    """`tune` with its metric and its space filled in, by dotted names, and typed.

    `given` names the user's own settings. `rated` is false once the corpus is known to have no ratings.
    """
    resolve(settings)
    for name, least in {"trials": 1, "grace_steps": 1, "reduction": 2, "parallel": 1}.items():
        if (value := getattr(tune, name)) is not None and not least <= value < 10**9:
            raise UserError(f"--tune.{name} must be at least {least} and below a billion, not {value}")
    check_seeds("--tune.seeds", tune.seeds)
    if tune.seeds and tune.search != "grid":
        raise UserError("--tune.seeds needs --tune.search grid")
    space, begun = tune.space, _begun_with(settings) if tune.space is None else {}
    of_ranker = any(name.startswith("ranker.") for name, _ in _entries(space or {}))
    metric = tune.metric or begun.get("tune.metric", "ndcg" if of_ranker or not rated else "mse")
    tune = replace(tune, metric=_metric(metric))
    if not rated and not tune.ranks:
        raise UserError("--tune.metric mse needs ratings, and the corpus has none; give ndcg, recall or mrr")
    if space is None:
        unused = {*given, *ignored(settings), *([] if resolve(settings).model.traits else ["model.traits"])}
        usual = RANKER_SPACE if tune.ranks else DEFAULT_SPACE
        space = begun.get("tune.space") or {k: domain for k, domain in usual.items() if k not in unused}
    parser = settings_parser("tune", "")
    space = {name: _domain(parser, settings, name, domain, tune.search) for name, domain in _entries(space)}
    if both := [
        name for name in space if name in given and flatten(settings)[name] != flatten(Settings())[name]
    ]:
        raise UserError(f"--{both[0]} is set, but --tune.space searches it too; leave one of them out")
    if not tune.ranks and (untrained := set(space.get("model.name", [settings.model.name])) & set(UNSEEDED)):
        raise UserError(f"--model.name {min(untrained)} takes no training steps, so it has nothing to tune")
    if tune.ranks and {*space.get("ranker.name", [resolve(settings).ranker.name])} - {*TRAINED_RANKERS}:
        raise UserError(f"--tune.metric {metric} needs a ranker that trains: --ranker.name default or sasrec")
    if not space:
        raise UserError(
            "--tune.space is empty, or its settings are all fixed by other flags: nothing to search"
        )
    if others := [
        name for name in space if name.startswith("ranker.") != tune.ranks and name != "train.max_steps"
    ]:
        raise UserError(
            f"{others[0]} does not move --tune.metric {metric}; ranker settings go with ndcg, recall or mrr, "
            "and the others with mse, which needs ratings"
        )
    try:
        if not space.keys() & {"recipe", "model.name", "model.biases", "model.word_layer", "ranker.name"}:
            refuse_ignored(settings)
            if idle := ignored(settings) & space.keys():
                raise UserError(f"--tune.space: {settings.model.name} would ignore {min(idle)}")
    except UserError:
        if not _begun_with(settings):
            raise
    tune = replace(tune, space=space)
    if (size := _grid_size(tune) if tune.search == "grid" else tune.count) > MOST_TRIALS:
        raise UserError(
            f"--tune.trials and --tune.space may make at most {MOST_TRIALS:,} trials, not {size:,}"
        )
    data_sets(tune, settings)
    return tune


def grid(tune: TuneSettings) -> list[dict[str, Any]]:
    """Every point with the first seed, then every point with the next."""
    axes = ({"seed": tune.seeds} if tune.seeds else {}) | (tune.space or {})
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def data_sets(tune: TuneSettings, settings: Settings) -> dict[str, Settings]:
    """The settings of each named data set's sweep, which gets a folder of that name."""
    if tune.datasets and (settings.data.corpus or settings.data.name):
        raise UserError(
            "--tune.datasets gives each data set its own corpus: leave out --data.corpus and --data.name"
        )
    found = {}
    for name, source in (tune.datasets or {}).items():
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name):
            raise UserError(f"--tune.datasets: the name {name!r} must be letters, digits, - and _")
        if settings.data.source and not (
            storage.is_remote(source) or source.startswith(("/", "~", "file://"))
        ):
            source = f"{settings.data.source.rstrip('/')}/{source}"
        changes = {"data.source": source, "data.name": name if name in DATA_SETS else None}
        found[name] = override(settings, changes | {"run.dir": f"{settings.run.dir}/{name}"})
    return found


def _metric(name: str) -> str:
    """A measure of lists is always written with its k."""
    if name == "mse":
        return name
    if (found := re.fullmatch(r"(ndcg|recall|mrr)(?:@([1-9]\d{0,8}))?", name)) and int(
        found[2] or 10
    ) <= MOST_CUTOFF:
        return f"{found[1]}@{found[2] or 10}"
    raise UserError(
        f"--tune.metric must be mse, ndcg, recall or mrr, the last three at any k to {MOST_CUTOFF:,}, "
        f"as in recall@5; not {name!r}"
    )


def _begun_with(settings: Settings) -> dict[str, Any]:
    """The settings of the sweep in this folder, if any. It keeps them, whatever the defaults are now."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if settings.run.dir:
            return dict(storage.read_json(f"{settings.run.dir}/tune.json")["settings"])
    return {}


def _grid_size(tune: TuneSettings) -> int:
    return math.prod(map(len, (tune.space or {}).values())) * len(tune.seeds or [0])


def _entries(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Names may be dotted or nested."""
    for name, domain in space.items():
        if not prefix and name in ("model", "ranker", "train") and isinstance(domain, Mapping):
            yield from _entries(domain, f"{name}.")
        else:
            yield f"{prefix}{name}", domain


def _domain(parser: Parser, settings: Settings, name: str, domain: Any, search: str) -> Any:
    """A list of values, or `low`, `high` and `log`. Each value passes the checks that its flag would."""

    def typed(value: Any) -> Any:
        if isinstance(value, Mapping | list):
            raise UserError(f"--{name} takes a single value, not {value}")
        value = parser.parse_object({name: value}, defaults=False).get(name)
        if value is None:
            raise UserError(f"--{name} needs a value, not null")
        resolve(override(settings, {name: value}))
        return value

    try:
        if name not in flatten(settings):
            raise UserError(parser.no_such(name))
        if name != "recipe" and not name.startswith(("model.", "ranker.", "train.")):
            raise UserError(
                f"only the recipe and model, ranker and train settings can be searched, not {name}"
            )
        if isinstance(domain, list) and domain:
            return list(dict.fromkeys(map(typed, domain)))
        if not isinstance(domain, Mapping) or domain.keys() - {"log"} != {"low", "high"}:
            raise UserError(
                f"{name} must be a list of values, or a range with low, high and maybe log, not {domain}"
            )
        low, high, log = typed(domain["low"]), typed(domain["high"]), domain.get("log", False)
        if type(low) not in (int, float) or not low < high:
            raise UserError(
                f"the range of {name} must run from a number to a larger one, not {low} to {high}"
            )
        if not isinstance(log, bool) or (log and low <= 0):
            raise UserError(f"log must be true or false, and true only where {name} starts above 0")
        if search != "grid":
            return {"low": low, "high": high, "log": log}
        if isinstance(low, float) or log or high - low >= MOST_TRIALS:
            raise UserError(f"a grid needs a list of values for {name}, or a short range of whole numbers")
        return list(range(low, high + 1))
    except UserError as error:
        raise UserError(f"--tune.space: {error}") from None
