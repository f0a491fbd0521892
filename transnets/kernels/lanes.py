"""Runs of numbers that Numba keeps in vector registers.

Numba's own vectoriser spills a row of running maxima to memory at every token. These intrinsics emit
LLVM's vector instructions instead, which LLVM lowers to AVX-512, AVX2 or NEON as the machine allows.
They work inside compiled functions only, on C-contiguous arrays, and check no bounds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

VECTOR_LANES = 32  # so that int16s fill the widest registers; LLVM splits a vector that is too wide
CACHE_LINE = 64  # bytes


class Lanes(types.Type):
    """`count` numbers of one type, as a row of vectors. The last may be shorter than the others."""

    def __init__(self, dtype: types.Number, count: int) -> None:
        self.dtype, self.count, self.floating = dtype, count, isinstance(dtype, types.Float)
        super().__init__(f"Lanes({dtype}, {count})")

    @property
    def vectors(self) -> list[ir.VectorType]:
        element = ir.FloatType() if self.floating else ir.IntType(self.dtype.bitwidth)
        return [
            ir.VectorType(element, min(left, VECTOR_LANES)) for left in range(self.count, 0, -VECTOR_LANES)
        ]


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.LiteralStructType(lanes.vectors))


def _each(result: Lanes, arguments: Sequence[Lanes], emit: Callable[..., ir.Value]) -> tuple[Any, Any]:
    """An intrinsic that applies `emit(builder, *vectors)` to each vector of its arguments."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, rows: Sequence[ir.Value]) -> ir.Value:
        columns = zip(*(cgutils.unpack_tuple(builder, row) for row in rows), strict=True)
        return cgutils.pack_struct(builder, [emit(builder, *column) for column in columns])

    return result(*arguments), generate


def _addresses(
    context: Any, builder: ir.IRBuilder, array: types.Array, value: ir.Value, start: ir.Value, count: int
) -> Iterator[ir.Value]:
    first = builder.gep(context.make_array(array)(context, builder, value).data, [start])
    for index, vector in enumerate(Lanes(array.dtype, count).vectors):
        yield builder.bitcast(builder.gep(first, [start.type(index * VECTOR_LANES)]), vector.as_pointer())


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: Iterable[int]) -> ir.Value:
    picked = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(picked))(picked))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: types.Array, start: types.Integer, count: types.IntegerLiteral) -> Any:
    """`count` elements from the flat index `start`."""
    lanes = Lanes(array.dtype, count.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        addresses = _addresses(context, builder, array, values[0], values[1], lanes.count)
        return cgutils.pack_struct(builder, [builder.load(address, align=1) for address in addresses])

    return lanes(array, types.int64, count), generate


@intrinsic
def store(typing: Any, array: types.Array, start: types.Integer, lanes: Lanes) -> Any:
    """Write from the flat index `start`. int32 lanes stored as int16 lose their lowest 15 bits."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        addresses = _addresses(context, builder, array, values[0], values[1], lanes.count)
        for vector, address in zip(cgutils.unpack_tuple(builder, values[2]), addresses, strict=True):
            if array.dtype != lanes.dtype:
                vector = builder.ashr(vector, vector.type([15] * vector.type.count))
                vector = builder.trunc(vector, ir.VectorType(ir.IntType(16), vector.type.count))
            builder.store(vector, address, align=1)

    return types.none(array, types.int64, lanes), generate


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, array: types.Array, start: types.Integer, count: types.IntegerLiteral) -> Any:
    """Ask for `count` elements from the flat index `start` to be brought into the cache."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        number, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        first = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        for byte in range(0, count.literal_value * array.dtype.bitwidth // 8, CACHE_LINE):
            address = builder.gep(builder.bitcast(first, pointer), [number(byte)])
            builder.call(function, [address, number(0), number(3), number(1)])  # to read, at once, as data

    return types.none(array, types.int64, count), generate


@intrinsic(prefer_literal=True)
def spread(typing: Any, value: types.Number, count: types.IntegerLiteral) -> Any:
    """`value` in each of `count` lanes."""
    lanes = Lanes(value, count.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        first = builder.insert_element(lanes.vectors[0](ir.Undefined), values[0], ir.IntType(32)(0))
        return cgutils.pack_struct(
            builder, [_pick(builder, first, [0] * each.count) for each in lanes.vectors]
        )

    return lanes(value, count), generate


@intrinsic
def as_floats(typing: Any, a: Lanes) -> Any:
    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        return x if a.floating else builder.sitofp(x, ir.VectorType(ir.FloatType(), x.type.count))

    return _each(Lanes(types.float32, a.count), (a,), emit)


@intrinsic
def add(typing: Any, a: Lanes, b: Lanes) -> Any:
    return _each(a, (a, b), ir.IRBuilder.fadd if a.floating else ir.IRBuilder.add)


@intrinsic
def where_greater(typing: Any, a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Any:
    def emit(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
        compare = builder.fcmp_ordered if a.floating else builder.icmp_signed
        return builder.select(compare(">", x, y), yes, no)

    return _each(then, (a, b, then, otherwise), emit)


@intrinsic
def add_product(typing: Any, total: Lanes, a: Lanes, b: Lanes) -> Any:
    """total + a·b. An int32 lane of `a` or `b` holds two int16s, and both products are added."""

    def floats(builder: ir.IRBuilder, so_far: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        return builder.fadd(so_far, builder.fmul(x, y, flags=["contract"]), flags=["contract"])

    def pairs(builder: ir.IRBuilder, so_far: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        # LLVM knows this shape, and makes it one instruction (vpdpwssd) or two (pmaddwd, paddd).
        count = 2 * x.type.count
        short, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(value, short), wide) for value in (x, y)))
        even, odd = (_pick(builder, products, range(first, count, 2)) for first in (0, 1))
        return builder.add(so_far, builder.add(even, odd))

    return _each(total, (total, a, b), floats if total.floating else pairs)
