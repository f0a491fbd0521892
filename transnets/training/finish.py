"""The end of a run: score its best checkpoint, save that model, and write the report."""

from typing import Any

from transnets import storage
from transnets.corpus.reviews import Split
from transnets.corpus.store import Corpus
from transnets.evaluation.assess import assess
from transnets.evaluation.report import verdict
from transnets.inference.saved import open_scorer, save_model
from transnets.models.layers import IdEmbedding
from transnets.runs.folder import RunFolder
from transnets.training.checkpoints import Checkpoints


def finish(run: RunFolder, corpus: Corpus) -> dict[str, Any]:
    """One process does this, with the scorer that prediction uses, so the worker count cannot touch a figure."""
    settings, checkpoints = run.settings(), Checkpoints(run.url)
    state = checkpoints.latest()
    assert state is not None
    weights = checkpoints.file(state.best_step, "weights")
    scorer, biases = open_scorer(run, corpus, weights, corpus.reviews.rows(Split.TRAIN))
    figures = assess(scorer, biases)
    save_model(run, corpus, weights, scorer.trust)

    against = figures["test"]["baselines"]["biases"]
    uses_ids = any(isinstance(module, IdEmbedding) for module in scorer.model.modules())
    report = {
        "model": settings.model.name,
        "recipe": settings.recipe,
        "seed": settings.seed,
        "steps": state.step,
        "best_step": state.best_step,
        "resumed_from_step": state.resumed_from_step,
        "examples_per_second": state.timed_examples / state.timed_seconds,
        "trust": scorer.trust,
        "shrinkage": biases.shrinkage._asdict(),
        **figures,
        "verdict": verdict(against, against["mse"], uses_ids),
    }
    storage.write_json(f"{run.url}/report.json", report)
    return report
