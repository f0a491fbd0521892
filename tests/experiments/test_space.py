"""Flags and YAML to a search space, and every refusal that comes before Ray."""

import pytest

from transnets.cli import main
from transnets.errors import UserError
from transnets.experiments.space import TuneSettings, checked, data_sets, grid
from transnets.flags import parse, settings_parser


def parsed(*flags):
    settings, extra, given = parse(settings_parser("tune", "", TuneSettings), flags)
    return settings, checked(TuneSettings(**extra), settings, given)


def test_the_default_space_leaves_alone_what_the_user_fixed():
    rest = ["train.learning_rate", "model.dropout", "model.traits", "model.penalty"]
    assert list(parsed()[1].space) == ["model.layers", *rest]
    assert list(parsed("--model.layers", "2")[1].space) == rest
    assert list(parsed("--recipe", "paper")[1].space) == ["model.layers", *rest[:2]]
    assert "model.layers" not in parsed("--model.name", "deepconn")[1].space
    assert list(parsed("--model.name", "mf")[1].space) == ["model.penalty"]
    with pytest.raises(UserError, match=r"deepconn would ignore model\.layers"):
        parsed("--model.name", "deepconn", "--tune.space", "{model.layers: [1, 2]}")
    with pytest.raises(UserError, match="searches it too"):
        parsed("--model.layers", "3", "--tune.space", "{model.layers: [1, 2]}")


def test_a_space_in_yaml_is_typed_like_the_flags(tmp_path):
    (config := tmp_path / "sweep.yaml").write_text(
        "tune:\n  space:\n    train.learning_rate: {low: 1e-4, high: 1, log: true}\n"
        "    model:\n      dropout: [0, 0.5]\n      joint_loss: [true, false]\n    train.loss: [absolute]\n"
    )
    space = parsed("--config", str(config))[1].space
    assert space == {
        "train.learning_rate": {"low": 0.0001, "high": 1.0, "log": True},
        "model.dropout": [0.0, 0.5],
        "model.joint_loss": [True, False],
        "train.loss": ["absolute"],
    }
    assert isinstance(space["train.learning_rate"]["high"], float)


def test_figure_5_is_ten_depths_with_three_seeds():
    settings, tune = parsed("--config", "configs/figure5.yaml")
    assert (settings.recipe, tune.count) == ("paper", 30)
    assert grid(tune)[9:11] == [{"seed": 0, "model.layers": 10}, {"seed": 1, "model.layers": 1}]


def test_the_sweep_over_all_four_needs_one_path():
    flags = ["--config", "configs/sweep-all.yaml", "--data.source", "s3://b/in", "--run.dir", "out"]
    settings, tune = parsed(*flags, "--tune.datasets.az-mov", "/elsewhere/movies.json")
    found = data_sets(tune, settings)
    assert [own.data.name for own in found.values()] == ["yelp17", "az-elec", "az-csj", "az-mov"]
    assert found["az-elec"].data.source == "s3://b/in/reviews_Electronics.json.gz"
    assert found["az-mov"].data.source == "/elsewhere/movies.json"
    assert found["yelp17"].run.dir == "out/yelp17"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["tune", "--tune.trials", "0"], "--tune.trials must be at least 1"),
        (["tune", "--tune.trails", "3"], "did you mean --tune.trials"),
        (["tune", "--tune.space", "{model.layer: [1]}"], "did you mean --model.layers"),
        (["tune", "--tune.space", "{model.layers: [0, 1]}"], "--model.layers must be from 1"),
        (["tune", "--tune.space", "{model.layers: [1.5]}"], "model.layers"),
        (["tune", "--tune.space", "{model.layers: []}"], "must be a list of values"),
        (["tune", "--tune.space", "{model.layers: {low: 3, high: 2}}"], "to a larger one"),
        (["tune", "--tune.space", "{model.dropout: {low: 0, high: 0.5, log: true}}"], "above 0"),
        (["tune", "--tune.space", "{data.core: [1, 5]}"], "not data.core"),
        (["tune", "--tune.space", "{model.name: [transnet, nope]}"], "not 'nope'"),
        (["tune", "--tune.space", "{}"], "nothing to search"),
        (["tune", "--tune.metric", "recall@0"], "as in recall@5"),
        (["tune", "--tune.metric", "mse@5"], "as in recall@5"),
        (["tune", "--tune.metric", "mrr", "--ranker.name", "ease"], "needs a ranker that trains"),
        (["tune", "--tune.metric", "mse", "--tune.space", "{ranker.width: [8]}"], "does not move"),
        (["tune", "--tune.search", "grid"], "a grid needs a list"),
        (["tune", "--tune.seeds", "[0,1]"], "needs --tune.search grid"),
        (["tune", "--model.name", "bias"], "nothing to tune"),
        (["tune", "--tune.datasets", "{../up: x.json}"], "'../up'"),
        (["tune", "--tune.datasets", "{mine: missing.json}"], "missing.json"),
        (["compare", "--compare.models", "[bias,nope]"], "not 'nope'"),
        (["compare", "--compare.models", "[]"], "one model or more"),
        (["compare", "--compare.models", "[deepconn-test-reviews]"], "needs deepconn too"),
        (["compare", "--compare.against", "deepconn-test-reviews"], "a usable model"),
        (["compare", "--compare.seeds", "[1,1]"], "different seeds"),
        (["compare", "--model.name", "deepconn-test-reviews"], "--model.name must be one of"),
        (["compare", "--data.source", "missing.json"], "missing.json"),
    ],
)
def test_bad_input_is_one_line_before_ray(flags, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("transnets.jobs.train.start_ray", pytest.fail)
    assert main([*flags, "--run.dir", str(tmp_path / "run")]) == 2
    (line,) = [
        line for line in capsys.readouterr().err.splitlines() if not line.startswith("No --data.source")
    ]
    assert message in line
    assert not (tmp_path / "run").exists()
