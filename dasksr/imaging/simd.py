"""Vectors of 16 lanes for numba kernels.

numba will not vectorise a sum or a search unless it may reorder it. These types let a kernel state
its own order and still use the processor's vector units. LLVM splits them to fit any CPU.

Vectors hold float32, int32 or booleans. They support ``+ - * / < > == & | ~``, ``abs`` and
``vector[lane]``, and a scalar on the right stands for that value in every lane.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
#: Whether one register holds a whole vector. It may change how fast a kernel is, but no result.
HAS_WIDE_REGISTERS = binding.get_host_cpu_features().get("avx512f", False)
#: A vector, inside compiled code.
Vector = Any

_INT = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: _INT, types.boolean: ir.IntType(1)}


def aligned(shape: tuple[int, int], dtype: type = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line. A vector that straddles two costs double."""
    memory: np.ndarray = np.empty(shape[0] * shape[1] + LANES, dtype)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + shape[0] * shape[1]].reshape(shape)


def whole_vectors(
    values: np.ndarray, multiple: int = LANES, dtype: type = np.float32
) -> np.ndarray:
    """An aligned copy, with each row zero-padded to a multiple of 16 values."""
    height, width = values.shape
    result = aligned((height, -(-width // multiple) * multiple), dtype)
    result[:, :width], result[:, width:] = values, 0
    return result


class VectorType(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(_ELEMENTS[vector.element], LANES))


_FLOATS, _INTS, _MASK = (VectorType(element) for element in _ELEMENTS)


def _primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic from ``emit(builder, *values)``. ``result`` gives its type from theirs.

    Arrays arrive as a pointer to their first element, and numbers as float32 or int64.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def lower(value: Any, kind: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Float):
                    return context.cast(builder, value, kind, types.float32)
                if isinstance(kind, types.Integer):
                    return context.cast(builder, value, kind, types.int64)
                return value

            values = cgutils.unpack_tuple(builder, values[0])
            return emit(builder, *map(lower, values, signature.args[0], strict=True))

        def declare(_context: Any, *kinds: Any) -> Any:
            return result(*kinds)(types.StarArgTuple(kinds)), generate

        declare.__name__ = declare.__qualname__ = emit.__name__
        return intrinsic(declare)

    return decorate


def _llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, LANES)(list(lanes)))


def _vector(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    if isinstance(value.type, ir.IntType):
        value = builder.trunc(value, _INT)
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _address(builder: Any, data: Any, offset: Any) -> Any:
    kind = ir.VectorType(data.type.pointee, LANES)
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _same(first: Any, *_: Any) -> Any:
    return first


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in (8, 4, 2, 1):
        partners = _shuffle(builder, vector, vector, (lane ^ distance for lane in range(LANES)))
        vector = combine(vector, partners)
    return builder.extract_element(vector, _INT(0))


@_primitive(lambda array, _: VectorType(array.dtype))
def load(builder: Any, data: Any, offset: Any) -> Any:
    """16 elements of a C-contiguous array, from a flat offset. Bounds are not checked."""
    return builder.load(_address(builder, data, offset), align=4)


@_primitive(lambda *_: _FLOATS)
def load_floats(builder: Any, data: Any, offset: Any) -> Any:
    """As `load`, from floats or unsigned integers."""
    vector = builder.load(_address(builder, data, offset), align=1)
    is_integer = isinstance(vector.type.element, ir.IntType)
    return builder.uitofp(vector, ir.VectorType(ir.FloatType(), LANES)) if is_integer else vector


@_primitive(lambda *_: _FLOATS)
def rounding_errors(builder: Any, data: Any, first: Any, second: Any) -> Any:
    """``value - rint(value)`` for 8 floats of either width from each of two flat offsets."""
    half = ir.VectorType(data.type.pointee, LANES // 2).as_pointer()
    places = (builder.bitcast(builder.gep(data, [at]), half) for at in (first, second))
    left, right = (builder.load(place, align=4) for place in places)
    values = _shuffle(builder, left, right, range(LANES))
    name = f"llvm.rint.v16{data.type.pointee.intrinsic_name}"
    errors = builder.fsub(values, _llvm(builder, name, values.type, values))
    return builder.fptrunc(errors, ir.VectorType(ir.FloatType(), LANES))


@_primitive(lambda *_: types.none)
def store(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, data, offset), align=4)


@_primitive(lambda *_: types.none)
def prefetch(builder: Any, data: Any, offset: Any) -> None:
    """Start to bring what `load` would read into the cache."""
    address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
    _llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))


@_primitive(lambda value: _FLOATS if isinstance(value, types.Float) else _INTS)
def splat(builder: Any, value: Any) -> Any:
    return _vector(builder, value)


@_primitive(lambda *_: _INTS)
def lanes_from(builder: Any, start: Any) -> Any:
    """``start``, ``start + 1`` and so on."""
    return builder.add(_vector(builder, start), ir.VectorType(_INT, LANES)(list(range(LANES))))


@_primitive(_same)
def add_product(builder: Any, total: Any, first: Any, second: Any) -> Any:
    """``total + first * second``, fused where the CPU can."""
    return _llvm(builder, "llvm.fmuladd.v16f32", total.type, first, _vector(builder, second), total)


@_primitive(lambda _mask, _chosen, other: other)
def where(builder: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return builder.select(mask, _vector(builder, chosen), other)


@_primitive(_same)
def maximum(builder: Any, first: Any, second: Any) -> Any:
    return _larger(builder, first, _vector(builder, second))


@_primitive(lambda _: types.float32)
def largest(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, lambda first, second: _larger(builder, first, second))


@_primitive(lambda _: types.float32)
def total(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, builder.fadd)


@_primitive(lambda _: types.int64)
def bits(builder: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 as the lowest bit."""
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64))


@_primitive(lambda _: types.int64)
def lowest_bit(builder: Any, value: Any) -> Any:
    """The position of the lowest set bit."""
    return builder.cttz(value, cgutils.false_bit)


@_primitive(lambda *_: types.int64)
def lane_of(builder: Any, vector: Any, value: Any) -> Any:
    """The first lane that holds ``value``, or 0 if none does."""
    mask = builder.bitcast(
        builder.fcmp_ordered("==", vector, _vector(builder, value)), ir.IntType(LANES)
    )
    lane = builder.zext(builder.cttz(mask, cgutils.false_bit), ir.IntType(64))
    return builder.and_(lane, lane.type(LANES - 1))


def _order_pairs(builder: Any, keyed: list[Any], distance: int, falling: int) -> list[Any]:
    """One stage of a sorting network: order each lane with the one ``distance`` away.

    Pairs end in falling order where ``16 + lane`` has a bit of ``falling``, and else in rising.
    """
    partners = [lane ^ distance for lane in range(LANES)]
    keys, others = keyed[0], _shuffle(builder, keyed[0], keyed[0], partners)
    larger = ir.VectorType(ir.IntType(1), LANES)(
        [(i < j) == bool((i + LANES) & falling) for i, j in enumerate(partners)]
    )
    smaller = builder.select(builder.fcmp_ordered("<", keys, others), keys, others)
    wanted = builder.select(larger, _larger(builder, keys, others), smaller)
    stays = builder.fcmp_unordered("==", wanted, keys)
    return [
        wanted,
        builder.select(stays, keyed[1], _shuffle(builder, keyed[1], keyed[1], partners)),
    ]


@_primitive(lambda *_: types.Tuple([_FLOATS, _INTS]))
def keep_largest(builder: Any, keys: Any, labels: Any, new_keys: Any, new_labels: Any) -> Any:
    """The 16 largest of both sets of keys, in falling order, with their labels.

    ``keys`` must be in falling order already, and win ties. This is Batcher's bitonic network.
    """
    new = [new_keys, new_labels]
    for run in (2, 4, 8, 16):
        for distance in (d for d in (8, 4, 2, 1) if d < run):
            new = _order_pairs(builder, new, distance, run % LANES)
    better = builder.fcmp_ordered(">", new[0], keys)
    kept = [builder.select(better, *pair) for pair in zip(new, (keys, labels), strict=True)]
    for distance in (8, 4, 2, 1):
        kept = _order_pairs(builder, kept, distance, LANES)
    return cgutils.make_anonymous_struct(builder, kept)


def _deal(builder: Any, vectors: list[Any]) -> tuple[list[Any], list[Any]]:
    """The even lanes and the odd lanes of each pair of vectors."""
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    even, odd = ([_shuffle(builder, *p, range(i, 2 * LANES, 2)) for p in pairs] for i in (0, 1))
    return even, odd


def _rows(builder: Any, table: Any, numbers: Any, offset: Any) -> list[Any]:
    wide = offset.type
    places = (builder.gep(numbers, [builder.add(offset, wide(lane))]) for lane in range(LANES))
    starts = (builder.mul(builder.zext(builder.load(p), wide), wide(LANES)) for p in places)
    return [builder.load(_address(builder, table, start), align=4) for start in starts]


@_primitive(lambda *_: _FLOATS)
def row_products(builder: Any, table: Any, numbers: Any, offset: Any, vector: Any) -> Any:
    """Lane i is ``table[numbers.flat[offset + i]] @ vector``, for a table 16 wide."""
    sums = [builder.fmul(row, vector) for row in _rows(builder, table, numbers, offset)]
    while len(sums) > 1:
        sums = list(map(builder.fadd, *_deal(builder, sums), strict=True))
    return sums[0]


@_primitive(lambda *_: types.none)
def transpose_rows(builder: Any, table: Any, numbers: Any, offset: Any, result: Any) -> None:
    """Set ``result`` to ``table[numbers.flat[offset : offset + 16]].T``, for a table 16 wide."""
    vectors = _rows(builder, table, numbers, offset)
    _store_transposed(builder, vectors, result, offset.type(0), offset.type(LANES))


@_primitive(lambda *_: types.none)
def transpose(builder: Any, source: Any, at: Any, pitch: Any, *target: Any) -> None:
    """Copy a square of 16 x 16, transposed. Each side is an array, an offset and a pitch."""
    vectors = [builder.load(row, align=4) for row in _square(builder, source, at, pitch)]
    _store_transposed(builder, vectors, *target)


def _square(builder: Any, data: Any, at: Any, pitch: Any) -> list[Any]:
    starts = (builder.add(at, builder.mul(pitch, at.type(row))) for row in range(LANES))
    return [_address(builder, data, start) for start in starts]


def _store_transposed(builder: Any, vectors: list[Any], *target: Any) -> None:
    for _ in range(4):
        vectors = operator.add(*_deal(builder, vectors))
    for vector, row in zip(vectors, _square(builder, *target), strict=True):
        builder.store(vector, row, align=4)


def matrix_block(count: int, row_step: int, span: int, matrices: int = 1) -> Any:
    """Make ``f(rows, at, span_step, spans, matrix, start)``, a small matrix product.

    It multiplies ``count`` rows by a matrix that is 16 wide. Rows begin ``row_step`` apart, and
    each is made of ``spans`` runs of ``span`` values, which begin ``span_step`` apart.
    With several ``matrices``, they lie one after another, and so do their products.
    """

    @_primitive(lambda *_: types.UniTuple(_FLOATS, count * matrices))
    def block(builder: Any, *arguments: Any) -> Any:
        rows, at, span_step, spans, matrix, start = arguments
        kind, wide = ir.VectorType(ir.FloatType(), LANES), at.type
        sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in range(count * matrices)]
        size = builder.mul(spans, wide(span * LANES))
        with cgutils.for_range(builder, spans) as loop:
            left = builder.gep(rows, [builder.add(at, builder.mul(loop.index, span_step))])
            down = builder.add(start, builder.mul(loop.index, wide(span * LANES)))
            for lane, which in product(range(span), range(matrices)):
                place = builder.add(builder.mul(size, wide(which)), wide(lane * LANES))
                weights = builder.load(_address(builder, matrix, builder.add(down, place)), align=4)
                for row, total in enumerate(sums[which * count :][:count]):
                    value = builder.load(builder.gep(left, [wide(row * row_step + lane)]))
                    terms = weights, _vector(builder, value), builder.load(total)
                    builder.store(_llvm(builder, "llvm.fmuladd.v16f32", kind, *terms), total)
        return cgutils.pack_array(builder, [builder.load(total) for total in sums])

    return block


def _define(symbol: Any, result: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Give vectors a Python operator."""
    apply = _primitive(result)(emit)

    # numba compares each pair of signatures, annotations included, so lambdas serve for both.
    typers = {
        1: lambda a: (lambda a: apply(a)) if isinstance(a, VectorType) else None,
        2: lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, VectorType) else None,
    }
    operands = 1 if symbol in (abs, operator.invert) else 2
    overload(symbol, jit_options={"forceinline": True})(typers[operands])


def _lanewise(on_floats: str, on_ints: str, *condition: str) -> Callable[..., Any]:
    def emit(builder: Any, first: Any, second: Any) -> Any:
        name = on_floats if first.type.element == ir.FloatType() else on_ints
        return getattr(builder, name)(*condition, first, _vector(builder, second))

    return emit


_define(operator.add, _same, _lanewise("fadd", "add"))
_define(operator.sub, _same, _lanewise("fsub", "sub"))
_define(operator.mul, _same, _lanewise("fmul", "mul"))
_define(operator.truediv, _same, _lanewise("fdiv", "sdiv"))
_define(operator.and_, _same, _lanewise("and_", "and_"))
_define(operator.or_, _same, _lanewise("or_", "or_"))
_define(operator.lt, lambda *_: _MASK, _lanewise("fcmp_ordered", "icmp_signed", "<"))
_define(operator.gt, lambda *_: _MASK, _lanewise("fcmp_ordered", "icmp_signed", ">"))
_define(operator.eq, lambda *_: _MASK, _lanewise("fcmp_ordered", "icmp_signed", "=="))
_define(operator.invert, _same, lambda builder, mask: builder.not_(mask))
_define(abs, _same, lambda builder, v: _llvm(builder, "llvm.fabs.v16f32", v.type, v))
_define(
    operator.getitem, lambda v, _: v.element, lambda builder, v, i: builder.extract_element(v, i)
)
