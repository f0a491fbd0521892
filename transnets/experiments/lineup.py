"""Which models a comparison trains, and which pairs of them it tests."""

from dataclasses import dataclass, field
from typing import Any

from transnets.config import RANGES, Settings, override, resolve
from transnets.errors import UserError

LEAKY, LEAKY_SOURCE = "deepconn-test-reviews", "deepconn"  # the same weights, scored with other documents
UNSEEDED = ("mean", "bias", "popularity", "itemknn", "ease")
RANKERS = ("popularity", "itemknn", "ease", "sasrec")  # rows of the ranking table alone
TARGET_STEPS = 1000


def _paper(name: str, **model: Any) -> dict[str, Any]:
    return {"recipe": "paper", "model.name": name} | {f"model.{key}": value for key, value in model.items()}


# The designs that the paper's section 2.6 rejects.
DESIGNS = {
    "joint-loss": _paper("transnet", joint_loss=True),
    "frozen-target": _paper("transnet", target_steps=TARGET_STEPS),
    "shared-encoder": _paper("transnet", shared_encoder=True),
    "no-transform-dropout": _paper("transnet", transform_dropout=False),
}
STANDARD = [
    "mean",
    "bias",
    "mf",
    LEAKY,
    "deepconn",
    "deepconn-revab",
    "transnet",
    "transnet-ext",
    "narre",
    "default",
    *RANKERS,
]
# Each pair is tested if both of its models are in the comparison.
CLAIMS = [
    (LEAKY, "deepconn"),
    ("deepconn-revab", "deepconn"),
    *(("transnet", other) for other in ("mf", "deepconn", "deepconn-revab")),
    *(("transnet-ext", other) for other in ("mf", "deepconn", "deepconn-revab", "transnet")),
    ("default", "narre"),
    *((design, "transnet") for design in DESIGNS),
]


@dataclass
class CompareSettings:
    """The comparison.

    Args:
        models: The table's rows. A model's name means the paper's recipe; default is --model.name under ours.
            The rejected designs are joint-loss, frozen-target, shared-encoder and no-transform-dropout.
            The baselines of ranking are popularity, itemknn, ease and sasrec.
        seeds: Train each model once with each of these, as in [0,1,2]. If unset, with --seed alone.
        against: The row that the others of its table are tested against. A table that lacks it takes
            bias for ratings and default for ranking, or else its first row.
        parallel: The most models to train at once. If unset, as many as the cluster holds.
    """

    models: list[str] = field(default_factory=lambda: list(STANDARD))
    seeds: list[int] | None = None
    against: str | None = None
    parallel: int | None = None

    @property
    def reference(self) -> str:
        """That of the table of ratings."""
        honest = [name for name in self.models if name not in (LEAKY, *RANKERS)] or self.models
        return next(name for name in (self.against, "bias", *honest) if name and name in honest)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Fixed before any result is seen, so that the correction can count them."""
        pairs = [
            (name, self.reference) for name in self.models if name not in (self.reference, LEAKY, *RANKERS)
        ]
        return pairs + [
            (a, b) for a, b in CLAIMS if {a, b} <= set(self.models) and not {(a, b), (b, a)} & {*pairs}
        ]


def lineup(settings: Settings, choice: CompareSettings) -> dict[str, list[Settings]]:
    """For each row that is trained, the settings of its run with each seed."""
    _check(choice)
    seeds = choice.seeds or [settings.seed]
    rows = {}
    for name in choice.models:
        if name != LEAKY:
            changes = {"recipe": "default"} if name == "default" else DESIGNS.get(name, _paper(name))
            if name in RANKERS:
                changes = {"recipe": "default", "model.name": "mean", "ranker.name": name}
            elif name != "default":
                changes = changes | {"ranker.name": "none"}
            # --model.target_steps says how long frozen-target trains its target network, and nothing else.
            steps = changes.get("model.target_steps", Settings().model.target_steps)
            changes = changes | {"model.target_steps": steps and (settings.model.target_steps or steps)}
            rows[name] = [
                resolve(override(settings, changes | {"seed": seed}))
                for seed in (seeds[:1] if name in UNSEEDED else seeds)
            ]
    return rows


def check_seeds(flag: str, seeds: list[int] | None) -> None:
    low, high = RANGES["seed"]
    if seeds is not None and not (
        0 < len(set(seeds)) == len(seeds) and low <= min(seeds) <= max(seeds) <= high
    ):
        raise UserError(
            f"{flag} must list different seeds from {low} to {high:,}, as in [0,1,2], not {seeds}"
        )


def _check(choice: CompareSettings) -> None:
    if not 0 < len(set(choice.models)) == len(choice.models):
        raise UserError(f"--compare.models must name one model or more, each once, not {choice.models}")
    if LEAKY in choice.models and LEAKY_SOURCE not in choice.models:
        raise UserError(f"--compare.models has {LEAKY}, which needs {LEAKY_SOURCE} too")
    if choice.against not in {None, *choice.models} - {LEAKY}:
        raise UserError(
            f"--compare.against must be a usable model in --compare.models, not {choice.against!r}"
        )
    if choice.parallel is not None and choice.parallel < 1:
        raise UserError(f"--compare.parallel must be at least 1, not {choice.parallel}")
    check_seeds("--compare.seeds", choice.seeds)
