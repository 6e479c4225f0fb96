"""Repeated values far from the rest of their column, such as -999, that the trees cut off."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from forest_lens.analyses.audit.finding import Finding, figure, percent
from forest_lens.analyses.audit.tails import chance_of_gap, upper_tail
from forest_lens.analyses.splits.splits import beside_cuts
from forest_lens.arrays import Floats
from forest_lens.study.study import Study, training_rows

# What people type for "unknown": 0, -1, 99, -999, 9998, 888, 99.9, 1e30, or a type's limit.
_CODE = re.compile(
    r"0|-1|-?(9+[0-9]?|77+|88+)(\.9+)?|-10+|-?(1e\+[0-9]+|2\.147484e\+09|3\.402823e\+38)"
)
_MAX_CODES = 3
_CHANCE = 0.1
# How far a value must lie from the rest, in widths of their middle 90%.
_NEAR, _FAR, _ABSURD = 0.25, 3.0, 50.0
# A value held by more of the rows than this is the ordinary state of a count or an amount.
_ORDINARY_SHARE = 0.35
_USED_SHARE = 0.01


class _Suspect(NamedTuple):
    """Values that look like codes, and the range of the feature's other values."""

    feature: int
    codes: Floats
    low: float
    high: float


def find_sentinels(study: Study, gains: Floats) -> list[Finding]:
    train = training_rows(study)
    suspects = []
    for position in np.flatnonzero(gains > 0).tolist():
        if study.forest.schema.features[position].levels is not None:
            continue
        column = train.matrix[:, position]
        ordered = np.sort(column[np.isfinite(column) & (train.weights > 0)])
        for sign in (1, -1):
            found = _far_repeats(ordered if sign == 1 else -ordered[::-1], sign)
            suspects += [_Suspect(position, codes, rest.min(), rest.max()) for codes, rest in found]
    earned = zip(suspects, _gain_from_cutting_off(study, suspects), strict=True)
    # A code that is never cut off still misleads a model that leans on its column.
    return [
        _describe(study, suspect, gain, gains)
        for suspect, gain in earned
        if gain > 0 or gains[suspect.feature] >= _USED_SHARE * gains.sum()
    ]


def _far_repeats(ordered: Floats, sign: int) -> Iterator[tuple[Floats, Floats]]:
    """Any codes at the top of `ordered`, which is the column times `sign`, and the other values."""
    n_values, n_codes = len(ordered), 0
    rest, found = ordered, None
    while n_codes < _MAX_CODES and len(rest):
        n_codes, top = n_codes + 1, rest[-1]
        below = rest[: np.searchsorted(rest, top)]
        repeats, rest = len(rest) - len(below), below
        if len(rest) < 10 or rest[0] == rest[-1]:
            break
        code = _CODE.fullmatch(f"{sign * top + 0.0:.7g}") is not None
        if repeats >= (2 if code else 3) and _is_apart(top, rest, code, repeats / n_values):
            found = rest
    if found is not None:
        yield sign * np.unique(ordered[len(found) :]), sign * found


def _is_apart(value: float, rest: Floats, code: bool, share: float) -> bool:
    sample = rest[:: 1 + len(rest) // 2000]
    low, high = np.quantile(sample, [0.05, 0.95])
    distance = (value - rest[-1]) / (high - low if high > low else rest[-1] - rest[0])
    distinct = np.unique(np.r_[sample, rest[-100:]])
    if not code:  # A tariff's top band is repeated and far too, but so are all its neighbours.
        varied = len(distinct) >= min(50, len(rest) / 2)
        return bool(
            distance > (_FAR if varied else _ABSURD) and value - rest[-1] > rest[-1] - rest[0]
        )
    if distance > _FAR and (value != 0 or share < _ORDINARY_SHARE):
        return True
    steps = np.diff(distinct[-6:])
    if distance < _NEAR or share >= _ORDINARY_SHARE or value - rest[-1] < 2.5 * steps.max():
        return False
    return chance_of_gap(np.r_[value, rest[upper_tail(rest)]], 1) < _CHANCE


def _gain_from_cutting_off(study: Study, suspects: list[_Suspect]) -> Floats:
    """For each suspect, the gain per tree of the splits that have only its codes on one side."""
    trees = study.forest.trees
    gains = np.zeros(len(suspects))
    for nodes, below, above in beside_cuts(study) if suspects else ():
        feature = trees.nodes["feature"][nodes]
        for which, suspect in enumerate(suspects):
            on_feature = feature == suspect.feature
            parted = np.isin(below[on_feature], suspect.codes) != np.isin(
                above[on_feature], suspect.codes
            )
            gains[which] += trees.gain[nodes[on_feature][parted]].sum()
    return gains / len(trees)


def _describe(study: Study, suspect: _Suspect, gain: float, gains: Floats) -> Finding:
    train = training_rows(study)
    position = suspect.feature
    codes = suspect.codes
    column = train.matrix[:, position]
    rows = np.flatnonzero(np.isin(column, codes))
    value = codes[np.argmax([(column[rows] == code).sum() for code in codes])]
    share = gain / gains[position]
    effect = (
        f"Cutting those rows off earns {percent(share)} of its gain."
        if gain > 0
        else "The trees treat those rows like the nearest real values."
    )
    message = (
        f"{study.forest.schema.names[position]} is {' or '.join(map(figure, codes))} in "
        f"{len(rows):,} rows ({percent(len(rows) / len(train))}), far from its other values, which "
        f"run from {figure(suspect.low)} to {figure(suspect.high)}. {effect} If this is a code for "
        "unknown, replace it with NaN and refit."
    )
    return Finding("sentinel", position, gain, share, message, value + 0.0, rows)
