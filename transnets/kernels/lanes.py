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
from numba.core.registry import cpu_target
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


def _of(element: ir.Type, like: ir.Value) -> ir.VectorType:
    return ir.VectorType(element, like.type.count)


def _all(vector: ir.VectorType, value: float) -> ir.Value:
    return vector([value] * vector.count)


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
    """Write from the flat index `start`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        addresses = _addresses(context, builder, array, values[0], values[1], lanes.count)
        for vector, address in zip(cgutils.unpack_tuple(builder, values[2]), addresses, strict=True):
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
    """A uint8 stands for 128 less."""

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        x = builder.xor(x, _all(x.type, -128)) if a.dtype == types.uint8 else x
        return x if a.floating else builder.sitofp(x, _of(ir.FloatType(), x))

    return _each(Lanes(types.float32, a.count), (a,), emit)


@intrinsic
def narrow(typing: Any, a: Lanes, factors: Lanes) -> Any:
    """int32s, times their factors and rounded, as int8s. Floats stay as they are."""

    def emit(builder: ir.IRBuilder, x: ir.Value, factor: ir.Value) -> ir.Value:
        if a.floating:
            return x
        # From 2²³ on floats are whole numbers, so this sum rounds, and its lowest bits are the result.
        whole = builder.fadd(
            builder.fmul(builder.sitofp(x, factor.type), factor), _all(factor.type, 1.5 * 2**23)
        )
        return builder.trunc(builder.bitcast(whole, x.type), _of(ir.IntType(8), x))

    return _each(a if a.floating else Lanes(types.int8, a.count), (a, factors), emit)


@intrinsic
def widen(typing: Any, a: Lanes) -> Any:
    """int8s as int16s. Floats stay as they are."""
    result = a if a.floating else Lanes(types.int16, a.count)
    return _each(
        result, (a,), lambda builder, x: x if a.floating else builder.sext(x, _of(ir.IntType(16), x))
    )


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
    """total + a·b. An int32 lane of `a` holds four uint8s and one of `b` four int8s."""

    def floats(builder: ir.IRBuilder, so_far: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        return builder.fadd(so_far, builder.fmul(x, y, flags=["contract"]), flags=["contract"])

    def at_once(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        if (count := vectors[0].type.count) > 16:
            halves = (
                at_once(builder, *(_pick(builder, x, range(at, at + 16)) for x in vectors)) for at in (0, 16)
            )
            return builder.shuffle_vector(*halves, vectors[0].type(list(range(count))))
        name, kind = f"llvm.x86.avx512.vpdpbusd.{32 * count}", vectors[0].type
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name), vectors
        )

    def in_pairs(builder: ir.IRBuilder, so_far: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        count = 2 * x.type.count
        short, wide = (ir.VectorType(ir.IntType(bits), count) for bits in (16, 32))
        x, y, eight = builder.bitcast(x, short), builder.bitcast(y, short), _all(short, 8)
        for u, s in (builder.shl(x, eight), builder.shl(y, eight)), (x, y):  # the low bytes, then the high
            # LLVM knows this shape, and makes it two instructions (pmaddwd, paddd).
            products = builder.mul(
                builder.sext(builder.lshr(u, eight), wide), builder.sext(builder.ashr(s, eight), wide)
            )
            even, odd = (_pick(builder, products, range(first, count, 2)) for first in (0, 1))
            so_far = builder.add(so_far, builder.add(even, odd))
        return so_far

    # LLVM finds VNNI's instruction for bytes only by its name. The sums are the same without it.
    vnni = "+avx512vnni" in cpu_target.target_context.codegen().magic_tuple()[2]
    return _each(total, (total, a, b), floats if total.floating else at_once if vnni else in_pairs)
