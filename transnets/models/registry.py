"""The models that `--model.name` can name."""

import os
import pkgutil
import sys
from typing import Any, cast

import torch
from torch import Tensor

from transnets.config import ModelSettings, RankerSettings, Settings, flatten, resolve
from transnets.corpus.reviews import Reviews
from transnets.errors import UserError
from transnets.kernels.pool import Pool
from transnets.models.deepconn import DeepConn, DeepConnRevAB
from transnets.models.layers import IdEmbedding
from transnets.models.model import Model
from transnets.models.narre import Narre
from transnets.models.ratings import Constant, MatrixFactorisation
from transnets.models.transnet import TransNet, TransNetExt

MODELS: dict[str, type[Model]] = {
    "transnet": TransNet,
    "transnet-ext": TransNetExt,
    "deepconn": DeepConn,
    "deepconn-revab": DeepConnRevAB,
    "narre": Narre,
    "mf": MatrixFactorisation,
    "bias": Constant,
    "mean": Constant,
}
RECEIVED: dict[str, type[Model]] = {}  # in a worker: users' own classes, as the job's driver has sent them
SHAPING = [
    *(f"model.{name}" for name in flatten(ModelSettings()) if name != "name"),
    "train.loss",
    "train.learning_rate",
]
RANKING = {f"ranker.{name}" for name in flatten(RankerSettings()) if name not in ("name", "cutoffs")}
TRAINED_RANKERS = ("default", "sasrec")  # the others take none of RANKING


def find_model(name: str) -> type[Model]:
    """One of MODELS, or a user's own class by its import path, which may start in the working directory."""
    if found := MODELS.get(name) or RECEIVED.get(name):
        return found
    if "." not in name or name.startswith("__main__"):  # a worker has another __main__
        raise UserError(
            f"--model.name must be one of {', '.join(MODELS)}, or a class in a module that can be imported, "
            f"as in my_package.MyModel; not {name!r}"
        )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import the model {name}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise UserError(f"the model {name} is no subclass of transnets.models.model.Model")
    return found


def ignored(settings: Settings) -> set[str]:
    """Those of SHAPING and RANKING that would change nothing."""
    model, takes = resolve(settings).model, find_model(settings.model.name).takes
    unused = set() if takes is None else set(SHAPING) - takes
    if not model.biases:
        unused |= {"model.traits", "model.context"}
    if takes and "model.word_layer" in takes and not model.word_layer:
        unused.add("model.penalty")
    return unused if resolve(settings).ranker.name in TRAINED_RANKERS else unused | RANKING


def _usual(settings: Settings) -> dict[str, Any]:
    return flatten(resolve(Settings(settings.recipe, model=ModelSettings(settings.model.name))))


def refuse_ignored(settings: Settings) -> None:
    """`settings` are as the user gave them, before `resolve`."""
    given, usual = flatten(settings), _usual(settings)
    for name in sorted(ignored(settings)):
        if given[name] not in (None, usual[name]):
            if name in RANKING:
                ranker = resolve(settings).ranker.name
                raise UserError(f"--ranker.name {ranker} would ignore --{name}; leave it out")
            takes = find_model(settings.model.name).takes
            needed = "model.word_layer" if name == "model.penalty" else "model.biases"
            why = f" without --{needed}" if takes is None or name in takes else ""
            raise UserError(f"{settings.model.name} would ignore --{name}{why}; leave it out")


def departures(settings: Settings) -> dict[str, Any]:
    """The settings that shape the model or its step, and are not the recipe's."""
    given, usual = flatten(settings), _usual(settings)
    batch = ["train.batch_size", "train.batch_scale"] if find_model(settings.model.name).reads else []
    names = {*SHAPING, *batch, "ranker.name", *RANKING} - ignored(settings)
    return {name: value for name, value in given.items() if name in names and value != usual[name]}


def require_allowed(name: str, allowed: str | None) -> None:
    """Importing runs code, so a stored run cannot choose what is imported."""
    if name not in MODELS and name != allowed:
        raise UserError(
            f"this run's model is the class {name!r}, and loading it would import that code. "
            "If you trust it, give its name with --allow_model, or in Python as allow_model="
        )


def build_model(settings: Settings, pool: Pool, reviews: Reviews) -> Model:
    """A new model on the pool's device. Its weights depend on the seed alone, so all workers start alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = cast(Any, find_model(settings.model.name))(settings.model, pool, reviews)
    return model.to(pool.vectors.device)


def inherit(model: Model, weights: dict[str, Tensor], reviews: Reviews) -> None:
    """Start from an older run's `weights`. A new id starts afresh, and a forgotten user has zeros."""
    for name, module in model.named_modules():
        if isinstance(module, IdEmbedding):
            old, table = weights[f"{name}.table"], module.table.cpu().clone()
            table[: min(len(old), len(table)) - 1], table[-1] = old[: min(len(old), len(table)) - 1], old[-1]
            if name in ("user_ids", "item_tower.others"):
                table[:-1][~torch.isin(torch.arange(len(table) - 1), torch.tensor(reviews.user))] = 0
            weights = weights | {f"{name}.table": table}
    model.load_state_dict(weights)
