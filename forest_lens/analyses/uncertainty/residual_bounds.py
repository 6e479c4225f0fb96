"""Bounds for a new observation, from the ranks of the errors on unseen rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from forest_lens.analyses.uncertainty.conformal import Ranking, folds
from forest_lens.analyses.uncertainty.error_scale import ErrorScale, Estimate, fit_error_scale
from forest_lens.arrays import Flags, Floats, Floats2, Ints
from forest_lens.core.arithmetic import effective_rows
from forest_lens.core.links import LOG
from forest_lens.core.model import Model
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study, cached

# With fewer rows, placing the two tails apart adds more noise than it takes out skew.
_ROWS_FOR_TWO_TAILS = 400
_ROUNDING = 4 * float(np.finfo(np.float64).eps)


class Bounds(NamedTuple):
    """(rows, targets) each."""

    prediction: Floats2
    lower: Floats2
    upper: Floats2


@dataclass(frozen=True, eq=False)
class Calibration:
    """The errors on unseen `rows`, with the model of their size unless all rows get one width."""

    rows: Rows
    fitted: Estimate
    model: ErrorScale | None
    non_negative: bool

    def bounds(self, study: Study, level: float, rows: Rows) -> Bounds:
        """Bounds for rows that took no part in the calibration."""
        key = ("multipliers", self, level)
        multipliers = cached(study, key, lambda: self.multipliers(level, self.rows.weights))
        estimate = _unscaled if self.model is None else self.model.estimate
        return self._bounds(estimate(study.model, rows, study.n_jobs), multipliers)

    def multipliers(self, level: float, weights: Floats) -> Floats2:
        """(2, targets) how many scales from the prediction the bounds lie."""
        targets = zip(
            self.rows.observed.T, self.fitted.prediction.T, self.fitted.scale.T, strict=True
        )
        return np.transpose([self._multipliers(*target, weights, level) for target in targets])

    def _bounds(self, estimate: Estimate, multipliers: Floats2) -> Bounds:
        prediction = estimate.prediction
        below, above = multipliers[:, None] * estimate.scale
        # An error equal to the calibrating one is inside, however the sums round.
        lower = prediction + below - _ROUNDING * (np.abs(prediction) - below)
        upper = prediction + above + _ROUNDING * (np.abs(prediction) + above)
        return Bounds(prediction, np.maximum(lower, self._floor), np.maximum(upper, self._floor))

    def cross_bounds(self, level: float) -> Bounds:
        """Bounds for the calibrating rows themselves, each fold calibrated on the others."""
        lower, upper = np.empty((2, *self.fitted.prediction.shape))
        for held, weights in folds(self.rows):
            estimate = Estimate(self.fitted.prediction[held], self.fitted.scale[held])
            _, lower[held], upper[held] = self._bounds(estimate, self.multipliers(level, weights))
        return Bounds(self.fitted.prediction, lower, upper)

    @cached_property
    def _floor(self) -> Floats:
        """(targets) zero for one that was never negative, as a new row then seldom is."""
        return np.where(_lowest(self.rows) >= 0, 0.0, -np.inf)

    def _multipliers(
        self, observed: Floats, prediction: Floats, scale: Floats, weights: Floats, level: float
    ) -> tuple[float, float]:
        scores = (observed - prediction) / scale
        tail = (1 - level) / 2
        has_zeros = self.non_negative and bool((observed == 0).any())
        clusters = self.rows.clusters
        few = effective_rows(self.rows.weights, clusters) < max(_ROWS_FOR_TWO_TAILS, 1 / tail)
        if self.model is None or (few and not has_zeros):
            size = Ranking(np.abs(scores), weights, clusters).at_least(level)
            return -size, size
        ranking = Ranking(scores, weights, clusters)
        low = min(ranking.at_most(tail), 0.0)
        if has_zeros:
            clear = _clear_of_zero(prediction / scale, observed == 0, weights, clusters, tail)
            low = min(low, -clear)
        missed = ranking.below(low) if np.isfinite(low) else 0.0
        return low, max(ranking.at_least(level + missed), 0.0)


def calibrate(study: Study, rows: Rows, scaled: bool) -> Calibration:
    """Measure the errors on `rows`, which whatever predicts them has not seen."""
    non_negative = _is_non_negative(study.model, rows)
    if not scaled:
        return Calibration(rows, _unscaled(study.model, rows, study.n_jobs), None, non_negative)
    scale, fitted = fit_error_scale(study, rows, non_negative)
    return Calibration(rows, fitted, scale, non_negative)


def _is_non_negative(model: Model, rows: Rows) -> bool:
    """Whether the loss or an exposure implies it, or the targets stop at exactly zero."""
    implied = model.objective.is_non_negative or model.link == LOG or rows.exposure is not None
    return bool((_lowest(rows) >= 0 if implied else _lowest(rows) == 0).all())


def _lowest(rows: Rows) -> Floats:
    lowest: Floats = rows.observed[rows.weights > 0].min(axis=0)
    return lowest


def _unscaled(model: Model, rows: Rows, n_jobs: int | None) -> Estimate:
    prediction = model.predict(rows, n_jobs)
    return Estimate(prediction, np.ones_like(prediction))


def _clear_of_zero(
    distance: Floats, is_zero: Flags, weights: Floats, clusters: Ints | None, tail: float
) -> float:
    """How many scales above zero a prediction must be for its interval to leave zero out.

    Among the rows beyond that distance, zeros are rarer than `tail`. Otherwise the lower tail
    would be spent on the riskiest policies, although most of them have no claim either.
    """
    order = np.argsort(-distance)
    running = np.cumsum(weights[order])
    # One more zero is counted, so that a short lucky run proves nothing.
    zeros = np.cumsum((weights * is_zero)[order]) + running[-1] / effective_rows(weights, clusters)
    rare = np.flatnonzero(zeros <= tail * running)
    return float(distance[order[rare[-1]]]) if len(rare) else np.inf
