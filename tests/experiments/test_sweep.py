"""A sweep's record, its search, its winner and its folder, with made-up validation errors and no Ray."""

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import transnets
from tests.toy import corpus_of, few_reviews, train_here
from transnets import storage
from transnets.config import Settings, override
from transnets.errors import UserError
from transnets.experiments.figure import draw
from transnets.experiments.folder import ExperimentFolder
from transnets.experiments.space import TuneSettings, checked
from transnets.experiments.sweep import MOST_LOSSES, Sweep
from transnets.experiments.winner import beside_default, conclude, describe, points, winner
from transnets.ranking.network import Design


def settings_in(folder, **changes):
    return override(Settings(), {"run.dir": str(folder)} | changes)


def sweep_in(folder, **tune):
    return Sweep(settings := settings_in(folder), checked(TuneSettings(**tune), settings))


def best_of(sweep):
    return winner(sweep, pytest.fail)[0]


def run_next(sweep, mse, status="finished"):
    trial = sweep.next_trial()
    sweep.end(trial, status, [{"step": 500, "mse": mse(trial.values)}, {"step": 600, "mse": 9.0}])
    return trial


def test_the_search_closes_in_on_the_best(tmp_path):
    sweep = sweep_in(tmp_path, trials=30, space={"model.dropout": {"low": 0, "high": 0.9}})
    misses = [run_next(sweep, lambda v: abs(v["model.dropout"] - 0.2)).score for _ in range(30)]
    assert sum(misses[10:]) / 20 < 0.18  # points drawn at random would miss by 0.29
    assert best_of(sweep).score == min(misses)


def test_no_point_is_tried_twice_while_others_are_left(tmp_path):
    sweep = sweep_in(tmp_path, space={"model.layers": {"low": 1, "high": 8}})
    layers = [run_next(sweep, lambda v: v["model.layers"]).values["model.layers"] for _ in range(8)]
    assert sorted(layers) == list(range(1, 9))


def test_a_sweep_goes_on_with_its_unfinished_trials_only(tmp_path):
    sweep = sweep_in(tmp_path, trials=6)
    for status in ("finished", "stopped", "failed", "lost"):
        run_next(sweep, lambda v: 1.0, status)
    running = sweep.next_trial()

    again = sweep_in(tmp_path, trials=6)
    rest = [again.next_trial() for _ in range(again.remaining)]
    assert [trial.number for trial in rest] == [3, 4, 5]
    assert rest[1].values == running.values


def test_a_sweep_can_search_for_a_metric_that_is_better_when_higher(tmp_path):
    settings, space = settings_in(tmp_path), {"ranker.dropout": {"low": 0, "high": 0.9}}
    settings = override(settings, {"ranker.name": "default"})
    arguments = settings, checked(TuneSettings(trials=30, space=space, metric="ndcg"), settings)
    sweep = Sweep(*arguments)
    for _ in range(30):
        trial = sweep.next_trial()
        gain = 1 - abs((trial.values.get("ranker.dropout") or 0.9) - 0.2)
        sweep.end(trial, "finished", [{"step": 500, "ndcg": gain}, {"step": 600, "ndcg": 0.0}])
    scores = [trial["validation_ndcg"] for trial in storage.read_json(f"{tmp_path}/trials.json")]
    assert sum(scores[10:]) / 20 > 0.82  # points drawn at random would get 0.71
    assert points(Sweep(*arguments).trials)[0]["validation_ndcg"] == max(scores)


def test_a_failed_trial_never_wins(tmp_path):
    sweep = sweep_in(tmp_path)
    run_next(sweep, lambda v: 0.1, "failed")
    with pytest.raises(UserError, match="every trial"):
        best_of(sweep)
    assert run_next(sweep, lambda v: 2.0) is best_of(sweep)


def test_a_grid_is_judged_and_drawn_by_the_mean_over_seeds(tmp_path):
    sweep = sweep_in(tmp_path, search="grid", seeds=[0, 1], space={"model.layers": [1, 2]})
    mse = {(1, 0): 0.5, (1, 1): 2.5, (2, 0): 1.2, (2, 1): 1.0}
    while sweep.remaining:
        run_next(sweep, lambda v: mse[v["model.layers"], v["seed"]])
    assert best_of(sweep).values == {"model.layers": 2, "seed": 1}
    line, _, (bars,) = draw(points(sweep.trials)).axes[0].containers[0]
    assert list(line.get_ydata()) == pytest.approx([1.5, 1.1])
    assert bars.get_segments()[0][:, 1] == pytest.approx([1.5 - 2**0.5, 1.5 + 2**0.5])


def test_tensorboard_gets_a_trials_settings_and_its_lowest_error(tmp_path):
    sweep = sweep_in(tmp_path, space={"model.layers": [4], "train.loss": ["squared"]})
    assert run_next(sweep, lambda v: 1.5) is sweep.default  # although it lies outside the space
    assert sweep.default.values == {"model.layers": 2, "train.loss": "squared"}
    sweep.log_start(run_next(sweep, lambda v: 1.5))
    files = sorted(tmp_path.glob("trials/001/events*"))
    start, end = (next(LegacyEventFileLoader(str(file)).Load()).summary.value[0] for file in files)
    hparams = parse_session_start_info_plugin_data(start.metadata.plugin_data.content).hparams
    assert (hparams["model.layers"].number_value, hparams["train.loss"].string_value) == (4, "squared")
    assert (end.tag, end.simple_value) == ("best_validation_mse", 1.5)


def test_a_folder_is_refused_unless_it_holds_the_same_work(tmp_path, corpus):
    url = tmp_path / "sweep"
    ExperimentFolder("tune", settings_in(url), {"tune.search": "grid"}).claim(corpus)
    ExperimentFolder("tune", settings_in(url, **{"train.workers": 2}), {"tune.search": "grid"}).check(corpus)
    other = corpus_of(tmp_path, few_reviews(300))
    for folder, data, message in [
        (ExperimentFolder("tune", settings_in(url, seed=1)), None, "--seed 0, not 1"),
        (ExperimentFolder("tune", settings_in(url), {"tune.search": "optuna"}), None, "--tune.search grid"),
        (ExperimentFolder("tune", settings_in(url)), other, "other data"),
        (ExperimentFolder("compare", settings_in(url)), None, "did not write"),
        (ExperimentFolder("tune", settings_in(tmp_path)), None, "did not write"),
        (ExperimentFolder("tune", settings_in(tmp_path / "reviews.jsonl" / "x")), None, "is a file"),
    ]:
        with pytest.raises(UserError, match=message):
            folder.check(data)


def test_a_grid_resumed_with_its_settings_in_another_order_has_each_point_once(tmp_path):
    space = {"model.layers": [1, 2], "model.window": [2, 3]}
    for order in (space, dict(reversed(space.items()))):
        sweep = sweep_in(tmp_path, search="grid", space=order)
        for _ in range(2):
            run_next(sweep, lambda values: 1.0)
    assert len(points(sweep.trials)) == 4


def test_a_point_cannot_win_on_the_seeds_that_survived(tmp_path):
    sweep = sweep_in(tmp_path, search="grid", seeds=[0, 1], space={"model.layers": [1, 2]})
    for status in ("finished", "finished", "failed", "finished"):
        run_next(sweep, lambda values: values["model.layers"], status)
    assert best_of(sweep).values["model.layers"] == 2


def test_the_winner_is_tested_against_the_default_and_stands_for_its_sweep(tmp_path, corpus):
    settings = settings_in(
        tmp_path, **{"model.name": "deepconn-revab", "recipe": "paper", "train.max_steps": 1}
    )
    sweep = Sweep(settings, checked(TuneSettings(space={"model.biases": [True]}), settings))
    ExperimentFolder("tune", settings).claim(corpus)
    with pytest.raises(UserError, match="unfinished; give its tune command again"):
        transnets.load(tmp_path)
    reports = []
    for trial in sweep.next_trial(), sweep.next_trial():
        changes = {"model.name": "deepconn-revab", "recipe": "paper", "train.max_steps": 1} | trial.values
        reports.append(train_here(sweep.run(trial).url, corpus, changes))
        sweep.end(trial, "finished", [{"step": 1, "mse": reports[-1]["validation"]["mse"]}])

    def printed(best):
        default = beside_default(sweep, best, sweep.default, corpus)
        return describe(sweep.url, conclude(sweep, best, [], reports[best.number], default))

    assert "tuning found nothing better" in printed(sweep.default)
    change = reports[1]["test"]["mse"] / reports[0]["test"]["mse"] - 1
    assert f"it beats the default settings, trial 0: MSE {change:+.2%}" in printed(best_of(sweep))
    assert transnets.load(tmp_path).predictor.settings.model.biases


@pytest.mark.parametrize(
    ("space", "default"),
    [
        ({"ranker.width": [64, 128]}, {"ranker.width": 128}),
        ({"ranker.width": [64, 256]}, None),
        ({"ranker.width": [128], "ranker.epochs": [1, 14]}, None),
        ({"train.max_steps": [5, 10]}, None),
    ],
)
def test_a_grid_has_a_default_only_if_a_point_is_the_untuned_run(tmp_path, space, default):
    sweep = sweep_in(tmp_path, search="grid", metric="ndcg", space=space)
    while sweep.remaining:
        sweep.next_trial()
    assert (sweep.default and sweep.default.values) == default


def test_the_first_trial_has_the_rankers_own_values(tmp_path):
    sweep = sweep_in(tmp_path, space={"ranker.dropout": [0.5], "ranker.epochs": [2]})
    assert sweep.next_trial() is sweep.default
    assert sweep.default.values == {"ranker.dropout": Design().dropout}


def test_the_finished_rankers_of_the_best_few_and_the_default_decide(tmp_path):
    sweep = sweep_in(tmp_path, metric="recall@5")
    for ndcg in (0.1, 0.5, 0.2, 0.4, 0.3):
        sweep.end(sweep.next_trial(), "finished", [{"step": 500, "ndcg": ndcg}])
    assert sweep.settings(sweep.default).ranker.cutoffs == [5, 10]

    def best_by(recalls):
        best, finalists = winner(
            sweep, lambda t: {"next_item": {"validation": {"recall@5": recalls[t.number]}}}
        )
        assert {each["trial"]: each["validation"] for each in finalists} == recalls
        return best.number

    assert best_by({0: 0.5, 1: 0.5, 3: 0.6, 4: 0.7}) == 4
    assert best_by({0: 0.7, 1: 0.7, 3: 0.6, 4: 0.7}) == 0


def test_no_winner_is_named_while_a_lost_trial_might_still_win(tmp_path):
    run_next(sweep_in(tmp_path), lambda v: 1.0)
    for _ in range(MOST_LOSSES - 1):
        run_next(sweep := sweep_in(tmp_path), lambda v: 0.5, "lost")
        with pytest.raises(UserError, match="no winner yet"):
            best_of(sweep)
    trial = run_next(sweep := sweep_in(tmp_path), lambda v: 0.5, "lost")
    assert (trial.number, trial.status, best_of(sweep).number) == (1, "failed", 0)
