"""Learn recommendations from review text with TransNets (Catherine and Cohen, 2017)."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transnets.corpus.store import Corpus
    from transnets.jobs.api import Run
    from transnets.predictor.predictor import View
    from transnets.serving.recommender import Recommender


def train(
    reviews: Any = None,
    run: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    callbacks: Sequence[Any] = (),
) -> "Run":
    """Train a model as `transnets train` does. A run that has begun goes on, and a finished one is returned.

    Args:
        reviews: A path or s3:// URL, a pandas, Polars or Arrow table, a Ray Dataset, or a prepared corpus.
        run: The run's folder. If unset, a new one under $TRANSNETS_STORAGE/runs.
        settings: The command's settings, dotted or nested, as in {"train.workers": 2}.
        callbacks: Objects of `ray.train.UserCallback`, which hear the workers' metrics and checkpoints.
    """
    from transnets.jobs import api

    return api.train(reviews, run, settings, callbacks)


def update(
    run: str | os.PathLike[str],
    reviews: Any = None,
    new_run: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    catalogue: Any = None,
    forget: Any = None,
    allow_model: str | None = None,
) -> "Run":
    """A new run that goes on from a finished one, as `transnets update` does. `run` is not changed.

    Args:
        reviews: New reviews: a path, or a pandas, Polars or Arrow table.
        new_run: The new run's folder. If unset, a new one under $TRANSNETS_STORAGE/runs.
        settings: How to read the changes and where to train, as in {"train.workers": 2}.
        catalogue: New or changed items: a path or a table.
        forget: Users to remove: a path or a table with `user_id`, or a list of ids.
    """
    from transnets.jobs import api

    changes = {"reviews": reviews, "catalogue": catalogue, "forget": forget, "allow_model": allow_model}
    return api.update(os.fspath(run), new_run, settings, **changes)


def prepare(
    reviews: Any, corpus: str | os.PathLike[str] | None = None, settings: Mapping[str, Any] | None = None
) -> "Corpus":
    """The corpus of `reviews`, in the folder `corpus` or the cache. The arguments are as for `train`."""
    from transnets.jobs import api

    return api.prepare(reviews, corpus, settings)


def load(run: str | os.PathLike[str], view: "View" = "all", allow_model: str | None = None) -> "Recommender":
    """The model of a finished run, from a local folder or a bucket. Ray is not needed.

    A run of a model class of your own is loaded only if `allow_model` is that class's import path.
    """
    from transnets.serving.recommender import Recommender  # torch is slow to import

    return Recommender.open(os.fspath(run), view, allow_model)
