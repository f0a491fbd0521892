import pytest

from tests.toy import CPU
from transnets.jobs.placement import Capacity, Nodes
from transnets.training import stages


@pytest.fixture
def without_ray(monkeypatch):
    """`compare` and `tune` train in this process."""

    def fit(run, corpus, *_, **__):
        if not stages.trained(run):
            stages.learn(run, corpus, CPU)

    def run_trials(sweep, corpus, *_):
        while sweep.remaining:
            run = sweep.run(trial := sweep.next_trial())
            stages.start(run, sweep.settings(trial), corpus, sweep.metric)
            stages.learn(run, corpus, CPU, only=sweep.metric)
            sweep.end(trial, "finished", stages.learners(run)[sweep.metric].latest().validations)

    monkeypatch.setattr("transnets.jobs.trials.run_trials", run_trials)
    monkeypatch.setattr("transnets.jobs.fit.fit", fit)
    monkeypatch.setattr("transnets.jobs.session.is_private", lambda: False)
    for name in ("start_ray", "require_shared"):
        monkeypatch.setattr(f"transnets.jobs.train.{name}", lambda *_: None)
    for job in ("train", "compare", "tune"):
        monkeypatch.setattr(f"transnets.jobs.{job}.capacity", lambda _: Capacity(*[(Nodes(1, 0),)] * 2))
