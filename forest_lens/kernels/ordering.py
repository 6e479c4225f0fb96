"""The rows of a node, put in the order of one feature.

Features arrive as ranks, so the order comes from counting and never from a comparison sort. The
result is a list of keys, each with a rank in its high half and the position of an `ENTRY` in its
low half. An entry stands for one row, or for several that no split will part.

Loops that scatter read several destinations before they write to any. Many virtual machines hold
back every read until the addresses of all earlier writes are known.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forest_lens.kernels.machine import LANES, add_record, borrowing, count_smaller, pasted
from forest_lens.kernels.types import Indices, Ints, Layout

#: Sums over rows of 1, the weight w, w r and w r r, where r is the target less the node's mean.
ENTRY = np.dtype([(name, "f8") for name in ("count", "weight", "amount", "squares")])
Entries = Annotated[NDArray[Any], Layout(ENTRY, 1)]
Words = Annotated[NDArray[np.int32], Layout(np.int32, 1)]

LOW_HALF = 0xFFFFFFFF
#: Ranks stay below this, so that a rank and a position in a short list share 32 bits.
MOST_RANKS = 1 << 25
_SHORT_BITS = 7
_DIGIT_BITS = 11
N_COUNTERS = 1 << _DIGIT_BITS
#: How far past their last item the lists may be read and written.
PADDING = 8


class Lists(NamedTuple):
    """Scratch space for ordering a node of up to n rows. Each list also has `PADDING`.

    Attributes:
        entries: (2 n) the node's rows, then room for merged ones.
        labels: (2 n) the class of each entry, where there are several labels.
        ranks: (n) what is being sorted.
        slots: (n) where each row is added up.
        keys: (n) the result.
        spare: (n).
        counters: (`N_COUNTERS`).
    """

    entries: Entries
    labels: Words
    ranks: Words
    slots: Words
    keys: Ints
    spare: Ints
    counters: Words


@borrowing
def gather_ranks(column: Words, rows: Indices, ranks: Words) -> tuple[int, int]:
    """Fill `ranks` from the `rows` of `column`. Returns the least and the greatest."""
    for position in range(len(rows)):
        ranks[position] = column[rows[position]]
    least = most = ranks[0]
    for position in range(len(rows)):
        least, most = min(least, ranks[position]), max(most, ranks[position])
    return np.int64(least), np.int64(most)  # type: ignore[return-value]


@borrowing
def add_up(entries: Entries, slots: Words, n_rows: int, totals: Entries) -> None:
    """Set `totals` to the sums of the entries in each slot. The last one takes the padding."""
    for slot in range(len(totals)):
        total = totals[slot]
        total.count = total.weight = total.amount = total.squares = 0.0
    for lane in range(4):
        slots[np.uint32(n_rows + lane)] = len(totals) - 1
    for group in range((n_rows + 3) >> 2):
        at = 4 * group & LOW_HALF
        first, second, third, fourth = slots[at], slots[at + 1], slots[at + 2], slots[at + 3]
        add_record(totals, first, entries, at)
        add_record(totals, second, entries, at + 1)
        add_record(totals, third, entries, at + 2)
        add_record(totals, fourth, entries, at + 3)


@pasted
def merge_ties(lists: Lists, n_rows: int, least: int, most: int, n_labels: int) -> int:
    """Fill the keys with one entry for each rank and label, and return their number."""
    entries, labels, first = lists.entries, lists.labels, n_rows + 4
    for position in range(n_rows):
        lists.slots[position] = (lists.ranks[position] - least) * n_labels + labels[position]
    add_up(entries, lists.slots, n_rows, entries[first : first + (most - least + 1) * n_labels + 1])
    return _list_filled(entries, labels, first, least, most, n_labels, lists.keys)


@borrowing
def _list_filled(
    entries: Entries, labels: Words, slot: int, least: int, most: int, n_labels: int, keys: Ints
) -> int:
    n_keys = 0
    for rank in range(least, most + 1):
        for label in range(n_labels):
            labels[np.uint32(slot)] = label
            keys[np.uint32(n_keys)] = rank << 32 | slot
            n_keys += entries[np.uint32(slot)].count > 0
            slot += 1
    return n_keys


@borrowing
def sort_keys(keys: Ints, span: int, spare: Ints, counters: Words) -> None:
    """Sort `keys` by rank, stably. The greatest rank is at most `span` above the least."""
    n_keys = len(keys)
    if n_keys > 1 << _SHORT_BITS:
        _radix_sort(keys, span, spare, counters)
        return
    # A key's place is the number of smaller ones: quadratic, but vectorised and free of branches.
    unique, places = counters, counters[2 << _SHORT_BITS :]
    for position in range(n_keys):
        spare[position] = keys[position]
        unique[position] = (keys[position] >> 32 << _SHORT_BITS | position) - (1 << 31)
    for block in range((n_keys + LANES - 1) // LANES):
        count_smaller(unique, n_keys, block * LANES, places)
    keys[np.uint32(places[np.uint32(n_keys - 1)])] = spare[np.uint32(n_keys - 1)]
    for pair in range(n_keys >> 1):
        at = 2 * pair & LOW_HALF
        first, second = np.uint32(places[at]), np.uint32(places[at + 1])
        keys[first], keys[second] = spare[at], spare[at + 1]


@pasted
def _radix_sort(keys: Ints, span: int, spare: Ints, counters: Words) -> None:
    n_keys, n_bits, floor = len(keys), _bit_length(span), keys[0]
    n_passes = -(-n_bits // min(_bit_length(n_keys) + 1, _DIGIT_BITS))
    width = -(-n_bits // n_passes)
    for position in range(n_keys):
        spare[position] = keys[position]
        floor = min(floor, keys[position])
    mask, floor = ((1 << width) - 1) & LOW_HALF, floor >> 32 << 32
    source, target = (spare, keys) if n_passes % 2 else (keys, spare)
    for digit in range(n_passes):
        shift = 32 + digit * width
        for value in range(mask + 1):
            counters[value] = 0
        for position in range(n_keys):
            counters[(source[position] - floor) >> shift & mask] += 1
        before = 0
        for value in range(mask + 1):
            counters[value], before = before, before + counters[value]
        for position in range(n_keys):
            key = source[position]
            value = (key - floor) >> shift & mask
            place = counters[value]
            counters[value] = place + 1
            target[np.uint32(place)] = key
        source, target = target, source


@borrowing
def _bit_length(number: int) -> int:
    """As `int.bit_length`, read from the exponent of a positive number as a float."""
    return int(np.float64(number).view(np.int64) >> 52) - 1022
