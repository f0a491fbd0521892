"""The whole sweep, for one data set or several: check the request, run the trials, and test the winner."""

from typing import Any

from transnets import storage
from transnets.config import Settings, override
from transnets.experiments.folder import ExperimentFolder
from transnets.experiments.space import TuneSettings, data_sets
from transnets.experiments.sweep import Sweep, Trial
from transnets.experiments.winner import beside_default, conclude, winner
from transnets.jobs.paths import locate
from transnets.jobs.placement import capacity, side_by_side
from transnets.jobs.train import Job
from transnets.models.registry import find_model
from transnets.progress import say
from transnets.runs.watch import Terminal
from transnets.training import stages


def tune(settings: Settings, search: TuneSettings) -> dict[str, dict[str, Any]]:
    """Each sweep's folder and result. `search` comes from `checked`."""
    for name in (search.space or {}).get("model.name", [settings.model.name]):
        find_model(name)
    if not search.datasets:
        settings = locate(settings)
        return {str(settings.run.dir): _sweep(settings, search)}

    settings = locate(override(settings, {"data.source": settings.data.source or "."}))
    sweeps = {name: locate(own) for name, own in data_sets(search, settings).items()}
    root = ExperimentFolder("tune", settings, search.fixed | {"tune.datasets": "given"})
    root.check()
    for own in sweeps.values():  # a wrong path to the last must not show only after hours on the first
        Job(own, _folder(own, search).check)
    root.claim()
    results = {name: _sweep(own, search) for name, own in sweeps.items()}
    winners = {
        name: result["best"]
        | {f"{split}_mse": (result["report"][split] or {}).get("mse") for split in ("validation", "test")}
        for name, result in results.items()
    }
    storage.write_json(f"{root.url}/winners.json", winners)
    return {f"{root.url}/{name}": result for name, result in results.items()}


def _folder(settings: Settings, search: TuneSettings) -> ExperimentFolder:
    return ExperimentFolder("tune", settings, search.fixed | {"tune.datasets": "unset"})


def _sweep(settings: Settings, search: TuneSettings) -> dict[str, Any]:
    folder = _folder(settings, search)
    job, result = Job(settings, folder.check), f"{folder.url}/result.json"
    if job.prepared and storage.exists(result) and not Sweep(settings, search).remaining:
        return storage.read_json(result)

    with job.working() as (corpus, tracker):
        from transnets.jobs.fit import fit  # imports Ray, which a refusal need not wait for
        from transnets.jobs.trials import run_trials

        folder.claim(corpus)
        sweep = Sweep(settings, search)
        if sweep.remaining:
            storage.remove(result)
            slots = side_by_side(
                settings.train, capacity(settings.train.device), sweep.remaining, search.parallel
            )
            total = max(search.count, len(sweep.trials))
            say(f"{sweep.remaining} of {total} trials to run, {slots} at a time")
            run_trials(sweep, corpus, slots, tracker)
        best, default = winner(sweep), sweep.default

        def finished(trial: Trial) -> dict[str, Any]:
            run = sweep.run(trial)
            fit(run, corpus, sweep.settings(trial), [Terminal()], alone=False)  # in case it was stopped early
            return run.report() or stages.finish(run, corpus)

        say(f"Scoring the winner, trial {best.number}")
        report, beside = finished(best), None
        if default and default.scored:
            finished(default)
            beside = beside_default(sweep, best, default, corpus)
        outcome = conclude(sweep, best, report, beside)
        tracker.add("result.json", outcome)
        return outcome
