"""The models that `--model.name` can name."""

import os
import pkgutil
import sys
from typing import Any, cast

import torch
from torch import Tensor

from transnets.config import Settings
from transnets.corpus.reviews import Reviews
from transnets.errors import UserError
from transnets.kernels.pool import Pool
from transnets.models.deepconn import DeepConn, DeepConnRevAB
from transnets.models.layers import IdEmbedding
from transnets.models.model import Model
from transnets.models.ratings import Constant, MatrixFactorisation
from transnets.models.transnet import TransNet, TransNetExt

MODELS: dict[str, type[Model]] = {
    "transnet": TransNet,
    "transnet-ext": TransNetExt,
    "deepconn": DeepConn,
    "deepconn-revab": DeepConnRevAB,
    "mf": MatrixFactorisation,
    "bias": Constant,
    "mean": Constant,
}
RECEIVED: dict[str, type[Model]] = {}  # in a worker: users' own classes, as the job's driver has sent them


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
            if name == "user_ids":
                table[:-1][~torch.isin(torch.arange(len(table) - 1), torch.tensor(reviews.user))] = 0
            weights = weights | {f"{name}.table": table}
    model.load_state_dict(weights)
