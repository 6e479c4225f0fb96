"""What the growing kernels ask of the compiler: lean calls, and two vector operations.

numba vectorises long loops only, and most nodes are short. The operations are written in LLVM's
portable vector types, so they run on any processor.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

LANES = 32


def borrowing(function: _Function) -> _Function:
    """Mark a helper that allocates nothing, and so need not count references to its arrays."""
    options = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    return cast(_Function, register_jitable(**options)(function))


def pasted(function: _Function) -> _Function:
    """Mark a helper that mostly calls others, to be pasted into its caller.

    numba compiles a function again for each level of calls above it, so fewer levels start sooner.
    """
    return cast(_Function, numba.njit(inline="always")(function))


def _count_smaller(_: Any, words: Any, n_words: Any, start: Any, counts: Any) -> Any:
    """Set `LANES` of `counts`, from `start`, to how many of `words[:n_words]` are below each."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(32), LANES)
        source = context.make_array(words)(context, builder, arguments[0]).data
        target = context.make_array(counts)(context, builder, arguments[3]).data
        own = builder.load(_address(builder, source, arguments[2], vector), align=4)
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, arguments[1]) as loop:
            word = builder.load(builder.gep(source, [loop.index]))
            first = builder.insert_element(vector(None), word, ir.IntType(32)(0))
            below = builder.icmp_signed(
                "<", builder.shuffle_vector(first, first, vector(None)), own
            )
            builder.store(builder.add(builder.load(total), builder.zext(below, vector)), total)
        builder.store(builder.load(total), _address(builder, target, arguments[2], vector), align=4)

    return numba.void(words, numba.int64, numba.int64, counts), generate


def _add_record(_: Any, totals: Any, slot: Any, records: Any, position: Any) -> Any:
    """`totals[slot] += records[position]`, for records of four floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), 4)
        target = context.make_array(totals)(context, builder, arguments[0]).data
        source = context.make_array(records)(context, builder, arguments[2]).data
        total = _address(builder, target, arguments[1], vector)
        added = builder.load(_address(builder, source, arguments[3], vector), align=8)
        builder.store(builder.fadd(builder.load(total, align=8), added), total, align=8)

    return numba.void(totals, numba.int64, records, numba.int64), generate


def _address(builder: Any, data: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


count_smaller = intrinsic(_count_smaller)
add_record = intrinsic(_add_record)
