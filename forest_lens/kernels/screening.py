"""Exact splits at nearly the price of a histogram, by ruling out most cuts before any sorting.

A large node's rows are added up in a few buckets of consecutive ranks. A cut between buckets is a
gain that can be had. A cut inside a bucket cannot beat a ceiling that follows from the bucket's
sums. Only the buckets whose ceiling reaches the best gain of any feature need to be sorted.
"""

import math

import numpy as np

from forest_lens.kernels.machine import add_record, borrowing, pasted
from forest_lens.kernels.ordering import LOW_HALF, Entries, Lists, Words, add_up, sort_keys
from forest_lens.kernels.splitting import ROUNDING, Parent, bound_scale
from forest_lens.kernels.types import Ints

#: Smaller nodes are sorted sooner than screened.
LEAST_ROWS = 64
_MOST_BUCKETS = 62
#: A feature's buckets, then one for its greatest rank alone, then one for the padding.
N_SLOTS = _MOST_BUCKETS + 2


@borrowing
def count_buckets(n_rows: int) -> int:
    return min(8 + n_rows // 24, _MOST_BUCKETS)


@pasted
def fill_buckets(lists: Lists, n_rows: int, least: int, most: int, buckets: Entries) -> None:
    """Add up the node's rows in `buckets`, and list those in `lists.keys`."""
    n_buckets = count_buckets(n_rows)
    _find_buckets(lists.ranks[:n_rows], least, most, n_buckets, lists.slots)
    add_up(lists.entries, lists.slots, n_rows, buckets[: n_buckets + 2])
    for bucket in range(n_buckets + 1):
        lists.keys[bucket] = bucket << 32 | bucket


@borrowing
def _find_buckets(ranks: Words, least: int, most: int, n_buckets: int, slots: Words) -> None:
    """The greatest rank, which may be that of a missing value, has the last bucket to itself."""
    scale, floor = n_buckets / (most - least - 0.5), np.int32(least)
    for position in range(len(ranks)):
        bucket = np.int32(np.int32(ranks[position] - floor) * scale)
        slots[position] = min(bucket, np.int32(n_buckets))


@borrowing
def find_window(
    buckets: Entries, parent: Parent, has_missing: bool, gain: float
) -> tuple[int, int]:
    """The first and the last bucket in which a cut could reach `gain`, or else first > last.

    Write a cut's gain as the square of |amount| / sqrt(balance). The amount is a straight line
    across the bucket, whose part of that ratio peaks at an end, plus a deviation, which the
    Cauchy-Schwarz inequality limits by the bucket's sum of squares.
    """
    n_buckets = count_buckets(parent.count)
    needed = math.sqrt(max(gain, 0.0) * bound_scale(parent)) * (1 - 1e-9)
    least_balance, per_weight = ROUNDING * parent.weight * parent.weight, 1 / parent.weight
    first, last = n_buckets, -1
    for missing_left in range(1 + has_missing):
        weight = missing_left * buckets[n_buckets].weight
        amount = missing_left * buckets[n_buckets].amount
        before = 1 / max(weight * (parent.weight - weight), least_balance)
        at_start = amount * amount * before
        for index in range(n_buckets):
            bucket = buckets[index]
            weight += bucket.weight
            amount += bucket.amount
            after = 1 / max(weight * (parent.weight - weight), least_balance)
            at_end = amount * amount * after
            deviation = bucket.squares * min(per_weight, 0.25 * bucket.weight * max(before, after))
            ceiling = math.sqrt(max(at_start, at_end)) + math.sqrt(deviation)
            if ceiling >= needed and bucket.count > 0:
                first, last = min(first, index), max(last, index)
            before, at_start = after, at_end
    return first, last


@pasted
def order_window(
    lists: Lists, n_rows: int, least: int, most: int, buckets: Entries, window: tuple[int, int]
) -> int:
    """Fill the keys with the sorted rows of the window, between sums of the other buckets.

    Those sums take the rank of their neighbour, so that no cut falls beside them. The rows of the
    greatest rank are always one sum, with their own rank. Returns the number of keys.
    """
    n_buckets, keys = count_buckets(n_rows), lists.keys
    first, last = window
    _find_buckets(lists.ranks[:n_rows], least, most, n_buckets, lists.slots)
    n_inside = _list_window(lists.ranks[:n_rows], lists.slots, first, last, keys[1:])
    span = (most - least) * (last - first + 2) // n_buckets + 1
    sort_keys(keys[1 : n_inside + 1], span, lists.spare, lists.counters)
    _sum_outside(buckets[: n_buckets + 1], first, last, lists.entries[n_rows:])
    keys[0] = keys[1] >> 32 << 32 | n_rows
    keys[n_inside + 1] = keys[n_inside] >> 32 << 32 | n_rows + 1
    keys[n_inside + 2] = most << 32 | n_rows + 2
    return n_inside + 3


@borrowing
def _list_window(ranks: Words, slots: Words, first: int, last: int, keys: Ints) -> int:
    n_keys = 0
    for position in range(len(ranks)):
        slot = slots[position]
        keys[n_keys & LOW_HALF] = np.int64(ranks[position]) << 32 | position
        n_keys += (first <= slot) & (slot <= last)
    return n_keys


@borrowing
def _sum_outside(buckets: Entries, first: int, last: int, sums: Entries) -> None:
    """Three `sums`: of the buckets before the window, of those after it, and of the very last."""
    for side in range(3):
        total = sums[side]
        total.count = total.weight = total.amount = total.squares = 0.0
    for index in range(len(buckets)):
        if not first <= index <= last:
            add_record(sums, (index > last) + (index == len(buckets) - 1), buckets, index)
