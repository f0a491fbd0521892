"""The layers after the convolution on a CPU, each as one autograd node.

At these sizes, most of torch's time goes to its dispatch and its tanh. The results differ from torch's
by rounding alone.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from transnets.kernels.lanes import add_product, load, spread, store

COLUMNS = 64  # of a product, held in registers at once for each of four rows


class FusedDense(torch.autograd.Function):
    """tanh(values @ weight + bias), or with no weight, tanh(values + bias)."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor | None, bias: Tensor) -> Tensor:
        x, w = _array(values), None if weight is None else _array(weight)
        sums = (x if w is None else _product(x, w)) + _array(bias)
        context.kept = x, w, np.tanh(sums, out=sums)
        return torch.from_numpy(sums)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> Any:  # type: ignore[override]
        x, w, output = context.kept
        to_sums, to_bias = _through_tanh(output, _array(upstream))
        if w is None:
            return torch.from_numpy(to_sums), None, torch.from_numpy(to_bias)
        return tuple(map(torch.from_numpy, (_product(to_sums, w.T), _product(x.T, to_sums), to_bias)))


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))


@njit(cache=True, nogil=True)
def _through_tanh(output: np.ndarray, upstream: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient before the tanh, and its sum over the rows."""
    before, total = np.empty(output.shape, np.float32), np.zeros(output.shape[1], np.float32)
    for row in range(len(output)):
        for column in range(len(total)):
            before[row, column] = upstream[row, column] * (np.float32(1) - output[row, column] ** 2)
            total[column] += before[row, column]
    return before, total


@njit(cache=True, nogil=True)
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right. A library's sums would depend on its threads."""
    (rows, depth), columns = left.shape, right.shape[1]
    out = np.empty(rows * columns + COLUMNS, np.float32)
    panel = np.zeros((depth, COLUMNS), np.float32)
    for first in range((columns - 1) // COLUMNS * COLUMNS, -1, -COLUMNS):
        for inner in range(depth):
            for column in range(min(COLUMNS, columns - first)):
                panel[inner, column] = right[inner, np.uint64(first + column)]
        for row in range(0, rows, 4):
            i, j, k = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
            a = b = c = d = spread(np.float32(0), COLUMNS)
            for inner in range(depth):
                weights = load(panel, inner * COLUMNS, COLUMNS)
                a = add_product(a, spread(left[row, inner], COLUMNS), weights)
                b = add_product(b, spread(left[i, inner], COLUMNS), weights)
                c = add_product(c, spread(left[j, inner], COLUMNS), weights)
                d = add_product(d, spread(left[k, inner], COLUMNS), weights)
            # The last panel goes first, and spills into the next row, which is written later.
            store(out, row * columns + first, a)
            store(out, i * columns + first, b)
            store(out, j * columns + first, c)
            store(out, k * columns + first, d)
    return out[: rows * columns].reshape(rows, columns)
