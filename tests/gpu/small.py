"""A small training run on generated reviews."""

import torch

from benchmarks.gpu_data import example_tables, generated_reviews, generated_vectors
from transnets.config import Settings, override, resolve
from transnets.corpus.histories import Histories, Index
from transnets.corpus.reviews import Split
from transnets.kernels.checks import FALLBACKS
from transnets.kernels.pool import Pool
from transnets.models.registry import build_model
from transnets.training.batches import batches
from transnets.training.captured import WARM_UP_STEPS
from transnets.training.process_group import ProcessGroup
from transnets.training.update import Update

BATCH, STEPS = 6, WARM_UP_STEPS + 5
REVIEWS = generated_reviews(200, words=50, mean_tokens=6)
SIZES = {"model.filters": 5, "model.latent": 4, "model.factors": 2, "model.document_tokens": 20}


def fallbacks(recwarn):
    return [text for each in recwarn if (text := str(each.message)).startswith(tuple(FALLBACKS.values()))]


def make_update(device, name="transnet-ext", graph=True, group=None, precision="exact", long=False):
    changes = SIZES | {"model.name": name, "train.precision": precision}
    settings = resolve(override(Settings(recipe="paper"), changes))
    pool = Pool(generated_vectors(50, 8).to(device), exact=True)
    model = build_model(settings, pool, REVIEWS)
    update = Update(model, settings, group or ProcessGroup(), BATCH, graph, long)
    if device.type == "cpu":  # a tape and a compiler see torch's operations only
        pool.kernel = None
        model.apply(lambda module: setattr(module, "fused", False))
    return update


def make_batches(device, steps=STEPS, group=None, packed=False):
    histories = Histories(Index(REVIEWS, REVIEWS.rows(Split.TRAIN)), SIZES["model.document_tokens"], device)
    share = (group or ProcessGroup()).share(BATCH)
    tables = [table[share] for table in example_tables(REVIEWS, BATCH, steps)]
    return list(batches(tables, len(tables[0]), histories.device, histories, None, packed=packed))


def train(update, batches, first=0):
    """Every step's losses, read only after the last step, as the training loop reads them."""
    kept = [update(batch, step) for step, batch in enumerate(batches, first)]
    return torch.stack([torch.stack(list(losses.values())) for losses in kept]).cpu()


def assert_same_state(found, expected, tolerance=1e-6):
    torch.testing.assert_close(
        found.tensors(), expected.tensors(), rtol=tolerance, atol=tolerance, check_device=False
    )
