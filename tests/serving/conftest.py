import json

import pytest

import transnets
from tests.toy import train_here
from transnets.predictor.stacking import Weight


@pytest.fixture(scope="session")
def trusting(corpus, tmp_path_factory):
    """A run in which both of the text's terms have their full say, whatever validation made of them."""
    folder = tmp_path_factory.mktemp("trusting")
    with pytest.MonkeyPatch.context() as patch:
        weights = {"network": Weight(1.0), "word_layer": Weight(1.0)}
        patch.setattr("transnets.predictor.stacking.stack", lambda *_: weights)
        train_here(
            folder, corpus, {"train.max_steps": 60, "train.batch_size": 100, "train.learning_rate": 0.01}
        )
    assert json.loads((folder / "report.json").read_text())["trust"].items() >= {
        ("network", 1),
        ("word_layer", 1),
    }
    return folder


@pytest.fixture(scope="session")
def model(trusting):
    return transnets.load(trusting)
