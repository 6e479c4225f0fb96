"""The rows of a node, put in the order of one feature.

Features arrive as ranks, so the order comes from counting and never from a comparison sort. The
result is a list of keys, each with a rank in its high half and the position of an `ENTRY` in its
low half. An entry stands for one row, or for several that no split can part.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar, cast

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from forest_lens.kernels.types import Indices, Ints, Layout

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: `amount` is the weight times the target's distance from the node's mean. `label` is the class.
ENTRY = np.dtype([("weight", "f8"), ("amount", "f8"), ("count", "u4"), ("label", "u4")], align=True)
Entries = Annotated[NDArray[Any], Layout(ENTRY, 1)]
Words = Annotated[NDArray[np.int32], Layout(np.int32, 1)]

LOW_HALF = 0xFFFFFFFF
#: Ranks stay below this, so that a rank and a position in a short list share 31 bits.
MOST_RANKS = 1 << 25
_SHORT_BITS = 6
_SHORT = 1 << _SHORT_BITS
_DIGIT_BITS = 11
N_COUNTERS = 1 << _DIGIT_BITS


def borrowing(function: _Function) -> _Function:
    """Mark a helper that allocates nothing, and so need not count references to its arrays."""
    return cast(_Function, register_jitable(error_model="numpy", _nrt=False)(function))


class Lists(NamedTuple):
    """Scratch space for ordering a node of up to n rows.

    Attributes:
        entries: (2 n) the node's rows, then room for merged ones.
        ranks: (n) what is being sorted.
        keys: (n) the result.
        spare: (n).
        counters: (`N_COUNTERS`).
    """

    entries: Entries
    ranks: Words
    keys: Ints
    spare: Ints
    counters: Words


@borrowing
def order_rows(column: Words, rows: Indices, n_labels: int, lists: Lists) -> int:
    """Fill `lists.keys` for `rows` of `column`. Returns their number; 0 if all ranks are equal."""
    ranks, n_rows = lists.ranks, len(rows)
    least, most = MOST_RANKS, 0
    for position in range(n_rows):
        rank = column[rows[position]]
        ranks[position] = rank
        least, most = min(least, rank), max(most, rank)
    if least == most:
        return 0
    if (most - least + 1) * n_labels <= n_rows:
        return _merge_ties(lists, n_rows, least, most, n_labels)
    sort_ranks(ranks[:n_rows], least, most, lists.keys, lists.spare, lists.counters)
    return n_rows


@borrowing
def _merge_ties(lists: Lists, n_rows: int, least: int, most: int, n_labels: int) -> int:
    """Add up the rows of each rank and label, where there are fewer of those than rows."""
    entries, keys = lists.entries, lists.keys
    merged = entries[n_rows : n_rows + (most - least + 1) * n_labels]
    for slot in range(len(merged)):
        total = merged[slot]
        total.weight, total.amount, total.count = 0.0, 0.0, 0
    for position in range(n_rows):
        entry = entries[position]
        total = merged[np.uint32((lists.ranks[position] - least) * n_labels + entry.label)]
        total.weight += entry.weight
        total.amount += entry.amount
        total.count += 1
    n_keys, slot = 0, n_rows
    for rank in range(least, most + 1):
        for label in range(n_labels):
            entries[slot].label = label
            keys[n_keys] = rank << 32 | slot
            n_keys += entries[slot].count > 0
            slot += 1
    return n_keys


@borrowing
def sort_ranks(
    ranks: Words, least: int, most: int, keys: Ints, spare: Ints, counters: Words
) -> None:
    """Fill `keys` with each of `ranks` and its position, in ascending order."""
    if len(ranks) <= _SHORT:
        _place_by_counting(ranks, keys, counters)
    else:
        _radix_sort(ranks, least, most, keys, spare, counters)


@borrowing
def _place_by_counting(ranks: Words, keys: Ints, unique: Words) -> None:
    """An item's place is the number of smaller ones: quadratic, but vectorised and branch-free."""
    padded = (len(ranks) + 31) & ~31
    for position in range(padded):
        unique[position] = 0x7FFFFFFF
    for position in range(len(ranks)):
        unique[position] = ranks[position] << _SHORT_BITS | position
    for position in range(len(ranks)):
        own, place = unique[position], np.int32(0)
        for other in range(padded):
            place = np.int32(place + (unique[other] < own))
        keys[np.uint32(place)] = np.int64(ranks[position]) << 32 | position


@borrowing
def _radix_sort(
    ranks: Words, least: int, most: int, keys: Ints, spare: Ints, counters: Words
) -> None:
    n_items, n_bits = len(ranks), bit_length(most - least)
    widest = min(bit_length(n_items) + 1, _DIGIT_BITS)
    n_passes = max(-(-n_bits // widest), 1)
    width = -(-n_bits // n_passes)
    mask, floor = ((1 << width) - 1) & LOW_HALF, least << 32
    source, target = (spare, keys) if n_passes % 2 else (keys, spare)
    for position in range(n_items):
        source[position] = np.int64(ranks[position]) << 32 | position
    for digit in range(n_passes):
        shift = 32 + digit * width
        for value in range(mask + 1):
            counters[value] = 0
        for position in range(n_items):
            counters[(source[position] - floor) >> shift & mask] += 1
        before = 0
        for value in range(mask + 1):
            counters[value], before = before, before + counters[value]
        for position in range(n_items):
            key = source[position]
            value = (key - floor) >> shift & mask
            place = counters[value]
            counters[value] = place + 1
            target[np.uint32(place)] = key
        source, target = target, source


@borrowing
def bit_length(number: int) -> int:
    n_bits = 0
    while number >> n_bits:
        n_bits += 1
    return n_bits
