"""What a report may show to readers who may not see the data.

Results are let in by kind, so that a new kind stays out until someone has looked at it.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forest_lens.analyses.audit.drift import Drift
from forest_lens.analyses.effects.interactions import Interactions
from forest_lens.analyses.importance.impurity import ImpurityImportance
from forest_lens.analyses.importance.permutation import PermutationImportance
from forest_lens.analyses.performance.error_curve import ErrorCurve
from forest_lens.analyses.performance.operating_points import OperatingPoints
from forest_lens.analyses.performance.performance import Performance
from forest_lens.analyses.performance.weak_segments import WeakSegments
from forest_lens.analyses.pricing.lift import Lift
from forest_lens.analyses.uncertainty.intervals import PredictionIntervals
from forest_lens.analyses.uncertainty.prediction_sets import PredictionSets
from forest_lens.core.result import Result
from forest_lens.core.rows import Rows
from forest_lens.core.schema import Schema

#: A value or a group is shown only if so many rows share it.
MIN_ROWS = 10

_WHOLLY = (
    Drift, ErrorCurve, ImpurityImportance, Interactions, OperatingPoints, PermutationImportance,
    WeakSegments,
)  # fmt: skip
_CALIBRATION = (
    "Rows are grouped by prediction: a calibrated model follows the diagonal, within the bars of "
    "two standard errors."
)
_COVERAGE = (
    "Each point is the share of unseen outcomes that fell inside their interval, for narrow and "
    "for wide ones. It should reach the dotted line, within its bar of two standard errors."
)


class Aggregate(NamedTuple):
    """A result to draw, with what to pass to its `plot`, its numbers, and how to read it."""

    result: Result
    plot: dict[str, Any]
    table: pd.DataFrame
    guide: str


def aggregate(result: Result, plot: dict[str, Any]) -> Aggregate | None:
    """The part of a result that shows no single row, if it has one."""
    is_coarse = isinstance(result, Lift) and result.table["n_rows"].min() >= MIN_ROWS
    if is_coarse or isinstance(result, _WHOLLY):
        return Aggregate(result, plot, result.summary(), result.guide)
    if isinstance(result, PredictionSets) and len(result.by_size):
        return Aggregate(result, plot, replace(result, _own_rows=True).summary(), result.guide)
    if isinstance(result, PredictionIntervals) and len(result.by_width):
        return Aggregate(result, plot | {"kind": "coverage"}, result.by_width, _COVERAGE)
    if not isinstance(result, Performance):
        return None
    if "by" in result.about:
        large = result.table[result.table["n_rows"] >= MIN_ROWS]
        about = result.about | {"left_out": f"groups of fewer than {MIN_ROWS} rows"}
        del about["reference"]
        result = replace(result, table=large, about=about)
        shown = Aggregate(result, plot | {"kind": None}, result.summary(), result.guide)
        return shown if len(large) else None
    if result.residuals.empty:
        return Aggregate(result, plot, result.summary(), result.guide)
    return Aggregate(result, plot | {"kind": "calibration"}, result.summary(), _CALIBRATION)


def common_grids(schema: Schema, rows: Rows, names: list[Hashable]) -> dict[Hashable, Any]:
    """For each feature that has them, values that many rows share, or round ones in the bulk."""
    grids = {}
    for name in names:
        position = schema.position(name)
        feature, values = schema.features[position], rows.matrix[:, position]
        values = np.sort(values[np.isfinite(values)])
        distinct, counts = np.unique(values, return_counts=True)
        grid = distinct[counts >= MIN_ROWS]
        if feature.levels is not None:
            grid = grid[grid < len(feature.levels)]
        elif len(distinct) > 25 and values[-MIN_ROWS] > values[MIN_ROWS]:
            margin = max(MIN_ROWS, len(values) // 100)
            low, high = values[margin], values[-margin]
            places = 1 - int(np.floor(np.log10(high - low or 1)))
            grid = np.unique(np.linspace(low, high, 25).round(places))
        if len(grid) > 1:
            dated = feature.date_type is not None
            grids[name] = list(feature.dates(grid.round()) if dated else feature.decode(grid))
    return grids
