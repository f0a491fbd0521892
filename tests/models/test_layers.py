from itertools import combinations

import pytest
import torch

from tests.toy import settings_with
from transnets.kernels.pool import Pool
from transnets.models.layers import FactorisationMachine
from transnets.models.registry import build_model


def test_the_factorisation_machine_sums_over_pairs():
    machine, z = FactorisationMachine(6, settings_with({"recipe": "paper"}).model), torch.randn(4, 6)
    machine.factors.data.normal_()
    v = machine.factors
    pairs = sum(v[i] @ v[j] * z[:, i] * z[:, j] for i, j in combinations(range(6), 2))
    torch.testing.assert_close(machine(z), machine.offset + z @ machine.linear + pairs)


def test_the_paper_recipe_has_the_papers_settings_and_starting_values(corpus):
    settings = settings_with({"recipe": "paper", "model.name": "transnet-ext"})
    train, model = settings.train, settings.model
    assert (train.batch_size, train.learning_rate, train.loss) == (500, 0.002, "absolute")
    assert (model.biases, model.dropout, model.document_tokens) == (False, 0.5, 1000)
    assert (settings.data.vocabulary, train.validate_every) == (50_000, 1000)

    weights = build_model(settings, Pool(torch.from_numpy(corpus.vectors), True), corpus.reviews).state_dict()
    normal = {"transform.0.weight": (100, 50), "transform.1.weight": (50, 50)}
    for name in ("target", "user", "item"):
        normal |= {f"{name}_encoder.filters": (100, 3, 64), f"{name}_encoder.dense.weight": (100, 50)}
    normal |= {"target_machine.factors": (50, 8), "source_machine.factors": (150, 8)}
    for name, shape in normal.items():
        values, deviation = weights.pop(name), 0.001 if "factors" in name else 0.1
        assert values.shape == shape
        assert values.abs().max() <= 2 * deviation
        assert values.std() == pytest.approx(0.88 * deviation, rel=0.1)  # of a normal cut at two deviations
    for name in ("user_ids.table", "item_ids.table"):
        assert [float(end) for end in weights.pop(name).aminmax()] == pytest.approx([-1, 1], abs=0.01)
    for name, values in weights.items():
        assert (values == (0.001 if "linear" in name else 0.1)).all(), name
