"""Operations that LLVM will not vectorise from a plain loop, as portable vector types.

LLVM splits each vector to fit the machine, so these run on any CPU that Numba supports.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

# A call site leaves out the typing context, which a type checker would ask for.
intrinsic: Any = extending.intrinsic


def _vector_at(context: Any, builder: Any, array_type: Any, array: Any, at: Any, width: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), width)
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


@intrinsic(prefer_literal=True)
def add_lanes(_typing: Any, target: Any, to: Any, source: Any, at: Any, width: Any) -> Any:
    """`target.flat[to:to + width] += source.flat[at:at + width]`, for a constant `width`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        lanes, align = width.literal_value, target.dtype.bitwidth // 8
        into = _vector_at(context, builder, target, values[0], values[1], lanes)
        addend = _vector_at(context, builder, source, values[2], values[3], lanes)
        add = builder.fadd if isinstance(target.dtype, types.Float) else builder.add
        total = add(builder.load(into, align=align), builder.load(addend, align=align))
        builder.store(total, into, align=align)
        return context.get_dummy_value()

    return types.void(target, types.intp, source, types.intp, width), generate


@intrinsic
def add_score(_typing: Any, target: Any, _to: Any, source: Any, _at: Any) -> Any:
    """`target.flat[to:to + 4] += a, |a|, b, 1`, where `a, b = source.flat[at:at + 2]`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        into = _vector_at(context, builder, target, values[0], values[1], 4)
        pair = builder.load(_vector_at(context, builder, source, values[2], values[3], 2), align=8)
        words = ir.VectorType(ir.IntType(64), 4)
        order = ir.Constant(ir.VectorType(ir.IntType(32), 4), [0, 0, 1, 1])
        bits = builder.bitcast(builder.shuffle_vector(pair, pair, order), words)
        bits = builder.and_(bits, ir.Constant(words, [-1, 2**63 - 1, -1, 0]))
        bits = builder.or_(bits, ir.Constant(words, [0, 0, 0, 1023 << 52]))
        old = builder.load(into, align=8)
        builder.store(builder.fadd(old, builder.bitcast(bits, old.type)), into, align=8)
        return context.get_dummy_value()

    return types.void(target, types.intp, source, types.intp), generate


@intrinsic
def raise_pair(_typing: Any, target: Any, to: Any, _first: Any, _second: Any) -> Any:
    """Raise the two integers at `target.flat[to]` to at least `first` and `second`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        into = _vector_at(context, builder, target, values[0], values[1], 2)
        old = builder.load(into, align=8)
        new = ir.Constant(old.type, ir.Undefined)
        for lane in range(2):
            new = builder.insert_element(new, values[2 + lane], ir.IntType(32)(lane))
        builder.store(builder.select(builder.icmp_signed(">", new, old), new, old), into, align=8)
        return context.get_dummy_value()

    return types.void(target, types.intp, types.int64, types.int64), generate


@intrinsic
def float_pointer(_typing: Any, _address: Any) -> Any:
    """Read an integer as the address of float64 values."""
    pointer = types.CPointer(types.float64)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(types.int64), generate


@intrinsic
def prefetch(_typing: Any, array: Any, _at: Any) -> Any:
    """Start loading `array.flat[at]` into the cache; harmless past the array's end."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(data, [values[1]]), byte)
        builder.call(function, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate
