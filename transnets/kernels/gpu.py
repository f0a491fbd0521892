"""Convolution and maximum on a GPU, in Triton.

A program slides one tile of filters over one document. It gathers the word vectors of a block of windows,
multiplies them by the filters on tensor cores, and keeps only each filter's maximum and its position.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from transnets.kernels.documents import Documents

SMALLEST_TILE = 16  # of a product on tensor cores
RESIDENT_DEPTH = 192  # filters with up to this many weights (t × d) are loaded once a document


class GpuKernel:
    """It also takes a stack of weights, [g, m, t, d], and then as many equal runs of documents.

    If `packed`, a score that is not exact holds its position in its last 6 bits: one maximum finds both.
    """

    def __init__(self, vectors: Tensor, packed: bool = False) -> None:
        self._floats, self.packed = vectors.contiguous(), packed
        # Word vectors have unit length, so float16 has the range, and three more bits than bfloat16.
        self._halves = self._floats.half()

    def forward(self, documents: Documents, weight: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
        tokens, lengths = (tensor.contiguous() for tensor in documents)
        vectors = self._floats if exact else self._halves
        filters, window, dimensions = weight.shape[-3:]
        scores = torch.empty(len(lengths), filters, device=weight.device)
        positions = torch.empty_like(scores, dtype=torch.int16)
        # Without tensor cores, a product's operands take registers too.
        tile, depth = _tile(filters, 64 if exact else 128), _tile(dimensions, 16 if exact else 64)
        slices = window * triton.cdiv(dimensions, depth)
        with torch.cuda.device_of(weight):
            _pool[len(lengths), triton.cdiv(filters, tile)](
                tokens,
                lengths,
                vectors,
                weight.to(vectors.dtype).contiguous(),
                scores,
                positions,
                tokens.shape[1],
                len(lengths) // weight.shape[:-3].numel(),
                *weight.shape[-3:],
                FILTERS=tile,
                WINDOWS=64,
                DEPTH=depth,
                UNROLLED=slices if not exact and slices * depth <= RESIDENT_DEPTH else 1,
                PACKED=self.packed and not exact,
                num_warps=4,
                num_stages=2,  # a third would leave shared memory for only one program at a time
            )
        return scores, positions

    def backward(
        self, documents: Documents, positions: Tensor, upstream: Tensor, shape: torch.Size, exact: bool
    ) -> Tensor:
        tokens, lengths = (tensor.contiguous() for tensor in documents)
        groups, (filters, window, dimensions) = shape[:-3].numel(), shape[-3:]
        gradient = torch.empty(shape, device=upstream.device)
        depth = _tile(dimensions, 64)
        with torch.cuda.device_of(upstream):
            _gather_gradient[groups * filters, window, triton.cdiv(dimensions, depth)](
                tokens,
                lengths,
                self._floats,
                positions,
                upstream.contiguous(),
                gradient,
                len(tokens) // groups,
                tokens.shape[1],
                *shape[-3:],
                DOCUMENTS=128,
                DEPTH=depth,
                num_warps=8,
            )
        return gradient


def _tile(size: int, largest: int) -> int:
    return min(max(triton.next_power_of_2(size), SMALLEST_TILE), largest)


# Nothing about the documents selects a variant, so the code that passed the check is the code that runs.
@triton.jit(do_not_specialize=["tokens", "lengths", "limit", "count"])
def _pool(
    tokens: tl.tensor,
    lengths: tl.tensor,
    vectors: tl.tensor,
    weight: tl.tensor,
    scores: tl.tensor,
    positions: tl.tensor,
    limit: tl.tensor,
    count: tl.tensor,
    m: tl.constexpr,
    t: tl.constexpr,
    d: tl.constexpr,
    FILTERS: tl.constexpr,
    WINDOWS: tl.constexpr,
    DEPTH: tl.constexpr,
    UNROLLED: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    """A slice is DEPTH elements of one tap. If all are unrolled, the weights are loaded only once."""
    TAP_SLICES: tl.constexpr = (d + DEPTH - 1) // DEPTH
    document = tl.program_id(0).to(tl.int64)
    filters = tl.program_id(1) * FILTERS + tl.arange(0, FILTERS)
    tokens += document * limit
    weight += tl.program_id(0) // count * (m * t * d)
    length = tl.load(lengths + document)
    windows = tl.maximum(length - t + 1, 1)

    best = tl.full([FILTERS], float("-inf"), tl.float32)
    best_at = tl.zeros([FILTERS], tl.int32)
    for first in range(0, windows, WINDOWS):
        places = first + tl.arange(0, WINDOWS)
        block = tl.zeros([FILTERS, WINDOWS], tl.float32)
        for group in range(t * TAP_SLICES // UNROLLED):
            for member in tl.static_range(UNROLLED):
                index = group * UNROLLED + member
                tap, elements = index // TAP_SLICES, index % TAP_SLICES * DEPTH + tl.arange(0, DEPTH)
                # Past a document's end stands token 0, the zero vector.
                words = tl.load(tokens + places + tap, places + tap < length, 0).to(tl.int32)
                gathered = tl.load(vectors + words[None, :] * d + elements[:, None], elements[:, None] < d, 0)
                taps = tl.load(
                    weight + (filters[:, None] * t + tap) * d + elements[None, :],
                    (filters[:, None] < m) & (elements[None, :] < d),
                    0,
                )
                block = tl.dot(taps, gathered, block, input_precision="ieee")  # which float16 ignores

        # Filters are the rows, because four neighbouring threads hold a whole row of a product.
        if PACKED:  # past the last window the mark makes a NaN, which the maximum passes over
            marks = tl.where(tl.arange(0, WINDOWS) < windows - first, WINDOWS - 1 - tl.arange(0, WINDOWS), -1)
            marked = block.to(tl.int32, bitcast=True) & -WINDOWS | marks[None, :]
            bits = tl.max(marked.to(tl.float32, bitcast=True), axis=1).to(tl.int32, bitcast=True)
            highest = (bits & -WINDOWS).to(tl.float32, bitcast=True)
            highest_at = first + (~bits & WINDOWS - 1)
        else:
            block = tl.where(places[None, :] < windows, block, float("-inf"))
            highest = tl.max(block, axis=1)
            highest_at = tl.min(tl.where(block == highest[:, None], places[None, :], windows), axis=1)
        best_at = tl.where(highest > best, highest_at, best_at)
        best = tl.maximum(best, highest)

    tl.store(scores + document * m + filters, best, filters < m)
    tl.store(positions + document * m + filters, best_at.to(tl.int16), filters < m)


@triton.jit(do_not_specialize=["tokens", "lengths", "upstream", "count", "limit"])
def _gather_gradient(
    tokens: tl.tensor,
    lengths: tl.tensor,
    vectors: tl.tensor,
    positions: tl.tensor,
    upstream: tl.tensor,
    gradient: tl.tensor,
    count: tl.tensor,
    limit: tl.tensor,
    m: tl.constexpr,
    t: tl.constexpr,
    d: tl.constexpr,
    DOCUMENTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Programs split the weights, not the documents, so there are no atomics and every sum has one order."""
    group, f, tap = tl.program_id(0) // m, tl.program_id(0) % m, tl.program_id(1)
    elements = tl.program_id(2) * DEPTH + tl.arange(0, DEPTH)
    total = tl.zeros([DOCUMENTS, DEPTH], tl.float32)
    for first in range(0, count, DOCUMENTS):
        documents = (first + tl.arange(0, DOCUMENTS)).to(tl.int64)
        real = documents < count
        documents += group * count
        places = tl.load(positions + documents * m + f, real, 0).to(tl.int32) + tap
        inside = places < tl.load(lengths + documents, real, 0)
        words = tl.load(tokens + documents * limit + places, inside, 0).to(tl.int32)
        gathered = tl.load(vectors + words[:, None] * d + elements[None, :], elements[None, :] < d, 0)
        total += tl.load(upstream + documents * m + f, real, 0)[:, None] * gathered
    tl.store(gradient + ((group * m + f) * t + tap) * d + elements, tl.sum(total, axis=0), elements < d)
