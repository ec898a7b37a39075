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


def _repeated(builder: Any, value: Any, width: int) -> Any:
    single = _joined(builder, [value])
    return builder.shuffle_vector(
        single, single, ir.Constant(ir.VectorType(ir.IntType(32), width), None)
    )


def _joined(builder: Any, values: Any) -> Any:
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def _add_to(builder: Any, into: Any, addend: Any) -> None:
    total = builder.fadd(builder.load(into, align=8), addend, flags=["contract"])
    builder.store(total, into, align=8)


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


@intrinsic(prefer_literal=True)
def add_to_rows(_typing: Any, targets: Any, rows: Any, source: Any, _at: Any, width: Any) -> Any:
    """`add_lanes` to a row of each of a tuple of `targets`, loading the source once."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        lanes = width.literal_value
        addend = builder.load(
            _vector_at(context, builder, source, values[2], values[3], lanes), align=8
        )
        for target, row in zip(
            *(cgutils.unpack_tuple(builder, one) for one in values[:2]), strict=True
        ):
            at = builder.mul(builder.zext(row, ir.IntType(64)), ir.IntType(64)(lanes))
            _add_to(builder, _vector_at(context, builder, targets.dtype, target, at, lanes), addend)
        return context.get_dummy_value()

    return types.void(targets, rows, source, types.intp, width), generate


@intrinsic
def set_four(_typing: Any, target: Any, _to: Any, numbers: Any) -> Any:
    """`target.flat[to:to + 4] = numbers`, in one store."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        into = _vector_at(context, builder, target, values[0], values[1], 4)
        builder.store(_joined(builder, cgutils.unpack_tuple(builder, values[2])), into, align=8)
        return context.get_dummy_value()

    return types.void(target, types.intp, numbers), generate


@intrinsic(prefer_literal=True)
def add_scaled(
    _typing: Any, target: Any, _to: Any, source: Any, _at: Any, _factor: Any, width: Any
) -> Any:
    """`target.flat[to:to + width] += factor * source.flat[at:at + width]`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        lanes = width.literal_value
        into = _vector_at(context, builder, target, values[0], values[1], lanes)
        row = builder.load(
            _vector_at(context, builder, source, values[2], values[3], lanes), align=8
        )
        product = builder.fmul(_repeated(builder, values[4], lanes), row, flags=["contract"])
        _add_to(builder, into, product)
        return context.get_dummy_value()

    return types.void(target, types.intp, source, types.intp, types.float64, width), generate


@intrinsic
def add_pair(_typing: Any, target: Any, _to: Any, _first: Any, _second: Any) -> Any:
    """`target.flat[to:to + 2] += first, second`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        into = _vector_at(context, builder, target, values[0], values[1], 2)
        _add_to(builder, into, _joined(builder, values[2:]))
        return context.get_dummy_value()

    return types.void(target, types.intp, types.float64, types.float64), generate


@intrinsic
def add_outer(_typing: Any, target: Any, _to: Any, _stride: Any, left: Any, right: Any) -> Any:
    """Add the outer product of two pairs to the rows that start at `to` and at `to + stride`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        pair, at = _joined(builder, cgutils.unpack_tuple(builder, values[4])), values[1]
        for factor in cgutils.unpack_tuple(builder, values[3]):
            product = builder.fmul(_repeated(builder, factor, 2), pair, flags=["contract"])
            _add_to(builder, _vector_at(context, builder, target, values[0], at, 2), product)
            at = builder.add(at, values[2])
        return context.get_dummy_value()

    return types.void(target, types.intp, types.intp, left, right), generate


@intrinsic
def add_score(_typing: Any, target: Any, _to: Any, _score: Any) -> Any:
    """`target.flat[to:to + 4] += score, |score|, 1, 0`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        into = _vector_at(context, builder, target, values[0], values[1], 4)
        words = ir.VectorType(ir.IntType(64), 4)
        bits = builder.bitcast(_repeated(builder, values[2], 4), words)
        bits = builder.and_(bits, ir.Constant(words, [-1, 2**63 - 1, 0, 0]))
        bits = builder.or_(bits, ir.Constant(words, [0, 0, 1023 << 52, 0]))
        _add_to(builder, into, builder.bitcast(bits, ir.VectorType(ir.DoubleType(), 4)))
        return context.get_dummy_value()

    return types.void(target, types.intp, types.float64), generate


@intrinsic(prefer_literal=True)
def add_scaled_rows(
    _typing: Any, target: Any, _to: Any, source: Any, rows: Any, factors: Any, width: Any
) -> Any:
    """`target.flat[to:to + width] += factors @ source[rows]`, summing float32 in registers."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        lanes = width.literal_value
        places = context.make_array(rows)(context, builder, values[3])
        scales = context.make_array(factors)(context, builder, values[4]).data
        zeros = ir.Constant(ir.VectorType(ir.FloatType(), lanes), None)
        total = cgutils.alloca_once(builder, zeros.type)
        builder.store(zeros, total)
        with cgutils.for_range(builder, places.nitems) as loop:
            row = builder.zext(builder.load(builder.gep(places.data, [loop.index])), ir.IntType(64))
            at = builder.mul(row, row.type(lanes))
            addend = builder.load(
                _vector_at(context, builder, source, values[2], at, lanes), align=4
            )
            scale = _repeated(builder, builder.load(builder.gep(scales, [loop.index])), lanes)
            product = builder.fmul(scale, addend, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        into = _vector_at(context, builder, target, values[0], values[1], lanes)
        doubles = ir.VectorType(ir.DoubleType(), lanes)
        _add_to(builder, into, builder.fpext(builder.load(total), doubles))
        return context.get_dummy_value()

    return types.void(target, types.intp, source, rows, factors, width), generate


@intrinsic
def high_bits(_typing: Any, array: Any, _at: Any) -> Any:
    """Gather the highest bit of each of 64 bytes into a word."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        loaded = builder.load(
            _vector_at(context, builder, array, values[0], values[1], 64), align=1
        )
        negative = builder.icmp_signed("<", loaded, ir.Constant(loaded.type, None))
        return builder.bitcast(negative, ir.IntType(64))

    return types.uint64(array, types.intp), generate


@intrinsic(prefer_literal=True)
def count_less(_typing: Any, array: Any, _at: Any, _key: Any, width: Any) -> Any:
    """Count the integers of `array[at:at + width]` that are less than `key`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        lanes = width.literal_value
        loaded = builder.load(
            _vector_at(context, builder, array, values[0], values[1], lanes), align=8
        )
        less = builder.icmp_signed("<", loaded, _repeated(builder, values[2], lanes))
        return builder.ctpop(builder.zext(builder.bitcast(less, ir.IntType(lanes)), ir.IntType(64)))

    return types.int64(array, types.intp, types.int64, width), generate


@intrinsic
def count_ones(_typing: Any, word: Any) -> Any:
    """Count the set bits of a word."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return word(word), generate


@intrinsic
def raise_pair(_typing: Any, target: Any, to: Any, _first: Any, _second: Any) -> Any:
    """Raise the two integers at `target.flat[to]` to at least `first` and `second`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        into = _vector_at(context, builder, target, values[0], values[1], 2)
        old, new = builder.load(into, align=8), _joined(builder, values[2:])
        builder.store(builder.select(builder.icmp_signed(">", new, old), new, old), into, align=8)
        return context.get_dummy_value()

    return types.void(target, types.intp, types.int64, types.int64), generate


@intrinsic
def pointer(_typing: Any, _address: Any, kind: Any) -> Any:
    """Read an integer as the address of values of a NumPy type."""
    typed = types.CPointer(kind.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(typed))

    return typed(types.int64, kind), generate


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
