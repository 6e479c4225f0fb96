"""Array annotations, from which each kernel's one signature is built.

Arrays are C-contiguous, and read-only unless wrapped in `Out[...]`. `int`, `float` and `bool`
stand for 64-bit scalars.
"""

from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

#: What routing needs to know about a node. `forest_lens.core.trees.Trees` explains the fields.
NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("left", np.uint32),
        ("feature", np.uint32),
        ("level_set", np.uint32),
        ("missing_left", np.bool_),
    ],
    align=True,
)


class Layout(NamedTuple):
    """The element type and the number of dimensions of a kernel's argument."""

    dtype: DTypeLike
    ndim: int


WRITABLE = "writable"
_Array = TypeVar("_Array")
Out = Annotated[_Array, WRITABLE]

Nodes = Annotated[NDArray[Any], Layout(NODE, 1)]
Floats = Annotated[NDArray[np.float64], Layout(np.float64, 1)]
Floats2 = Annotated[NDArray[np.float64], Layout(np.float64, 2)]
Floats3 = Annotated[NDArray[np.float64], Layout(np.float64, 3)]
Floats4 = Annotated[NDArray[np.float64], Layout(np.float64, 4)]
Ints = Annotated[NDArray[np.int64], Layout(np.int64, 1)]
Ints2 = Annotated[NDArray[np.int64], Layout(np.int64, 2)]
Flags = Annotated[NDArray[np.bool_], Layout(np.bool_, 1)]
Flags2 = Annotated[NDArray[np.bool_], Layout(np.bool_, 2)]
Bytes = Annotated[NDArray[np.uint8], Layout(np.uint8, 1)]
Masks = Annotated[NDArray[np.uint64], Layout(np.uint64, 1)]
Counts = Annotated[NDArray[np.uint16], Layout(np.uint16, 1)]
Counts2 = Annotated[NDArray[np.uint16], Layout(np.uint16, 2)]
# Unsigned indices spare numba's test for negative ones in hot loops.
Indices = Annotated[NDArray[np.uint32], Layout(np.uint32, 1)]
Indices2 = Annotated[NDArray[np.uint32], Layout(np.uint32, 2)]
