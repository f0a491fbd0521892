"""How comparisons and sweeps train one of their runs."""

from transnets.config import Settings
from transnets.corpus.store import Corpus
from transnets.runs.folder import RunFolder
from transnets.training.order import training_order


def fit_among_others(run: RunFolder, settings: Settings, corpus: Corpus) -> None:
    """Only the workers reserve cores, and all of a run's at once, so runs may queue but cannot deadlock."""
    from transnets.jobs.fit import fit  # imports Ray, which must wait for start_ray()

    fit(run, corpus, settings.train, training_order(settings, corpus).batch_size, alone=False)
