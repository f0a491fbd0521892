"""Learn recommendations from review text with TransNets (Catherine and Cohen, 2017)."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transnets.inference.recommender import Recommender, View


def load(run: str | os.PathLike[str], view: "View" = "all") -> "Recommender":
    """The model of a finished run, from a local folder or a bucket. Ray is not needed."""
    from transnets.inference.recommender import Recommender  # torch is slow to import

    return Recommender(os.fspath(run), view)
