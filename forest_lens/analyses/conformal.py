"""Calibration by ranks, and the check of its coverage on rows that took no part in it."""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forest_lens.analyses.arithmetic import effective_rows, group_means
from forest_lens.analyses.assessed import choice_of_rows
from forest_lens.analyses.study import Study, remembered, scoring_rows
from forest_lens.data import Rows
from forest_lens.kernels.types import Flags, Floats, Masks
from forest_lens.limits import require_choice

_FOLDS = 5
_ROUNDING = 1e-12


def calibration_rows(study: Study, on: str | None) -> tuple[str, Rows]:
    """The rows to calibrate on. Out-of-bag rows come first, to leave the test rows as a check."""
    on = require_choice("on", choice_of_rows(study, on, prefer="oob"), ("oob", "test"))
    return on, remembered(study, ("rows", on), lambda: scoring_rows(study, on))


def is_enough(weights: Floats, level: float) -> bool:
    """Whether the next score stays within the largest so far with probability `level`."""
    return 1 - 1 / (effective_rows(weights) + 1) >= level - _ROUNDING


def require_enough_rows(rows: Rows, level: float) -> None:
    """Refuse a level that even the largest error seen cannot vouch for."""
    if not is_enough(rows.weights, level):
        n_rows, needed = effective_rows(rows.weights), level / (1 - level)
        raise ValueError(
            f"A level of {level:g} needs at least {math.ceil(needed - 1e-6):,} rows to calibrate "
            f"on, and the {rows.name} rows are worth {n_rows:,.0f}. Lower `level`, or add rows."
        )


class Ranking:
    """Scores in ascending order, with a place kept for the next row's."""

    def __init__(self, scores: Floats, weights: Floats) -> None:
        order = np.flatnonzero(weights > 0)[np.argsort(scores[weights > 0])]
        self.scores = scores[order]
        #: The chance that the next score takes any one gap between neighbours.
        self.gap = 1 / (effective_rows(weights) + 1)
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


def folds(weights: Floats) -> Iterator[tuple[Flags, Floats]]:
    """Each fold's rows, and weights that leave them out. Rows are dealt out in turn."""
    fold = np.cumsum(weights > 0) % _FOLDS
    for number in range(_FOLDS):
        others = weights * (fold != number)
        yield fold == number, others if others.any() else weights


def can_check(study: Study, rows: Rows, calibrated_on: str | None) -> bool:
    """Whether `rows` are labelled, and are not in the main rows that shaped the answer."""
    if rows.target is None:
        return False
    used = {"train": study.train, "test": study.test if calibrated_on == "test" else None}
    prints, seen = _fingerprints(rows), np.zeros(len(rows), bool)
    for name, own in used.items():
        if own is not None and own.target is not None:
            known = _known_fingerprints(study, name, own)
            seen |= known.take(np.searchsorted(known, prints), mode="clip") == prints
    return bool(seen.mean() <= 0.5)


def checking_test_rows(study: Study, calibrated_on: str | None) -> Rows | None:
    """The lens's test rows, if they are labelled and were not used to calibrate."""
    usable = study.test is not None and study.test.target is not None and calibrated_on != "test"
    return study.test if usable else None


def cross_checked(rows: Rows) -> str:
    """The name of a check in which each fold of `rows` was calibrated on the others."""
    return f"{rows.name} rows, each fifth calibrated on the rest"


def coverage_table(
    output: Hashable,
    covered: Flags,
    weights: Floats,
    groups: NDArray[Any],
    name_group: Callable[[int], Any],
    **means: NDArray[Any],
) -> pd.DataFrame:
    """`output, group, coverage, std_error, weight` and `means`: over all rows, then by group."""
    parts = []
    for grouping in (np.zeros_like(groups), groups):
        coverage, error, weight = group_means(grouping, covered, weights)
        more = {name: group_means(grouping, values, weights)[0] for name, values in means.items()}
        parts.append({**more, "coverage": coverage, "std_error": error, "weight": weight})
    names = ["all", *map(name_group, np.flatnonzero(np.bincount(groups, weights)).tolist())]
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return pd.DataFrame({"output": [output] * len(names), "group": names, **columns})


def overall(table: pd.DataFrame) -> float:
    """The coverage of all rows in a `coverage_table`, averaged over targets; NaN without one."""
    if table.empty:
        return np.nan
    return float(table["coverage"].to_numpy()[table["group"].to_numpy() == "all"].mean())


def _known_fingerprints(study: Study, name: str, rows: Rows) -> Masks:
    return remembered(study, ("fingerprints", name), lambda: np.sort(_fingerprints(rows)))


def _fingerprints(rows: Rows) -> Masks:
    """(rows) a hash of each row's features and targets."""
    rng, prints = np.random.default_rng(0), np.zeros(len(rows), np.uint64)
    for part in (rows.matrix, rows.observed):
        # Round numbers differ only in their top bits, which a 64-bit product would drop.
        halves = np.ascontiguousarray(part).view(np.uint32)
        factors = rng.integers(2**64, size=halves.shape[1], dtype=np.uint64)
        prints += np.einsum("rk,k->r", halves, factors)
    return prints
