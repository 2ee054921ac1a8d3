"""A Numba value of eight float32 lanes, so that scalar-looking code works on eight slices at once.

LLVM's loop vectoriser gives up on butterflies and scatters, where it cannot rule out aliasing.
Explicit vectors lower to AVX, SSE or NEON on whichever machine compiles them.
Offsets count floats from the start of a contiguous array, and are not checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Its type hints keep the first argument, which callers omit.

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, LANES), order))


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _lanes:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    single = builder.insert_element(ir.Constant(_VECTOR, None), scalar, _INT32(0))
    return _shuffle(builder, single, single, [0] * LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, offset), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _as_vector(context, builder, arguments[2], value)
        builder.store(vector, _address(context, builder, signature, arguments), align=4)

    return types.void(array, offset, value), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_address(context, builder, signature, arguments), kind.args[0])
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, offset), generate


@intrinsic
def transpose(
    _: Any, source: Any, start: Any, step: Any, target: Any, to: Any, to_step: Any
) -> Any:
    """Copy an 8×8 tile transposed; its rows are `step` floats apart, and land `to_step` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(side: int, index: int) -> Any:
            array, first, stride = arguments[side : side + 3]
            offset = builder.add(first, builder.mul(stride, stride.type(index)))
            kinds = types.void(signature.args[side], types.intp)
            return _address(context, builder, kinds, (array, offset))

        rows = [builder.load(row(0, index), align=4) for index in range(LANES)]
        for span in (1, 2, 4):
            low = [lane + LANES - span if lane & span else lane for lane in range(LANES)]
            high = [lane + LANES if lane & span else lane + span for lane in range(LANES)]
            for index in (index for index in range(LANES) if not index & span):
                pair = rows[index], rows[index + span]
                rows[index] = _shuffle(builder, *pair, low)
                rows[index + span] = _shuffle(builder, *pair, high)
        for index in range(LANES):
            builder.store(rows[index], row(3, index), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _larger(builder, *arguments)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def largest(_: Any, value: Any) -> Any:
    """The first lane that holds the largest value, and that value."""
    result = types.Tuple([types.intp, types.float32])

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        top = arguments[0]
        for span in (4, 2, 1):
            swapped = _shuffle(builder, top, top, [lane ^ span for lane in range(LANES)])
            top = _larger(builder, top, swapped)
        bits = builder.bitcast(builder.fcmp_ordered("==", top, arguments[0]), ir.IntType(LANES))
        lane = builder.cttz(builder.zext(bits, cgutils.intp_t), cgutils.true_bit)
        return context.make_tuple(builder, result, [lane, builder.extract_element(top, _INT32(0))])

    return result(_lanes), generate


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            vectors = [_as_vector(context, builder, *pair) for pair in pairs]
            return getattr(builder, instruction)(*vectors, flags=["contract"])

        return _lanes(left, right), generate

    @overload(operation)
    def dispatch(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if _lanes in (left, right) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
