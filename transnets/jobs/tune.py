"""The whole sweep, for one data set or several: check the request, run the trials, and test the winner."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from transnets import storage
from transnets.config import Settings, override
from transnets.corpus.store import Corpus
from transnets.experiments.folder import ExperimentFolder
from transnets.experiments.space import TuneSettings, checked, data_sets
from transnets.experiments.sweep import Sweep, Trial
from transnets.experiments.winner import beside_default, conclude, winner
from transnets.jobs.paths import locate
from transnets.jobs.placement import capacity, side_by_side
from transnets.jobs.train import Job
from transnets.models.registry import find_model
from transnets.predictor.known import can_rate
from transnets.progress import say, untimed
from transnets.runs.watch import Terminal
from transnets.training import stages


@untimed()
def tune(settings: Settings, asked: TuneSettings, given: Collection[str] = ()) -> dict[str, dict[str, Any]]:
    """Each sweep's folder and result. `given` names the user's own settings."""
    search = checked(asked, settings, given)
    for name in (search.space or {}).get("model.name", [settings.model.name]):
        find_model(name)
    if not search.datasets:
        settings = locate(settings)
        return {str(settings.run.dir): _sweep(settings, asked, given)}

    settings = locate(override(settings, {"data.source": settings.data.source or "."}))
    sweeps = {name: locate(own) for name, own in data_sets(search, settings).items()}
    root = ExperimentFolder("tune", settings, search.fixed | {"tune.datasets": "given"})
    root.check()
    asked = replace(asked, datasets=None)
    for own in sweeps.values():  # a wrong path to the last must not show only after hours on the first
        Job(own, _folder(own, checked(asked, own, given)).check)
    root.claim()
    results = {name: _sweep(own, asked, given) for name, own in sweeps.items()}
    winners = {
        name: result["best"]
        | {f"{split}_mse": (result["report"][split] or {}).get("mse") for split in ("validation", "test")}
        for name, result in results.items()
    }
    storage.write_json(f"{root.url}/winners.json", winners)
    return {f"{root.url}/{name}": result for name, result in results.items()}


def _folder(settings: Settings, search: TuneSettings) -> ExperimentFolder:
    return ExperimentFolder("tune", settings, search.fixed | {"tune.datasets": "unset"})


def _sweep(settings: Settings, asked: TuneSettings, given: Collection[str]) -> dict[str, Any]:
    search = checked(asked, settings, given)

    def guard(corpus: Corpus | None) -> None:
        nonlocal search
        if corpus and not can_rate(corpus.reviews):
            search = checked(asked, settings, given, rated=False)
        _folder(settings, search).check(corpus)

    job, result = Job(settings, guard), f"{settings.run.dir}/result.json"
    if job.prepared and storage.exists(result) and not Sweep(settings, search).remaining:
        return storage.read_json(result)

    with job.working() as (corpus, tracker):
        from transnets.jobs.fit import fit  # imports Ray, which a refusal need not wait for
        from transnets.jobs.trials import run_trials

        _folder(settings, search).claim(corpus)
        sweep = Sweep(settings, search)
        if sweep.remaining:
            storage.remove(result)
            slots = side_by_side(
                settings.train, capacity(settings.train.device), sweep.remaining, search.parallel
            )
            total = max(search.count, len(sweep.trials))
            say(f"{sweep.remaining} of {total} trials to run, {slots} at a time")
            run_trials(sweep, corpus, slots, tracker)

        def finished(trial: Trial) -> dict[str, Any]:
            run, own = sweep.run(trial), sweep.settings(trial)
            if report := run.report():
                return report
            say(f"Finishing trial {trial.number}")
            stages.start(
                run, own, corpus
            )  # a trial has only the part that is searched for, and may be stopped
            fit(run, corpus, own, [Terminal()], alone=False)
            return stages.finish(run, corpus)

        (best, finalists), default = winner(sweep, finished), sweep.default
        report, beside = finished(best), None
        if default and default.scored:
            finished(default)
            beside = beside_default(sweep, best, default, corpus)
        outcome = conclude(sweep, best, finalists, report, beside)
        tracker.add("result.json", outcome)
        return outcome
