"""Runs of numbers that Numba keeps in vector registers.

Numba's own vectoriser spills a row of running maxima to memory at every token. These intrinsics emit
LLVM's vector instructions instead, which LLVM lowers to AVX-512, AVX2 or NEON as the machine allows.
They work inside compiled functions only, on C-contiguous arrays, and check no bounds.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

REGISTER_LANES = 16
CACHE_LINE = 64  # bytes


class Lanes(types.Type):
    """`count` numbers of one type, as a row of 16-lane vectors."""

    def __init__(self, dtype: types.Number, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")

    @property
    def floating(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def register(self) -> ir.VectorType:
        return ir.VectorType(
            ir.FloatType() if self.floating else ir.IntType(self.dtype.bitwidth), REGISTER_LANES
        )

    @property
    def row(self) -> ir.ArrayType:
        return ir.ArrayType(self.register, self.count // REGISTER_LANES)


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.row)


def _pack(builder: ir.IRBuilder, lanes: Lanes, registers: Sequence[ir.Value]) -> ir.Value:
    row = lanes.row(ir.Undefined)
    for index, register in enumerate(registers):
        row = builder.insert_value(row, register, index)
    return row


def _each(result: Lanes, arguments: Sequence[Lanes], emit: Callable[..., ir.Value]) -> tuple[Any, Any]:
    """An intrinsic that applies `emit(builder, *registers)` to each register of its arguments."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, rows: Sequence[ir.Value]) -> ir.Value:
        columns = ([builder.extract_value(row, index) for row in rows] for index in range(result.row.count))
        return _pack(builder, result, [emit(builder, *column) for column in columns])

    return result(*arguments), generate


def _addresses(
    context: Any, builder: ir.IRBuilder, array: types.Array, value: ir.Value, start: ir.Value, lanes: Lanes
) -> Iterator[ir.Value]:
    first = builder.gep(context.make_array(array)(context, builder, value).data, [start])
    first = builder.bitcast(first, lanes.register.as_pointer())
    return (builder.gep(first, [ir.IntType(64)(index)]) for index in range(lanes.row.count))


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: types.Array, start: types.Integer, count: types.IntegerLiteral) -> Any:
    """`count` elements from the flat index `start`."""
    lanes = Lanes(array.dtype, count.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        addresses = _addresses(context, builder, array, values[0], values[1], lanes)
        return _pack(builder, lanes, [builder.load(address, align=1) for address in addresses])

    return lanes(array, types.int64, count), generate


@intrinsic
def store(typing: Any, array: types.Array, start: types.Integer, lanes: Lanes) -> Any:
    """Write from the flat index `start`. int32 lanes stored as int16 lose their lowest 15 bits."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        stored = Lanes(array.dtype, lanes.count)
        for index, address in enumerate(_addresses(context, builder, array, values[0], values[1], stored)):
            register = builder.extract_value(values[2], index)
            if stored != lanes:
                register = builder.ashr(register, lanes.register([15] * REGISTER_LANES))
                register = builder.trunc(register, stored.register)
            builder.store(register, address, align=1)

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
            builder.call(function, [address, number(0), number(2), number(1)])  # to read, soon, as data

    return types.none(array, types.int64, count), generate


@intrinsic(prefer_literal=True)
def spread(typing: Any, value: types.Number, count: types.IntegerLiteral) -> Any:
    """`value` in each of `count` lanes."""
    lanes = Lanes(value, count.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        first = builder.insert_element(lanes.register(ir.Undefined), values[0], ir.IntType(32)(0))
        return _pack(builder, lanes, [_pick(builder, first, [0] * REGISTER_LANES)] * lanes.row.count)

    return lanes(value, count), generate


@intrinsic
def as_floats(typing: Any, a: Lanes) -> Any:
    result = Lanes(types.float32, a.count)
    return _each(result, (a,), lambda builder, x: x if a.floating else builder.sitofp(x, result.register))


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
        count = 2 * REGISTER_LANES
        short, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(value, short), wide) for value in (x, y)))
        even, odd = (_pick(builder, products, range(first, count, 2)) for first in (0, 1))
        return builder.add(so_far, builder.add(even, odd))

    return _each(total, (total, a, b), floats if total.floating else pairs)
