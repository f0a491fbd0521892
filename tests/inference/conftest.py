import json

import pytest

import transnets
from tests.toy import train_here
from transnets.evaluation.trust import Trust


@pytest.fixture(scope="session")
def trusting(corpus, tmp_path_factory):
    """A run in which both of the text's terms have a large say, whatever validation made of them."""
    folder = tmp_path_factory.mktemp("trusting")
    with pytest.MonkeyPatch.context() as patch:
        trusts = [Trust(5.0), Trust(1.0)]
        patch.setattr("transnets.training.finishing.weigh", lambda *_: trusts)
        train_here(
            folder, corpus, {"train.max_steps": 60, "train.batch_size": 100, "train.learning_rate": 0.01}
        )
    assert json.loads((folder / "report.json").read_text())["trust"] == {"network": 5, "word_layer": 1}
    return folder


@pytest.fixture(scope="session")
def model(trusting):
    return transnets.load(trusting)
