"""A column as a field of a rating plan: levels, bands or a straight line."""

import warnings
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from forest_lens.arrays import Counts, Floats, Ints
from forest_lens.core.bands import band_edges
from forest_lens.core.schema import MISSING, Feature
from forest_lens.core.tables import listed
from forest_lens.kernels import grouping

OTHER = "(other)"

# A gap of this many times the range of most rows parts them from values that are no measurements.
_FAR = 100


class Field(TypedDict):
    """How a column is read. It is pickled as it stands, so it holds only arrays and builtins.

    Attributes:
        position: The column's place among the features.
        edges: Cuts matrix values into slots. NaN has the slot after the last band.
        level_of: (slots) each slot's level, or -1 if no training row was in it.
        labels: The name of each level.
        starts: (levels) the least value that a band takes; NaN for other levels.
        ends: (levels) the value at which the next band starts.
        line: For a straight line, the value at which it is zero, and its unit.
    """

    name: Hashable
    position: int
    edges: Floats
    level_of: Ints
    labels: list[Hashable]
    starts: Floats
    ends: Floats
    line: tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class Coded:
    """A field's part of the design: each row has one level, and a value in that level's column.

    Attributes:
        values: (rows), or None where they are all 1.
    """

    levels: Counts
    n_levels: int
    values: Floats | None = None

    def times(self, terms: Floats) -> Floats:
        return terms if self.values is None else terms * self.values

    def sums(self, terms: Floats) -> Floats:
        """(levels) the product of this part of the design, transposed, and `terms`."""
        return np.bincount(self.levels, self.times(terms), self.n_levels)


def make_field(
    feature: Feature, position: int, values: Floats, weights: Floats, bins: Any, max_levels: int
) -> Field:
    """The field for these training values.

    `bins` holds the bands of a number, or None for a straight line; or any groups of levels.
    """
    present = values[~np.isnan(values)]
    line, edges = None, np.arange(1.0, feature.n_codes)
    if feature.levels is None and bins is not None:
        edges = band_edges(values, weights, bins)
        # A band of the user's that holds no row joins the one below, or else the one above.
        edges = edges[np.unique(grouping.band_codes(present, edges))[1:] - 1]
    elif feature.levels is None and len(present):
        _refuse_far_values(feature, present)
        line = _line(present, weights[~np.isnan(values)])
    names = [*_slot_names(feature, edges, present, line), MISSING]
    leader = np.arange(len(edges) + 2)
    if feature.levels is not None and bins is not None:
        for slots in _group_slots(feature, bins):
            leader[slots] = slots[0]
            if len(slots) > 1:
                names[slots[0]] = ", ".join(str(names[slot]) for slot in slots)
    volume = np.bincount(leader[grouping.band_codes(values, edges)], weights, len(leader))
    kept_apart = np.flatnonzero(volume)
    if feature.levels is not None and len(kept_apart) > max_levels:
        kept_apart = np.sort(np.argsort(-volume.round(9), kind="stable")[: max_levels - 1])
    level_of = np.where(volume > 0, len(kept_apart), -1)
    level_of[kept_apart] = np.arange(len(kept_apart))
    pooled = [OTHER] if level_of.max() == len(kept_apart) else []
    if pooled:
        level_of[:-1][level_of[:-1] < 0] = len(kept_apart)
    labels = pd.Index(
        [names[slot] for slot in kept_apart] + pooled, dtype=object, tupleize_cols=False
    )
    if labels.has_duplicates:
        raise ValueError(
            f"{feature.name!r} has a level called {listed(labels[labels.duplicated()])}, which is "
            "also the plan's name for other rows of that field. Rename the level."
        )
    bounds = np.full((2, len(volume) + 1), np.nan)
    if feature.levels is None and line is None:
        bounds[:, :-2] = np.r_[-np.inf, edges], np.r_[edges, np.inf]
    starts, ends = bounds[:, [*kept_apart, *[-1] * len(pooled)]]
    return Field(
        name=feature.name,
        position=position,
        edges=edges,
        level_of=level_of[leader],
        labels=labels.tolist(),
        starts=starts,
        ends=ends,
        line=line,
    )


def _group_slots(feature: Feature, groups: Any) -> list[list[int]]:
    """The slots of each group of levels, in order. None or NaN stands for the missing values."""
    levels = feature.levels or ()
    slot_of = {MISSING: feature.n_codes} | {level: slot for slot, level in enumerate(levels)}
    groups = [[MISSING if pd.isna(x) is True else x for x in group] for group in groups]
    named = [level for group in groups for level in dict.fromkeys(group)]
    if unknown := [level for level in named if level not in slot_of]:
        raise ValueError(
            f"`bins` groups {listed(unknown)}, but the levels of {feature.name!r} in these rows "
            f"are {listed(levels)}. Correct it, or take it out."
        )
    if twice := [level for level, count in Counter(named).items() if count > 1]:
        raise ValueError(
            f"`bins` puts {listed(twice)} in more than one group of {feature.name!r}. Choose one."
        )
    return [sorted({slot_of[level] for level in group}) for group in groups if group]


def _refuse_far_values(feature: Feature, values: Floats) -> None:
    """Refuse a stand-in such as 99999, which alone would set the slope of a straight line."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return
    middle = distinct.searchsorted(np.quantile(values, 0.5, method="lower"))
    gaps = np.diff(distinct)
    wide = np.flatnonzero(gaps >= gaps.max() / _FAR) + 1
    runs = np.split(distinct, wide)
    usual = runs[wide.searchsorted(middle, "right")]
    far = distinct[(distinct < usual[0]) | (distinct > usual[-1])]
    if len(usual) < max(2, len(far)):
        return
    if np.abs(far - distinct[middle]).min() > _FAR * np.ptp(usual):
        raise ValueError(
            f"Column {feature.name!r} runs from {usual[0]:g} to {usual[-1]:g}, but also holds "
            f"{listed(far)}, which alone would set the slope of a straight line. Make such values "
            "NaN, cap them, or take the field out of `linear`."
        )


def _line(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    unit = float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))
    if not np.ptp(values):
        return float(values[0]), 1.0
    return round(float(mean), -int(np.floor(np.log10(unit)))), unit


def _slot_names(
    feature: Feature, edges: Floats, values: Floats, line: tuple[float, float] | None
) -> list[Hashable]:
    if feature.levels is not None:
        return [*feature.levels, OTHER]
    if line is not None:
        return [f"each unit above {line[0]:.12g}"]
    if len(values) and np.isin(values, points := np.r_[values.min(), edges]).all():
        return list(_written(points))
    limits = _written(edges)
    if not limits:
        return ["all"]
    inner = [f"{start} to under {end}" for start, end in pairwise(limits)]
    if not (values % 1).any() and not (edges % 1).any():
        spans = pairwise(map(int, edges))
        inner = [f"{start} to {end - 1}" if end > start + 1 else f"{start}" for start, end in spans]
        limits = [f"{edge:.0f}" for edge in edges]
    return [f"under {limits[0]}", *inner, f"{limits[-1]} and over"]


def _written(numbers: Floats) -> list[str]:
    """Numbers with enough digits to tell them apart."""
    tries = ([f"{number:.{digits}g}" for number in numbers] for digits in range(6, 18))
    return next(texts for texts in tries if len(set(texts)) == len(texts))


def code(field: Field, values: Floats, base: int = 0) -> Coded:
    """Matrix values as the field's levels. What training never saw is given the level `base`."""
    levels = field["level_of"][grouping.band_codes(values, field["edges"])]
    if n_unseen := np.count_nonzero(unseen := levels < 0):
        warnings.warn(
            f"{field['name']!r} has a new level or a missing value in {n_unseen:,} row(s), which "
            "the GLM has no relativity for. They are rated at the base level.",
            stacklevel=2,
        )
        levels[unseen] = base
    scaled = None
    if field["line"] is not None:
        centre, unit = field["line"]
        scaled = np.where(np.isnan(values), ~unseen, (values - centre) / unit)
    return Coded(levels.astype(np.uint16), len(field["labels"]), scaled)
