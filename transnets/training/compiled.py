"""On a GPU, `torch.compile` joins the small kernels of a step into fewer."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from transnets.kernels.checks import Agree, passes, require_close

Function = Callable[..., Any]

TOLERANCE = 1e-3  # sums are in another order, and some nearly cancel


def compiled(
    plain: Function, trial: Callable[[Function], dict[str, Tensor]], path: str, agree: Agree
) -> Function:
    """`plain` compiled, if `trial` of either gives the same on every worker, and else `plain` itself.

    A trial must leave no trace, so that a run makes the same steps wherever it was resumed.
    """
    made: list[Function] = []

    def check() -> None:
        expected = trial(plain)
        # Otherwise the order of a sum is chosen by timing it, and a run could not be repeated.
        made.append(torch.compile(plain, fullgraph=True, dynamic=False, options={"deterministic": True}))
        with warnings.catch_warnings(action="ignore"):  # the compiler's advice is not for a run's report
            results = trial(*made)
        for name, found in results.items():
            require_close(found, expected[name], TOLERANCE, name)

    return made[0] if passes(check, path, agree) else plain
