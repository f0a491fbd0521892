"""Typed settings, and the recipes that fill in the ones a user leaves open."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from functools import reduce
from typing import Any, Literal, NamedTuple

from transnets.errors import UserError
from transnets.reading.settings import SourceSettings

MOST_CUTOFF = 1000
BESIDE = ("validation", "test", "catalogue", "vectors")  # the data settings that name other files


@dataclass
class DataSettings(SourceSettings):
    """The reviews, and how they become a corpus.

    Args:
        corpus: The folder of the prepared corpus, local or a URL.
        name: Which of the paper's data sets this is, so that its figures are shown alongside.
        seed: Seeds the split and the word vectors.
        split: random and time split 80:10:10. last holds out each user's last two rows.
        validation: A file of validation rows. The source is then all training rows.
        test: A file of test rows, to go with validation.
        catalogue: A file of item_id and any columns of text, such as title and description.
        core: Keep the largest set of rows in which every user and every item has this many.
        vocabulary: How many of the training split's commonest words get a vector.
        dimensions: The length of a word vector (d).
        vectors: A text file of word vectors, as GloVe and fastText publish them, in place of fitted ones.
        vector_tokens: The most tokens that are read to fit the word vectors.
    """

    corpus: str | None = None
    name: Literal["yelp17", "az-elec", "az-csj", "az-mov"] | None = None
    seed: int = 0
    split: Literal["random", "time", "last"] = "random"
    validation: str | None = None
    test: str | None = None
    catalogue: str | None = None
    core: int = 1
    vocabulary: int = 50_000
    dimensions: int = 64
    vectors: str | None = None
    vector_tokens: int = 48_000_000


@dataclass
class ModelSettings:
    """The network.

    Args:
        name: transnet, transnet-ext, deepconn, deepconn-revab, narre, mf, bias or mean.
        biases: Predict a correction to tuned user and item biases. The recipe decides if unset.
        word_layer: Add a linear layer that reads every review of a history. The recipe decides if unset.
        traits: About how many numbers describe an item to a user's taste; 0 for no tastes.
            The recipe decides if unset.
        context: Let the source network's predictor see the closed-form terms. The recipe decides if unset.
        filters: Convolution filters in each text encoder (m).
        window: Tokens that a filter spans (t).
        latent: The length of an encoded text and of an id embedding (n).
        layers: Transform layers (L).
        factors: The rank of a factorisation machine (k).
        dropout: The share of units dropped in training. The recipe decides if unset.
        document_tokens: Where a document is cut (T).
        reviews: For narre: how many reviews of a history it reads, each cut to its share of T.
        id_spread: Id embeddings start uniform within this distance of zero. The recipe decides if unset.
        penalty: Multiplies the ridge penalty of the word layer, or the tuned one of mf's factors.
        joint_loss: Let every loss reach every parameter (the paper's section 2.6.1).
        target_steps: Train the target network alone for this many steps, and then freeze it (2.6.2).
        shared_encoder: Read the documents with the target network's encoder (2.6.3).
        transform_dropout: Apply dropout before the distance to the target's encoding (2.6.4).
    """

    name: str = "transnet"
    biases: bool | None = None
    word_layer: bool | None = None
    traits: int | None = None
    context: bool | None = None
    filters: int = 100
    window: int = 3
    latent: int = 50
    layers: int = 2
    factors: int = 8
    dropout: float | None = None
    document_tokens: int = 1000
    reviews: int = 10
    id_spread: float | None = None
    penalty: float = 1.0
    joint_loss: bool = False
    target_steps: int = 0
    shared_encoder: bool = False
    transform_dropout: bool = True


@dataclass
class RankerSettings:
    """The model of what a user will choose next. A number that is unset is that ranker's own.

    Args:
        name: default; none; or a baseline to measure: popularity, itemknn, ease or sasrec.
            The recipe decides if unset.
        width: The length of an item's vector.
        dropout: The share of units dropped in training.
        learning_rate: Adam's highest rate.
        epochs: Passes over the training rows.
        cutoffs: The lengths of list, k, for which Recall, NDCG and MRR are reported.
    """

    name: Literal["default", "none", "popularity", "itemknn", "ease", "sasrec"] | None = None
    width: int | None = None
    dropout: float | None = None
    learning_rate: float | None = None
    epochs: int | None = None
    cutoffs: list[int] = field(default_factory=lambda: [10])


@dataclass
class TrainSettings:
    """The optimisation.

    Args:
        workers: DDP workers. If unset, the job spreads over every GPU, or else every core.
        device: Where to train. auto takes GPUs if the cluster has any.
        batch_size: Examples in a step, over all workers together.
        learning_rate: Adam's rate.
        batch_scale: For many GPUs: multiplies the batch size by this, and the rate by its square root.
        loss: The loss on ratings. The recipe decides if unset.
        precision: fast finds each filter's maximum in 8 bits, or 16 on a GPU; exact uses float32 throughout.
        max_epochs: Stop after this many passes over the training split.
        patience: Stop once this many validations, 500 steps and an epoch have gained less than 0.05%.
        max_steps: Run exactly this many steps, whatever max_epochs and patience say.
        validate_every: Steps between validations. Each epoch's end and the last step are validated too.
            If unset: 1,000, and outside the paper's recipe never so often that it takes a tenth of the run.
        checkpoint_every: Steps between checkpoints. A new best and the last step are saved too.
            If unset: 1,000, or 10,000 on a GPU.
    """

    workers: int | None = None
    device: Literal["auto", "cpu", "gpu"] = "auto"
    batch_size: int = 500
    learning_rate: float = 0.002
    batch_scale: int = 1
    loss: Literal["absolute", "squared"] | None = None
    precision: Literal["fast", "exact"] = "fast"
    max_epochs: int = 100
    patience: int = 5
    max_steps: int | None = None
    validate_every: int | None = None
    checkpoint_every: int | None = None

    @property
    def scaled_batch_size(self) -> int:
        return self.batch_size * self.batch_scale


@dataclass
class RunSettings:
    """Where the results go.

    Args:
        dir: The run's folder, local or a URL. If unset, a new one under $TRANSNETS_STORAGE/runs.
        track: Also log the settings, the curves and the report to MLflow, at $MLFLOW_TRACKING_URI.
    """

    dir: str | None = None
    track: Literal["mlflow"] | None = None


@dataclass
class Settings:
    """Everything that decides a run.

    Args:
        recipe: default improves on user and item biases; paper is TransNets as published.
        seed: Seeds the first weights, the order of examples and documents, and dropout.
    """

    recipe: Literal["default", "paper"] = "default"
    seed: int = 0
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    ranker: RankerSettings = field(default_factory=RankerSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    run: RunSettings = field(default_factory=RunSettings)


RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "model.biases": True,
        "model.word_layer": True,
        "model.traits": 144,
        "model.context": True,
        "model.dropout": 0.1,
        "model.id_spread": 0.01,
        "train.loss": "squared",
        "ranker.name": "default",
    },
    "paper": {
        "model.biases": False,
        "model.word_layer": False,
        "model.traits": 0,
        "model.context": False,
        "model.dropout": 0.5,
        "model.id_spread": 1.0,
        "train.loss": "absolute",
        "ranker.name": "none",
        "train.validate_every": 1000,
    },
}


class Change(NamedTuple):
    """From one version of the stored settings to the next."""

    renamed: dict[str, str]
    added: dict[str, Any]  # each new setting, at the value that keeps an older run what it was


CHANGES = [
    Change(
        renamed={},
        added={
            "model.traits": 0,
            "model.context": False,
            "ranker.name": "none",
        },
    )
]
VERSION = len(CHANGES) + 1

# What these models are, whatever the recipe or the flags.
FIXED: dict[str, dict[str, Any]] = {
    "mean": {"model.biases": False},
    "bias": {"model.biases": True},
    "mf": {"train.loss": "squared"},
    "narre": {"train.loss": "squared"},
}

# Token ids and a document's positions are held in 16 bits, which sets two of these limits.
RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, 2**32 - 1),
    "data.seed": (0, 2**32 - 1),
    "data.core": (1, math.inf),
    "data.vocabulary": (1, 65_535),
    "data.dimensions": (1, 1024),
    "data.vector_tokens": (1, math.inf),
    "model.traits": (0, 1024),
    "model.filters": (1, 4096),
    "model.window": (1, 16),
    "model.latent": (1, 4096),
    "model.layers": (1, 100),
    "model.factors": (1, 1024),
    "model.dropout": (0, 0.99),
    "model.document_tokens": (1, 32_000),
    "model.reviews": (1, 1000),
    "model.id_spread": (0, 100),
    "model.penalty": (0, 1000),
    "model.target_steps": (0, math.inf),
    "ranker.width": (8, 1024),
    "ranker.dropout": (0, 0.9),
    "ranker.learning_rate": (1e-12, 1e30),
    "ranker.epochs": (1, math.inf),
    "train.batch_scale": (1, 1024),
    "train.workers": (1, math.inf),
    "train.batch_size": (1, 1_000_000),
    "train.learning_rate": (1e-12, 1e30),
    "train.max_epochs": (1, math.inf),
    "train.patience": (1, math.inf),
    "train.max_steps": (1, math.inf),
    "train.validate_every": (1, math.inf),
    "train.checkpoint_every": (1, math.inf),
}


def flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    """Nested settings, as a dataclass or a mapping, by their dotted names."""
    flat = {}
    for name, value in (tree if isinstance(tree, Mapping) else asdict(tree)).items():
        flat.update(
            flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
        )
    return flat


def show(values: dict[str, Any]) -> str:
    return ", ".join(f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in values.items())


def override[T](settings: T, changes: Mapping[str, Any]) -> T:
    """A copy of `settings` with the values at the given dotted names replaced."""

    def change(node: Any, item: tuple[str, Any]) -> Any:
        (head, _, rest), value = item[0].partition("."), item[1]
        if not is_dataclass(node) or isinstance(node, type) or not hasattr(node, head):
            raise UserError(f"there is no setting {item[0]}")
        return replace(node, **{head: change(getattr(node, head), (rest, value)) if rest else value})

    return reduce(change, changes.items(), settings)


def from_tree(tree: Mapping[str, Any]) -> Settings:
    return override(Settings(), flatten(tree))


def to_record(settings: Settings) -> dict[str, Any]:
    """Settings as a run stores them."""
    return {"version": VERSION} | asdict(settings)


def from_record(record: Mapping[str, Any]) -> Settings:
    """Stored settings of any version up to VERSION."""
    flat = flatten(record)
    if (version := flat.pop("version", 1)) > VERSION:
        raise UserError(f"these settings have version {version}; upgrade transnets to read them")
    for change in CHANGES[version - 1 :]:
        flat = change.added | {change.renamed.get(name, name): value for name, value in flat.items()}
    return override(Settings(), flat)


def added_since(record: Mapping[str, Any]) -> set[str]:
    """The settings that did not exist when `record` was stored."""
    return {name for change in CHANGES[record.get("version", 1) - 1 :] for name in change.added}


def resolve(settings: Settings) -> Settings:
    """Check every value, and let the recipe fill in those left open."""
    flat = flatten(settings)
    for name, (low, high) in RANGES.items():
        if flat[name] is not None and not low <= flat[name] <= high:
            allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
            raise UserError(f"--{name} must be {allowed}, not {flat[name]}")
    for name in ("data.source", "data.corpus", "run.dir", *(f"data.{name}" for name in BESIDE)):
        if flat[name] == "":  # most likely a shell variable that was never set
            raise UserError(f"--{name} is empty")
    if not all(1 <= k <= MOST_CUTOFF for k in settings.ranker.cutoffs or [0]):
        raise UserError(f"--ranker.cutoffs must list numbers from 1 to {MOST_CUTOFF:,}, as in [10,20]")
    if (settings.ranker.width or 0) % 2:
        raise UserError(f"--ranker.width must be even, for two attention heads, not {settings.ranker.width}")
    if settings.data.test and not settings.data.validation:
        raise UserError("--data.test needs --data.validation")
    if settings.data.validation and settings.data.split != "random":
        raise UserError(f"give --data.validation or --data.split {settings.data.split}, not both")
    if (steps := settings.train.max_steps) and steps <= settings.model.target_steps:
        raise UserError(
            f"--train.max_steps {steps} leaves the source network no step after "
            f"--model.target_steps {settings.model.target_steps}"
        )
    left_open = {name: value for name, value in _recipe(settings).items() if flat[name] is None}
    return override(settings, left_open | FIXED.get(settings.model.name, {}))


def _recipe(settings: Settings) -> dict[str, Any]:
    """A baseline of ratings comes without a ranker."""
    return RECIPES[settings.recipe] | (
        {"ranker.name": "none"} if settings.model.name in ("mean", "bias", "mf") else {}
    )


def reopen(settings: Settings) -> Settings:
    """Undo `resolve`: leave open the values that it would fill in again."""
    flat, filled = flatten(settings), _recipe(settings) | FIXED.get(settings.model.name, {})
    return override(settings, {name: None for name, value in filled.items() if flat[name] == value})
