"""The models that `--model.name` can name."""

from collections.abc import Callable

import torch

from transnets.config import ModelSettings, Settings
from transnets.corpus.reviews import Reviews
from transnets.errors import UserError
from transnets.kernels.pool import Pool
from transnets.models.deepconn import DeepConn, DeepConnRevAB
from transnets.models.model import Model
from transnets.models.ratings import Constant, MatrixFactorisation
from transnets.models.transnet import TransNet, TransNetExt

Builder = Callable[[ModelSettings, Pool, Reviews], Model]

MODELS: dict[str, Builder] = {
    "transnet": TransNet,
    "transnet-ext": TransNetExt,
    "deepconn": DeepConn,
    "deepconn-revab": DeepConnRevAB,
    "mf": MatrixFactorisation,
    "bias": Constant,
    "mean": Constant,
}


def find_model(name: str) -> Builder:
    if name not in MODELS:
        raise UserError(f"--model.name must be one of {', '.join(MODELS)}, not {name!r}")
    return MODELS[name]


def build_model(settings: Settings, pool: Pool, reviews: Reviews) -> Model:
    """A new model on the pool's device. Its weights depend on the seed alone, so all workers start alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = find_model(settings.model.name)(settings.model, pool, reviews)
    return model.to(pool.vectors.device)
