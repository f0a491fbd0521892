"""Train a comparison's models side by side, each as a Ray Train job, and write its tables."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from queue import SimpleQueue
from typing import Any, NamedTuple

from transnets import storage
from transnets.config import Settings, override
from transnets.corpus.store import Corpus
from transnets.errors import UserError
from transnets.experiments.comparison import Scored, compared
from transnets.experiments.folder import ExperimentFolder
from transnets.experiments.lineup import DESIGNS, LEAKY, LEAKY_SOURCE, RANKERS, CompareSettings, lineup
from transnets.experiments.tables import write_tables
from transnets.jobs.paths import locate
from transnets.jobs.placement import capacity, side_by_side
from transnets.jobs.train import Job
from transnets.models.registry import departures, find_model
from transnets.predictor.known import FEWEST_ROWS
from transnets.progress import say, untimed
from transnets.runs.folder import RunFolder
from transnets.runs.watch import Terminal, Tracker
from transnets.training import stages


class Entry(NamedTuple):
    name: str
    run: RunFolder
    settings: Settings


type Outcome = tuple[Entry, Tracker, Exception | None]


@untimed()
def compare(settings: Settings, choice: CompareSettings) -> tuple[str, dict[str, Any]]:
    """Runs that are finished are not trained again, so a second call can add models or seeds."""
    settings = locate(settings)
    folder = ExperimentFolder("compare", settings, may_change=("recipe", "seed"))  # each row has its own
    entries = []
    for name, runs in lineup(settings, choice).items():
        for own in runs:
            _require_known(name, own)
            run = RunFolder(f"{folder.url}/models/{name}/seed-{own.seed}")
            entries.append(Entry(name, run, override(own, {"run.dir": run.url})))

    def guard(corpus: Corpus | None) -> None:
        folder.check(corpus)
        untested = corpus and corpus.manifest.own_splits and corpus.manifest.splits["test"] < FEWEST_ROWS
        if untested or (settings.data.validation and not settings.data.test):
            raise UserError("compare needs test rows: beside --data.validation, give them with --data.test")

    scored: dict[tuple[str, int], Scored] = {}
    failed: dict[str, str] = {}
    with Job(settings, guard).working() as (corpus, tracker):
        folder.claim(corpus)
        slots = side_by_side(settings.train, capacity(settings.train.device), len(entries), choice.parallel)
        say(f"Training {len(entries)} run{'s' * (len(entries) > 1)}, {slots} at a time")
        for done, (entry, tracked, error) in enumerate(_trained(entries, corpus, slots, tracker), 1):
            try:
                scored |= {} if error else _score(entry, corpus, folder.url, LEAKY in choice.models)
            except Exception as raised:
                error = raised
            if error:
                failed[entry.name] = outcome = (str(error).strip() or repr(error)).splitlines()[-1]
            else:
                result = scored[entry.name, entry.settings.seed]
                if result.next_item and (entry.name in RANKERS or result.validation_mse is None):
                    outcome = f"validation NDCG@10 {result.next_item['validation']['ndcg@10']:.4f}"
                else:
                    outcome = f"validation MSE {result.validation_mse:.4f}"
                tracked.add("report.json", storage.read_json(f"{entry.run.url}/report.json"))
            tracked.end("FAILED" if error else "FINISHED")
            say(f"[{done}/{len(entries)}] {entry.name}, seed {entry.settings.seed}: {outcome}")
        if LEAKY_SOURCE in failed and LEAKY in choice.models:
            failed[LEAKY] = f"it needs {LEAKY_SOURCE}"
        rows = defaultdict(list)
        for name, seed in sorted(scored):
            if name not in failed:  # the seeds that survived would flatter it
                rows[name].append(scored[name, seed])
        if not rows:
            raise UserError("every model failed; {} with: {}".format(*min(failed.items())))
        comparison = compared(corpus, choice, rows, failed)
        write_tables(folder.url, comparison)
        tracker.add("comparison.json", comparison)
    return folder.url, comparison


def _require_known(name: str, settings: Settings) -> None:
    try:
        find_model(settings.model.name)
    except UserError as error:
        if name == "default":
            raise
        others = ", ".join(["default", LEAKY, *DESIGNS, *RANKERS])
        raise UserError(f"--compare.models takes {others}, or a model's name; {error}") from None


def _trained(entries: list[Entry], corpus: Corpus, slots: int, tracker: Tracker) -> Iterator[Outcome]:
    """Each entry as its training ends. A thread only waits for Ray, and must not outlive an interrupt."""
    from transnets.jobs.fit import fit  # imports Ray, which a refusal need not wait for

    waiting: SimpleQueue[Entry | None] = SimpleQueue()
    ended: SimpleQueue[Outcome] = SimpleQueue()

    def keep_training() -> None:
        for entry in iter(waiting.get, None):
            own = Tracker(entry.settings, tracker)
            try:
                fit(entry.run, corpus, entry.settings, [Terminal(), own], alone=False)
                ended.put((entry, own, None))
            except Exception as error:
                ended.put((entry, own, error))

    for _ in range(slots):
        threading.Thread(target=keep_training, daemon=True).start()
    for entry in entries:
        try:
            stages.start(entry.run, entry.settings, corpus)
        except Exception as error:  # as for a model of ratings, where there are none
            ended.put((entry, Tracker(entry.settings, tracker), error))
        else:
            waiting.put(entry)
    for _ in range(slots):
        waiting.put(None)
    return (ended.get() for _ in entries)


def _score(entry: Entry, corpus: Corpus, folder: str, with_leaky: bool) -> dict[tuple[str, int], Scored]:
    name, run, seed = entry.name, entry.run, entry.settings.seed
    report, path = run.report() or stages.finish(run, corpus), run.url.removeprefix(f"{folder}/")
    mse, ranked = (report["validation"] or {}).get("mse"), report.get("next_item") or {}
    gains = run.results().array("test_ndcg.npy") if ranked else ()
    changed = {k: v for k, v in departures(run.settings()).items() if (k, v) != ("ranker.name", name)}
    predictions = stages.predict_test_split(run, corpus)
    scored = {(name, seed): Scored(seed, predictions, mse, path, ranked, gains, changed)}
    if with_leaky and name == LEAKY_SOURCE:
        scored[LEAKY, seed] = Scored(seed, stages.predict_test_split(run, corpus, with_test_reviews=True))
    return scored
