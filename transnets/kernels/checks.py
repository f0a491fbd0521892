"""A GPU path is taken only after it has matched its reference on the GPU at hand."""

import warnings
from collections.abc import Callable

import torch

# Given whether this worker's check passed, says whether every worker's did.
Agree = Callable[[bool], bool]

TRITON_DEVICES = ("cuda",)
FALLBACKS = {
    "gpu_kernel": "Encoding text in plain torch, not with the GPU kernel",
    "packed_scores": "Finding each filter's highest score and its position separately",
    "one_launch": "Scoring each text in a launch of its own",
    "compiled_layers": "Running the dense layers without torch.compile",
    "compiled_rows": "Updating the id embeddings without torch.compile",
    "gpu_join": "Joining documents on the CPU",
    "cuda_graph": "Training without a CUDA graph",
}

fast_paths: dict[str, bool] = {}  # whether this process took each one that it has tried
switched_off: set[str] = set()  # by a benchmark, on every worker alike


def alone(passed: bool) -> bool:
    return passed


def runs_triton(device: torch.device) -> bool:
    return device.type in TRITON_DEVICES


def passes(check: Callable[[], None], path: str, agree: Agree) -> bool:
    """Whether `check` of a fast path ran through on every worker. One on which it raised warns of why."""
    if path in switched_off:
        return False
    passed = True
    try:
        check()
    except Exception as error:  # Triton, its C compiler and the driver each fail in their own way
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        warnings.warn(f"{FALLBACKS[path]}: {reason}", stacklevel=2)
        passed = False
    fast_paths[path] = agree(passed)
    return fast_paths[path]


def require_close(found: torch.Tensor, expected: torch.Tensor, tolerance: float, what: str) -> None:
    """`tolerance` is a share of the largest expected value. Nothing is close to a NaN."""
    error, scale = float((found - expected).abs_().max()), float(expected.abs().max())
    if not error <= tolerance * scale:
        raise ArithmeticError(f"{what} differed from the reference by {error:.2g}, at a scale of {scale:.2g}")
