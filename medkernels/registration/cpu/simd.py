"""Four floats in one register, for Numba: LLVM does not vectorise the 4x4x4 taps of a cubic spline by itself.

A quad adds, subtracts and multiplies with quads and numbers. Offsets count floats in a C-contiguous float32 array.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_VECTOR = ir.VectorType(ir.FloatType(), 4)
_LANE = ir.IntType(32)


class _QuadType(types.Type):
    def __init__(self) -> None:
        super().__init__("medkernels.quad")


_QUAD = _QuadType()


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, quad_type: Any) -> None:
        super().__init__(manager, quad_type, _VECTOR)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_LANE, 4), lanes))


def _widened(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _QUAD:
        return value
    one = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float32), _LANE(0))
    return _shuffle(builder, one, one, [0, 0, 0, 0])


def _define(symbol: Any, instruction: str) -> None:
    @type_callable(symbol)
    def typing(context: Any) -> Any:
        return lambda a, b: _QUAD if _QUAD in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_widened(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
        return getattr(builder, instruction)(a, b, flags=("contract",))

    for operands in ((_QuadType, _QuadType), (_QuadType, types.Number), (types.Number, _QuadType)):
        lower_builtin(symbol, *operands)(lower)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@intrinsic
def quad(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four numbers as a quad."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = _VECTOR(None)
        for index, pair in enumerate(zip(arguments, signature.args, strict=True)):
            result = builder.insert_element(result, context.cast(builder, *pair, types.float32), _LANE(index))
        return result

    return _QUAD(a, b, c, d), lower


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """The four floats from `offset` on."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _QUAD(array, offset), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a quad from `offset` on."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, offset, value), lower


@intrinsic
def lane(typing: Any, value: Any, index: Any) -> Any:
    """One of the four floats."""
    return types.float32(value, index), lambda context, builder, signature, pair: builder.extract_element(*pair)


@intrinsic
def clamp(typing: Any, value: Any, low: Any, high: Any) -> Any:
    """Each lane held between `low` and `high`; NaN becomes `low`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, least, most = (_widened(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
        x = builder.select(builder.fcmp_ordered(">", x, least), x, least)
        return builder.select(builder.fcmp_ordered("<", x, most), x, most)

    return _QUAD(value, low, high), lower


@intrinsic
def whole(typing: Any, value: Any) -> Any:
    """Each lane rounded towards zero: as a quad, and the four as integers."""
    result = types.Tuple([_QUAD, *[types.int32] * 4])

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = builder.fptosi(arguments[0], ir.VectorType(_LANE, 4))
        lanes = [builder.extract_element(integers, _LANE(index)) for index in range(4)]
        return context.make_tuple(builder, result, [builder.sitofp(integers, _VECTOR), *lanes])

    return result(value), lower


@intrinsic
def sums(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The quad of the sums of four quads."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def pairs(p: Any, q: Any) -> Any:
            return builder.fadd(_shuffle(builder, p, q, [0, 2, 4, 6]), _shuffle(builder, p, q, [1, 3, 5, 7]))

        return pairs(pairs(*arguments[:2]), pairs(*arguments[2:]))

    return _QUAD(a, b, c, d), lower
