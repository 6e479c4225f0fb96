"""Least-squares fits along one feature: ever more flexible trends, with a step at every cut."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from forest_lens.arrays import Floats, Floats2, Ints
from forest_lens.core.arithmetic import by_cluster, cluster_likeness, effective_rows, share_of

_MAX_CELLS = 200
#: The fewest rows between a step and the next, or the end of the data.
_MIN_ROWS = 10
#: The quantiles that become knots, in turn: the median, the quartiles, and so on.
_KNOTS = np.concatenate([np.arange(1, 2**depth, 2) / 2**depth for depth in range(1, 6)])
#: No stretch of a feature is taken to have less than this share of the mean variance.
_QUIETEST = 0.3
#: Nor is the noise taken to be less than this share of the target's variance.
_EXACT = 1e-4
#: An S that is narrower than this, in standard deviations of the feature, counts as a step.
_STEEPEST = 0.35


class Scan(NamedTuple):
    """Fits with 1, 2, ... terms of trend, along the last axis. Cuts are along the first.

    Attributes:
        cuts: The position, among the distinct values, of the last one below each cut.
        misfit: The sum of squares that the trend leaves.
        gain: What a step at the cut takes off that.
        spread: The sum of squares of the step itself, less the trend; zero if it is not allowed.
        weight: The weight of the rows just below each cut.
    """

    cuts: Ints
    misfit: Floats
    gain: Floats2
    spread: Floats2
    weight: Floats


class Jump(NamedTuple):
    """A step at a known cut.

    Attributes:
        score: Its squared score statistic, whose variance is taken with no step in the fit.
        noise: The variance of a unit of weight near the cut, allowing for clusters.
    """

    size: float
    std_error: float
    score: float
    noise: float


class Profile:
    """Rows, summed at each distinct value of a feature, and weighted by their local precision."""

    def __init__(self, values: Floats, y: Floats, weights: Floats, clusters: Ints | None) -> None:
        self.values, self.codes, self.counts = np.unique(
            values, return_inverse=True, return_counts=True
        )
        self.y, self.clusters = y - np.average(y, weights=weights), clusters
        self.rank = np.cumsum(self.counts)
        if clusters is not None:  # Rows that are alike say less than so many others would.
            likeness = cluster_likeness(y[:, None], weights, clusters)
            weights = weights / (1 + likeness * (np.bincount(clusters)[clusters] - 1))
        self.weights, self.noise = self._precisions(weights / weights.mean())
        self.weight = by_cluster(self.weights, self.codes)
        self.total = by_cluster(self.weights * self.y, self.codes)
        self._starts = even_starts(self.counts, _MAX_CELLS)
        self._scales = _scales(self.values, self.counts)
        self._knots = np.quantile(self._scales[self._starts, 0], _KNOTS)
        #: A trend with a term for nearly every value would not be smooth.
        self.max_terms = min(len(self._starts) // 2 + 1, 4 + len(_KNOTS), len(y) // 10 + 2)

    def _precisions(self, weights: Floats) -> tuple[Floats, float]:
        """Weights that even out the noise, as neighbouring rows show it, and the noise left."""
        n_rows = len(weights)
        cell = cells_of(self.counts, n_rows // 5)[self.codes]
        mean = by_cluster(weights * self.y, cell) / by_cluster(weights, cell)
        size = np.bincount(cell)[cell]
        squares = weights * (self.y - mean[cell]) ** 2 * size / np.maximum(size - 1, 1)
        squares += _EXACT * np.mean(weights * self.y**2)
        block = cells_of(self.counts, int(np.clip(n_rows // 100, 1, 12)))[self.codes]
        place, sizes = (self.rank - self.counts / 2)[self.codes], np.bincount(block)
        local = np.interp(
            place, by_cluster(place, block) / sizes, by_cluster(squares, block) / sizes
        )
        local = np.maximum(local / squares.mean(), _QUIETEST)
        return weights / local, float(np.mean(squares / local))

    def _basis(self, starts: Ints, steps: Sequence[int], n_terms: int) -> Floats2:
        """(cells, steps + terms) orthonormal columns, of which the first few span any trend."""
        weight = np.add.reduceat(self.weight, starts)
        scales = np.add.reduceat(self._scales * self.weight[:, None], starts) / weight[:, None]
        t = scales[:, :1]
        beyond = np.maximum(t - self._knots[: max(n_terms - 4 - scales.shape[1], 0)], 0)
        trend = np.hstack(
            [
                np.ones_like(t),
                scales[:, ::-1],
                t * t,
                np.tanh(t - self._knots[0]),
                t * t * t,
                beyond**2 * beyond,
            ]
        )
        columns = np.hstack([starts[:, None] > np.array(steps), trend[:, :n_terms]])
        basis: Floats2 = linalg.qr(columns * np.sqrt(weight)[:, None], mode="economic")[0]
        return basis

    def scan(self, steps: Sequence[int], n_terms: int | None = None, also: int = -1) -> Scan:
        """Try a further step at each of about 200 cuts and `also`; or, given `n_terms`, at all."""
        if n_terms is None:
            starts = np.union1d(self._starts, np.array([*steps, also]) + 1)
        else:
            starts = np.arange(len(self.values))
        most = max(min(n_terms or self.max_terms, len(starts) - len(steps) - 2), 1)
        basis = self._basis(starts, steps, most)
        weight = np.add.reduceat(self.weight, starts)
        total = np.add.reduceat(self.total, starts)
        fitted = total / np.sqrt(weight) @ basis
        below = np.cumsum(basis * np.sqrt(weight)[:, None], axis=0)[:-1]
        terms = slice(len(steps), None) if n_terms is None else slice(-1, None)
        score = total.cumsum()[:-1, None] - np.cumsum(below * fitted, axis=1)[:, terms]
        spread = weight.cumsum()[:-1, None] - np.cumsum(below**2, axis=1)[:, terms]
        cuts = starts[1:] - 1
        ends = np.r_[0, self.rank[[*steps, -1]]]
        room = np.abs(self.rank[cuts, None] - ends).min(axis=1) >= _MIN_ROWS
        spread *= room[:, None] & (spread > 1e-9 * weight.sum())
        misfit = total**2 @ (1 / weight) - np.cumsum(fitted**2)[terms]
        return Scan(cuts, misfit, share_of(score**2, spread), spread, weight[:-1])

    def ramp_misfit(self, cut: int, steps: Sequence[int], n_terms: int) -> Floats:
        """(terms) the sum of squares that is left where a smooth S takes the place of a step."""
        starts = np.union1d(self._starts, np.array([*steps, cut]) + 1)
        basis = self._basis(starts, steps, n_terms)
        root = np.sqrt(np.add.reduceat(self.weight, starts))
        below, above = self._scales[cut : cut + 2, 0]
        widths = max(_STEEPEST, above - below) * np.array([1, 1.6, 2.5])
        ramps = np.tanh((self._scales[:, :1] - (below + above) / 2) / widths)
        ramps = np.add.reduceat(ramps * self.weight[:, None], starts) / root[:, None]
        target = np.add.reduceat(self.total, starts) / root
        fitted, shared = target @ basis, ramps.T @ basis
        score = (target @ ramps)[:, None] - np.cumsum(shared * fitted, axis=1)
        spread = np.square(ramps).sum(axis=0)[:, None] - np.cumsum(shared**2, axis=1)
        gain = share_of(score**2, spread * (spread > 1e-9 * self.weight.sum())).max(axis=0)
        return np.asarray(target @ target - np.cumsum(fitted**2) - gain)[len(steps) :]

    def jump(self, cut: int, steps: Sequence[int], n_terms: int) -> Jump:
        """Fit a step just above the value at position `cut`, beside other `steps` and a trend."""
        places, root = np.arange(len(self.values)), np.sqrt(self.weight)
        basis = self._basis(places, steps, n_terms)
        both = np.column_stack([root * (places > cut), self.total / root])
        smooth = basis @ (basis.T @ both)
        step = ((both - smooth)[:, 0] / root)[self.codes]
        residual = self.y - (smooth[:, 1] / root)[self.codes]
        pull = self.weights * step
        spread = max(float(pull @ step), 1e-12)
        size = float(pull @ residual) / spread
        # A row that the fit follows closely shows less than its own noise.
        leverage = self.weights * ((np.square(basis).sum(axis=1) / self.weight)[self.codes])
        left = (residual - size * step) / np.maximum(1 - leverage - pull * step / spread, 0.1)
        variance = self.variance(pull * left)
        score = share_of((size * spread) ** 2, self.variance(pull * residual))
        noise = max(variance / spread, _EXACT * float(np.mean(self.weights * self.y**2)))
        return Jump(size, float(np.sqrt(variance)) / spread, float(score), noise)

    def slope_score(self) -> float:
        """The squared score statistic for a rise or fall with the feature's rank."""
        rank = (self.rank - self.counts / 2)[self.codes]
        rank, y = (x - np.average(x, weights=self.weights) for x in (rank, self.y))
        terms = self.weights * rank * y
        return float(share_of(terms.sum() ** 2, self.variance(terms)))

    def variance(self, terms: Floats) -> float:
        """That of a sum of the rows' `terms`: by rows or by clusters, whichever is more."""
        if self.clusters is None:
            return float(terms @ terms)
        n_clusters = max(effective_rows(self.weights, self.clusters), 2)
        sums = by_cluster(terms, self.clusters)
        return float(max(terms @ terms, sums @ sums * n_clusters / (n_clusters - 1)))


def even_starts(counts: Ints, n_cells: int) -> Ints:
    """The first of each run of distinct values, for about so many runs with equally many rows."""
    if len(counts) <= n_cells:
        return np.arange(len(counts))
    middle = (np.cumsum(counts) - counts / 2) * max(n_cells, 1) // counts.sum()
    return np.flatnonzero(np.diff(middle, prepend=-1))


def cells_of(counts: Ints, n_cells: int) -> Ints:
    """The run of `even_starts` that each distinct value is in."""
    return np.searchsorted(even_starts(counts, n_cells), np.arange(len(counts)), "right") - 1


def _scales(values: Floats, counts: Ints) -> Floats2:
    """(values, 1 or 2) the scale for curves; then the values themselves, if that is a log scale."""
    x = (values - values[0]) / (values[-1] - values[0])
    low, median, high = np.interp(
        [0.02, 0.5, 0.98], (counts.cumsum() - counts / 2) / counts.sum(), x
    )
    scales = [x]
    if len(x) > 5 and high - median > 2 * (median - low):
        origin = values[0] / np.ptp(values)
        scales.insert(0, np.log(x + (origin if 0 < origin < 1 else max(x[1], low))))
    stacked = np.column_stack(scales)
    return np.asarray((stacked - stacked.mean(axis=0)) / stacked.std(axis=0))
