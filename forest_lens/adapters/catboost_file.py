"""The arrays in CatBoost's own model file, which is a FlatBuffer laid out by its `model.fbs`.

Writing and parsing its JSON export takes as long as ten predictions of 20,000 rows.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forest_lens.arrays import Floats, Ints

_MAGIC, _HEADER_BYTES = b"CBM1", 8
_NAN_AS_TRUE = 2


class _Table(NamedTuple):
    """A FlatBuffers table, whose fields are known by their number in the schema."""

    data: bytes
    start: int

    def _number(self, kind: str, at: int) -> int:
        return int(struct.unpack_from(f"<{kind}", self.data, at)[0])

    def _place(self, field: int) -> int:
        """Where a field is stored, or 0 if it has its default."""
        directory, entry = self.start - self._number("i", self.start), 4 + 2 * field
        listed = entry < self._number("H", directory)
        offset = self._number("H", directory + entry) if listed else 0
        return offset and self.start + offset

    def _follow(self, at: int) -> int:
        return at + self._number("I", at)

    def scalar(self, field: int, kind: str, default: int = 0) -> int:
        return self._number(kind, at) if (at := self._place(field)) else default

    def table(self, field: int) -> "_Table":
        return _Table(self.data, self._follow(self._place(field)))

    def _vector(self, field: int) -> tuple[int, int]:
        """The length of a vector, and where its first item is."""
        if not (at := self._place(field)):
            return 0, 0
        return self._number("I", self._follow(at)), self._follow(at) + 4

    def array(self, field: int, dtype: str) -> NDArray[Any]:
        return np.frombuffer(self.data, f"<{dtype}", *self._vector(field))

    def tables(self, field: int) -> list["_Table"]:
        count, first = self._vector(field)
        return [_Table(self.data, self._follow(first + 4 * item)) for item in range(count)]


class Rule(NamedTuple):
    """The tests that the trees make of one column: `x > border`, or `hash(x) == value`."""

    position: int
    borders: NDArray[np.float32]
    hashes: NDArray[np.int32]
    missing_left: bool


class ModelFile(NamedTuple):
    """The trees as stored.

    Attributes:
        splits: Each stored node's test, counting through all the `rules` in order. A symmetric
            tree stores one node for each level, from the leaves up.
        sizes: (trees) the number of stored nodes.
        steps: (stored nodes, 2) how far on the left and right children are, or 0 where that child
            is the node's own leaf. Empty for symmetric trees.
        first_value: (stored nodes) where the node's own leaf starts among `leaf_values`.
    """

    n_outputs: int
    rules: list[Rule]
    has_statistics: bool
    splits: Ints
    sizes: Ints
    steps: Ints
    first_value: Ints
    leaf_values: Floats
    leaf_weights: Floats


def parse(saved: bytes) -> ModelFile:
    """Read the contents of a `.cbm` file."""
    if not saved.startswith(_MAGIC):
        raise TypeError(
            "This CatBoost saves models in a format that is new to forest_lens. Upgrade "
            "forest_lens, or fit the model with an earlier CatBoost."
        )
    data = saved[_HEADER_BYTES:]
    trees = _Table(data, struct.unpack_from("<I", data)[0]).table(1)
    no_borders, no_hashes = np.empty(0, np.float32), np.empty(0, np.int32)
    rules = [
        Rule(
            own.scalar(2, "i", -1),
            own.array(3, "f4"),
            no_hashes,
            own.scalar(5, "b") != _NAN_AS_TRUE,
        )
        for own in trees.tables(5)
    ]
    positions = {own.scalar(0, "i", -1): own.scalar(1, "i", -1) for own in trees.tables(4)}
    rules += [
        Rule(positions[own.scalar(0, "i", -1)], no_borders, own.array(1, "i4"), True)
        for own in trees.tables(6)
    ]
    return ModelFile(
        n_outputs=trees.scalar(0, "i"),
        rules=rules,
        has_statistics=bool(trees.tables(7)),
        splits=trees.array(1, "i4").astype(np.int64),
        sizes=trees.array(2, "i4").astype(np.int64),
        steps=trees.array(10, "u4").view("<u2").reshape(-1, 2).astype(np.int64),
        first_value=trees.array(11, "u4").astype(np.int64),
        leaf_values=trees.array(8, "f8"),
        leaf_weights=trees.array(9, "f8"),
    )
