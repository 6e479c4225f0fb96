"""Calibration by ranks, and the check of its coverage on rows that took no part in it."""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forest_lens.arrays import Flags, Floats, Ints
from forest_lens.core.arithmetic import by_cluster, effective_rows, group_means
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.rows import Rows

_FOLDS = 5
_ROUNDING = 1e-12


def is_enough(weights: Floats, clusters: Ints | None, level: float) -> bool:
    """Whether the next score stays within the largest so far with probability `level`."""
    return 1 - 1 / (effective_rows(weights, clusters) + 1) >= level - _ROUNDING


def require_enough_rows(rows: Rows, level: float) -> None:
    """Refuse a level that even the largest error seen cannot vouch for."""
    if not is_enough(rows.weights, rows.clusters, level):
        n_rows, needed = effective_rows(rows.weights, rows.clusters), level / (1 - level)
        units = "rows" if rows.clusters is None else "clusters"
        raise NotApplicableError(
            f"A level of {level:g} needs at least {math.ceil(needed - 1e-6):,} {units} to "
            f"calibrate on, and the {rows.name} rows are worth {math.floor(n_rows + 1e-6):,}. "
            f"Lower `level`, or add {units}."
        )


class Ranking:
    """Scores in ascending order, with a place kept for the next row's, or the next cluster's."""

    def __init__(self, scores: Floats, weights: Floats, clusters: Ints | None) -> None:
        order = np.flatnonzero(weights > 0)[np.argsort(scores[weights > 0])]
        self.scores = scores[order]
        #: The chance that the next score takes any one gap between neighbours.
        self.gap = 1 / (effective_rows(weights, clusters) + 1)
        self._chance = np.cumsum(weights[order]) / weights.sum() * (1 - self.gap)

    def at_least(self, chance: float) -> float:
        """The first score that the next one stays within with this chance, or else the largest."""
        position = np.searchsorted(self._chance, chance - _ROUNDING)
        return float(self.scores[min(int(position), len(self.scores) - 1)])

    def at_most(self, chance: float) -> float:
        """The last score that the next one falls below with this chance, or else the smallest."""
        position = np.searchsorted(self._chance, chance - self.gap + _ROUNDING, side="right")
        return float(self.scores[min(int(position), len(self.scores) - 1)])

    def below(self, score: float) -> float:
        """The chance that the next score falls below this one."""
        position = np.searchsorted(self.scores, score)
        return self.gap + (float(self._chance[position - 1]) if position else 0.0)


def folds(rows: Rows) -> Iterator[tuple[Flags, Floats]]:
    """Each fold's rows, and weights that leave them out. Whole clusters are dealt out in turn."""
    weights, clusters = rows.weights, rows.clusters
    fold = np.cumsum(by_cluster(weights, clusters) > 0) % _FOLDS
    if clusters is not None:
        fold = fold[clusters]
    for number in range(_FOLDS):
        others = weights * (fold != number)
        yield fold == number, others if others.any() else weights


def cross_checked(rows: Rows) -> str:
    """The name of a check in which each fold of `rows` was calibrated on the others."""
    return f"{rows.name} rows, each fifth calibrated on the rest"


def coverage_table(
    output: Hashable,
    covered: Flags,
    rows: Rows,
    groups: NDArray[Any],
    name_group: Callable[[int], Any],
    **means: NDArray[Any],
) -> pd.DataFrame:
    """`means` and `coverage, std_error, weight, effective_rows`: over all rows, then by group."""
    parts, weights = [], rows.weights
    for grouping in (np.zeros_like(groups), groups):
        found = group_means(grouping, covered, weights, rows.clusters)._asdict()
        more = {name: group_means(grouping, values, weights).mean for name, values in means.items()}
        parts.append({**more, "coverage": found.pop("mean"), **found})
    names = ["all", *map(name_group, np.flatnonzero(np.bincount(groups, weights)).tolist())]
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return pd.DataFrame({"output": [output] * len(names), "group": names, **columns})


def overall(table: pd.DataFrame) -> float:
    """The coverage of all rows in a `coverage_table`, averaged over targets; NaN without one."""
    if table.empty:
        return np.nan
    return float(table["coverage"].to_numpy()[table["group"].to_numpy() == "all"].mean())
