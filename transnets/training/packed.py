"""A batch is nested named tuples of tensors. Packed into one run of bytes, it reaches a graph in one copy."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

ALIGNMENT = 16  # bytes, which compiled kernels take for granted


class Packed(NamedTuple):
    memory: Tensor  # uint8
    unpack: Callable[[Tensor], Any]  # from the memory to the batch, whose tensors are views of it


def leaves(tree: Any) -> list[Tensor]:
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree] if isinstance(tree, Tensor) else []


def mapped(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """`tree`, with `function` of each tensor in that tensor's place."""
    if isinstance(tree, tuple):
        return type(tree)(*(mapped(function, branch) for branch in tree))
    return function(tree) if isinstance(tree, Tensor) else tree


def split(block: Any, size: int) -> Iterator[Any]:
    """The batches of `size` rows that make up a block."""
    for start in range(0, len(leaves(block)[0]), size):
        yield mapped(partial(torch.narrow, dim=0, start=start, length=size), block)


def pack(block: Any, size: int) -> Iterator[Packed]:
    """As `split`, but each batch is packed."""
    sources, shapes = leaves(block), mapped(lambda leaf: torch.empty_like(leaf[:size], device="meta"), block)
    starts = [0, *accumulate(leaf.nbytes + -leaf.nbytes % ALIGNMENT for leaf in leaves(shapes))]
    memory = sources[0].new_empty(len(sources[0]) // size, starts[-1], dtype=torch.uint8)
    for source, start in zip(sources, starts, strict=False):
        rows = source.reshape(len(memory), -1).view(torch.uint8)
        unit = torch.uint8 if rows.shape[1] % 8 else torch.int64  # a GPU copies one element a thread
        memory[:, start : start + rows.shape[1]].view(unit).copy_(rows.view(unit))

    def unpack(row: Tensor) -> Any:
        parts = iter(row.tensor_split(starts[1:]))
        return mapped(lambda leaf: next(parts)[: leaf.nbytes].view(leaf.dtype).view(leaf.shape), shapes)

    return (Packed(row, unpack) for row in memory)
