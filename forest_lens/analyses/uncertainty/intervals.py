"""Intervals for a new observation, with the coverage that they achieve."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forest_lens.analyses.common.panels import chosen_kinds, chosen_output
from forest_lens.analyses.uncertainty import conformal
from forest_lens.analyses.uncertainty.quantile_bounds import quantile_bounds
from forest_lens.analyses.uncertainty.residual_bounds import Bounds, Calibration, calibrate
from forest_lens.core.bands import equal_groups
from forest_lens.core.limits import NotApplicableError, require_choice, require_fraction
from forest_lens.core.result import About, Drawn, Result, per_row_table
from forest_lens.core.rows import Rows
from forest_lens.study.evidence import checking_rows, unseen_rows, why_no_evidence
from forest_lens.study.study import Study, about, cached

_WIDTH_GROUPS = 5
_MIN_ROWS_IN_GROUP = 30


class PredictionIntervals(Result):
    """Where a new observation is likely to fall.

    Attributes:
        table: `row, output, prediction, lower, upper`, and `observed` for labelled rows.
        by_width: `output, group, width, interval_score, coverage, std_error, weight,
            effective_rows` on rows that took no part in calibration: for all of them, then from
            narrow intervals to wide. It is empty if there are none. `about["checked_on"]` names
            the rows. A cluster counts as one effective row.
    """

    table: pd.DataFrame
    by_width: pd.DataFrame
    about: About
    _own_rows: bool

    title = "Prediction intervals"
    guide = (
        "On the left, each band is where a new observation should fall. On the right is the share "
        "of unseen outcomes that did fall inside, for narrow and for wide intervals: each point "
        "should reach the dotted line, within its bar of two standard errors."
    )

    @property
    def coverage(self) -> float:
        """The weighted share of the checked outcomes that fell inside; NaN without any."""
        return conformal.overall(self.by_width)

    def summary(self) -> pd.DataFrame:
        """The intervals of the rows that were passed, or else the coverage."""
        return self.by_width if self._own_rows else self.table

    def plot(self, kind: str | None = None, *, output: Hashable = None, ax: Any = None) -> Drawn:
        """Draw the intervals in order of prediction, beside their coverage.

        Args:
            kind: One panel only: `"intervals"` or `"coverage"`.
            output: The target, if there are several.
            ax: The axes to draw on. Without `kind`, they get the intervals.
        """
        from forest_lens.plots import uncertainty

        kinds = ["intervals"] if self.by_width.empty else ["intervals", "coverage"]
        kinds, name = chosen_kinds(kinds, kind, ax), chosen_output(self.table, output)
        return uncertainty.prediction_intervals(
            self.table, self.by_width, name, self.about, kinds, ax
        )


def prediction_intervals(
    study: Study,
    X: Any = None,
    level: float = 0.9,
    *,
    method: str = "scaled",
    on: str | None = None,
) -> PredictionIntervals:
    """Bounds that hold a new observation with probability `level`, with no refit.

    The promise is an average over rows like those calibrated on, by weight. It fails under drift,
    and for new clusters unless `Data(groups=)` names them or they were held out whole. Coverage is
    checked on the labelled and new rows of `X`, or else on the test rows, or else across folds of
    the calibrating rows.

    With an exposure, the observation is the rate over that row's exposure, or over one unit if
    `X` has none. Counts that are mostly zero cannot be covered less often than they are zero.

    Args:
        X: The rows, as `X`, `(X, y)` or `Data`; by default the lens's own unseen rows.
        level: The share of outcomes to cover.
        method: `"scaled"` ranks the unseen errors after dividing each by a local scale, made from
            the spread across trees and the errors in the row's leaves. `"plain"` ranks them as they
            are, for one width. `"quantile"` gives a quantile forest's bounds, uncalibrated.
        on: The rows to calibrate on: `"oob"` where the model has them, or `"test"`.

    Examples:
        >>> intervals = lens.prediction_intervals(fl.datasets.additive(random_state=1))
        >>> intervals.table.columns.tolist()
        ['row', 'output', 'prediction', 'lower', 'upper', 'observed']
        >>> round(intervals.coverage, 1)
        0.9
    """
    forest, level = study.forest, require_fraction("level", level)
    if forest.is_classifier:
        raise NotApplicableError(
            "A classifier's outcome is a class, not a number. Use `prediction_sets` for the "
            "classes, or `confidence_intervals` for the probabilities."
        )
    given = None if X is None else forest.read(X)
    rule = _rule(
        study, level, require_choice("method", method, ("scaled", "plain", "quantile")), on
    )
    if given is None:
        rows, bounds, checked_on = rule.own_bounds()
        by_width = _by_width(study, rows, bounds, level)
    else:
        rows, bounds = given, rule.bounds(given)
        if (new := checking_rows(study, given, rule.on)) is not None:
            new_bounds = bounds if new is given else rule.bounds(new)
            by_width, checked_on = _by_width(study, new, new_bounds, level), f"{new.name} rows"
        else:
            key = ("interval check", method, rule.on, level)
            by_width, checked_on = cached(study, key, rule.check)
    columns = bounds._asdict() | ({} if rows.target is None else {"observed": rows.target})
    more = {"level": level, "method": method, **rule.described(rows), "checked_on": checked_on}
    return PredictionIntervals(
        table=per_row_table(rows.index, forest.responses, **columns),
        by_width=by_width.copy(),
        about=about(
            study, rows, forest.response_scale, **more, coverage=conformal.overall(by_width)
        ),
        _own_rows=given is None,
    )


@dataclass(frozen=True)
class _Rule:
    """How bounds are made. Quantile forests have no calibration."""

    study: Study
    level: float
    on: str | None = None
    calibration: Calibration | None = None

    def bounds(self, rows: Rows) -> Bounds:
        study, calibration, level = self.study, self.calibration, self.level
        if calibration is None:
            return quantile_bounds(study, rows, level)
        multipliers = cached(
            study,
            ("multipliers", calibration, level),
            lambda: calibration.multipliers(level, calibration.rows.weights),
        )
        return calibration.bounds(
            calibration.estimate(study.forest, rows, study.n_jobs), multipliers
        )

    def own_bounds(self) -> tuple[Rows, Bounds, str]:
        """Rows of the lens, bounds that owe nothing to their own targets, and a name for both."""
        rows = checking_rows(self.study, None, self.on)
        if rows is None and self.calibration is not None:
            rows = self.calibration.rows
            return rows, self.calibration.cross_bounds(self.level), conformal.cross_checked(rows)
        rows = unseen_rows(self.study, None)
        return rows, self.bounds(rows), f"{rows.name} rows"

    def check(self) -> tuple[pd.DataFrame, str]:
        if why_no_evidence(self.study):
            return pd.DataFrame(), "nothing (pass labelled rows that the model has not seen)"
        rows, bounds, name = self.own_bounds()
        return _by_width(self.study, rows, bounds, self.level), name

    def described(self, rows: Rows) -> About:
        if self.calibration is None:
            return {"calibrated_on": "nothing"}
        own = self.calibration.rows
        described = {"calibrated_on": f"{len(own):,} {own.name} rows"}
        if own.exposure is not None:
            period = "one unit of exposure" if rows.exposure is None else "the row's exposure"
            described["observation"] = f"the rate over {period}"
        return described


def _rule(study: Study, level: float, method: str, on: str | None) -> _Rule:
    if method == "quantile":
        if on is not None:
            raise ValueError("Quantile forests are not calibrated on any rows. Leave out `on`.")
        study.forest.objective.require_target_scale()
        return _Rule(study, level)
    # Out-of-bag rows come first, to leave the test rows as a check.
    rows = unseen_rows(study, on, prefer="oob")
    on = rows.on
    conformal.require_enough_rows(rows, level)
    calibration = cached(
        study,
        ("calibration", method, on),
        lambda: calibrate(study.forest, rows, method == "scaled", study.n_jobs),
    )
    return _Rule(study, level, on, calibration)


def _by_width(study: Study, rows: Rows, bounds: Bounds, level: float) -> pd.DataFrame:
    tables = []
    columns = zip(rows.observed.T, bounds.lower.T, bounds.upper.T, strict=True)
    for output, (observed, lower, upper) in zip(study.forest.responses, columns, strict=True):
        width = upper - lower
        miss = np.maximum(np.maximum(lower - observed, observed - upper), 0.0)
        # Widths that differ only by rounding belong together.
        coarse = np.round(width / (width.max() or 1.0), 9)
        groups = equal_groups(coarse, rows.weights, _WIDTH_GROUPS, _MIN_ROWS_IN_GROUP)
        table = conformal.coverage_table(
            output, miss == 0, rows, groups, lambda group: f"width {group + 1}",
            width=width, interval_score=width + 2 / (1 - level) * miss,
        )  # fmt: skip
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
