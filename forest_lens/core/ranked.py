"""Small trees rewritten for `kernels.ranked`, which routes many rows in each instruction."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from forest_lens.arrays import Bytes, Floats, Floats2, Indices, Ints
from forest_lens.core.schema import Schema
from forest_lens.core.trees import Trees
from forest_lens.kernels.ranked import SOURCE, TEST

#: A node's number must fit a byte, and so must a leaf's in an oblivious tree.
_MAX_NODES, _MAX_OBLIVIOUS_DEPTH = 255, 8
#: The thresholds that one byte tells apart, leaving 255 for missing values that go right.
_RANKS_A_BYTE = 254
#: With more than this, making the bytes would cost more than walking the trees saves.
_MAX_COLUMNS_A_TREE, _MAX_TABLE_BYTES = 4, 8_000_000


class Bytecode(NamedTuple):
    """How rows become byte columns, and the distinct tests on those: the kernels' first arguments.

    Attributes:
        sources: A record for each feature that is split on.
        thresholds: Each numeric source's, ascending, and padded to a power of two with infinity.
        table_starts: (byte columns) where each begins in `tables`.
        tables: A column's byte for each rank or level of its source, and then for a missing value.
    """

    sources: NDArray[Any]
    thresholds: Floats
    table_starts: Indices
    tables: Bytes
    tests: NDArray[Any]


@dataclass(frozen=True, eq=False)
class RankedTrees:
    """A forest's splits as tests on bytes.

    Attributes:
        test_of: (nodes) each split's place among the tests.
        oblivious_depth: (trees) the depth of a full tree that has one test a level, or else 0.
        value_by_column: (width, nodes).
    """

    code: Bytecode
    test_of: Indices
    oblivious_depth: Ints
    value_by_column: Floats2

    @classmethod
    def of(cls, trees: Trees, schema: Schema) -> Self | None:
        """None where the trees are too large, or too few for their features, to gain by it."""
        sizes = np.diff(trees.starts).astype(np.int64)
        if not 1 < sizes.max() < 2 ** (_MAX_OBLIVIOUS_DEPTH + 1):
            return None
        splits = np.flatnonzero(trees.is_split)
        feature = trees.nodes["feature"][splits]
        n_codes = np.array([each.n_codes for each in schema.features])
        used, counts = np.unique(feature, return_counts=True)
        # A feature costs a search, which is worth about four columns.
        if len(used) > len(trees) or n_codes[feature].sum() > _MAX_TABLE_BYTES:
            return None
        by_feature = np.split(splits[np.argsort(feature, kind="stable")], counts.cumsum()[:-1])
        parts = []
        for nodes, size in zip(by_feature, n_codes[used], strict=True):
            part = _by_level(trees, nodes, size) if size else _by_rank(trees, nodes)
            if part is None:
                return None
            parts.append(part)
        if sum(len(part.tables) for part in parts) > _MAX_COLUMNS_A_TREE * len(trees):
            return None
        code, test_of = _joined(parts, used, np.concatenate(by_feature), len(trees.nodes))
        depth = _oblivious_depths(trees, test_of, sizes)
        if (sizes[depth == 0] > _MAX_NODES).any():
            return None
        return cls(code, test_of, depth, np.ascontiguousarray(trees.value.T))


class _Part(NamedTuple):
    """One feature's thresholds, tables (columns, entries), and each split's column, mask, rank."""

    thresholds: Floats
    tables: NDArray[np.uint8]
    column: Ints
    mask: Ints
    rank: Ints


def _by_rank(trees: Trees, nodes: Ints) -> _Part | None:
    thresholds, rank = np.unique(trees.nodes["threshold"][nodes], return_inverse=True)
    # Splits share a column if their ranks fit one byte and they send missing values the same way.
    window, rank = np.divmod(rank, _RANKS_A_BYTE)
    kinds, column = np.unique(2 * window + trees.nodes["missing_left"][nodes], return_inverse=True)
    if len(kinds) * len(thresholds) > _MAX_TABLE_BYTES / 8:
        return None
    ranks = np.arange(len(thresholds) + 1) - _RANKS_A_BYTE * (kinds[:, None] // 2)
    tables = np.column_stack([ranks.clip(0, _RANKS_A_BYTE), np.where(kinds % 2, 0, 255)])
    padded = np.full(2 ** len(thresholds).bit_length(), np.inf)
    padded[: len(thresholds)] = thresholds
    return _Part(padded, tables.astype(np.uint8), column, np.full(len(nodes), 255), rank)


def _by_level(trees: Trees, nodes: Ints, n_codes: int) -> _Part:
    left = np.column_stack([trees.left_levels(nodes, n_codes), trees.nodes["missing_left"][nodes]])
    packed = np.packbits(left, axis=1)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    column, bit = np.divmod(which, 8)
    tables = np.packbits(~left[first], axis=0, bitorder="little")
    return _Part(np.empty(0), tables, column, 1 << bit, 0 * bit)


def _joined(parts: list[_Part], used: Any, nodes: Ints, n_nodes: int) -> tuple[Bytecode, Indices]:
    sources = np.zeros(len(parts), SOURCE)
    n_columns, widths = np.transpose([part.tables.shape for part in parts])
    sources["feature"] = used
    sources["size"] = [len(part.thresholds) for part in parts]
    sources["start"] = np.cumsum(sources["size"]) - sources["size"]
    sources["missing"] = widths - 1
    sources["end"] = np.cumsum(n_columns)
    lengths = np.repeat(widths, n_columns)
    firsts = np.cumsum(n_columns) - n_columns
    keys = [
        (p.column + first) << 16 | p.mask << 8 | p.rank
        for p, first in zip(parts, firsts, strict=True)
    ]
    distinct, which = np.unique(np.concatenate(keys), return_inverse=True)
    tests = np.zeros(len(distinct), TEST)
    tests["column"], tests["mask"], tests["rank"] = (
        distinct >> 16,
        distinct >> 8 & 255,
        distinct & 255,
    )
    test_of = np.zeros(n_nodes, np.uint32)
    test_of[nodes] = which
    code = Bytecode(
        sources,
        np.concatenate([part.thresholds for part in parts]),
        (np.cumsum(lengths) - lengths).astype(np.uint32),
        np.concatenate([part.tables.ravel() for part in parts]),
        tests,
    )
    return code, test_of


def _oblivious_depths(trees: Trees, test_of: Indices, sizes: Ints) -> Ints:
    """(trees) the depth of those that are full, breadth first, and have one test a level."""
    root = np.repeat(trees.roots.astype(np.int64), sizes)
    number = np.arange(len(root)) - root
    first_of_level = root + 2 ** (np.frexp(number + 1)[1].astype(np.int64) - 1) - 1
    in_place = trees.nodes["left"] - root == 2 * number + 1
    alike = trees.is_split == trees.is_split[first_of_level]
    fits = alike & (~trees.is_split | (in_place & (test_of == test_of[first_of_level])))
    depth: Ints = np.frexp(sizes)[1].astype(np.int64) - 1
    return depth * np.logical_and.reduceat(fits, trees.roots.astype(np.intp))
