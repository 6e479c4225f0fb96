"""Four ways in which a row can be unlike a set of rows, each as a score with a feature to blame."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from forest_lens.arrays import Flags, Floats, Floats2, Ints
from forest_lens.core.arithmetic import share_of

_MAX_BINS, _MAX_LEVELS = 12, 24
_MAX_LANDMARKS = 1000
_PARTNERS = 2
# A feature is tied to the others if they leave less than this of its variance unexplained.
_TIED = 0.5
_RIDGE = 1e-6
# A new level, or a missing value, is odd in a column where fewer rows than this would have one.
_RARE = 0.02
_HUGE = 1e100


class Oddity(NamedTuple):
    """(rows) each. `other` is the second column of a pair, or -1."""

    score: Floats
    column: Ints
    other: Ints


def _worst(scores: NDArray[Any], columns: Ints, others: Ints | None = None) -> Oddity:
    """The greatest of (rows, candidates) scores."""
    none = np.full(len(scores), -1)
    if not scores.shape[1]:
        return Oddity(np.zeros(len(scores)), none, none)
    best = scores.argmax(axis=1)
    score = scores[np.arange(len(scores)), best].astype(np.float64)
    return Oddity(score, columns[best], none if others is None else others[best])


class Ranges:
    """What each column holds: its least and greatest number, or its levels."""

    def __init__(self, matrix: Floats2, n_codes: Ints) -> None:
        self.n_codes, self.n_rows = n_codes, len(matrix)
        self.low = np.fmin.reduce(matrix, initial=np.inf)
        self.high = np.fmax.reduce(matrix, initial=-np.inf)
        self.n_missing = np.isnan(matrix).sum(axis=0)
        self.counts = {
            j: np.bincount(matrix[~np.isnan(matrix[:, j]), j].astype(int), minlength=n_codes[j])
            for j in np.flatnonzero(n_codes).tolist()
        }

    def widened(self, matrix: Floats2) -> "Ranges":
        """The ranges of these rows and those of `matrix` together."""
        both = Ranges(matrix, self.n_codes)
        both.n_rows += self.n_rows
        both.low, both.high = np.fmin(both.low, self.low), np.fmax(both.high, self.high)
        both.n_missing += self.n_missing
        both.counts = {j: counts + self.counts[j] for j, counts in both.counts.items()}
        return both

    def oddity(self, matrix: Floats2) -> Oddity:
        """How far beyond its range a value lies, in widths of the range. A new level scores 1."""
        low, high = np.clip([self.low, self.high], -_HUGE, _HUGE)
        values = np.clip(matrix, -_HUGE, _HUGE)
        beyond = np.fmax(np.fmax(low - values, values - high), 0)
        scores = np.where(high > low, share_of(beyond, high - low), beyond > 0)
        for j, counts in self.counts.items():
            is_new = np.r_[counts == 0, False]
            is_new &= (counts == 1).sum() < max(_RARE * self.n_rows, 3)
            scores[:, j] = is_new[np.nan_to_num(matrix[:, j], nan=-1).astype(int)]
        scores[np.isnan(matrix) & (self.n_missing == 0)] = 1.0
        return _worst(scores, np.arange(matrix.shape[1]))


class Patterns:
    """How columns go together: in pairs of bins, along straight lines, and in whole rows.

    The rows count as `n_independent`, so that a fold's scores are on the scale of the whole's.
    """

    def __init__(self, matrix: Floats2, n_codes: Ints, n_independent: int) -> None:
        self.numeric = np.flatnonzero(n_codes == 0)
        n_bins = int(np.clip(np.sqrt(n_independent / 8), 3, _MAX_BINS))
        self.binnings = [_binning(x, n, n_bins) for x, n in zip(matrix.T, n_codes, strict=True)]
        self.n_codes = n_codes
        sizes = [
            int(table.max()) + 2 if n else len(table) + 2
            for table, n in zip(self.binnings, n_codes, strict=True)
        ]
        self.starts = np.r_[0, np.cumsum(sizes)]
        bins = self._bins(matrix)
        flags = self._flags(bins, np.arange(self.starts[-1]))
        self._fit_pairs(flags, n_independent)
        # Numbers stand for themselves; levels, and a number's being missing, need a flag each.
        owner = np.repeat(np.arange(len(sizes)), sizes)
        flagged = n_codes[owner] > 0
        flagged[self.starts[1:] - 1] = True
        self.flagged = np.flatnonzero(flagged & flags.any(axis=0))
        self.owner = np.r_[self.numeric, owner[self.flagged]]
        numbers = np.ma.masked_invalid(np.clip(matrix[:, self.numeric], -_HUGE, _HUGE))
        self.centre, self.spread = numbers.mean(axis=0).filled(0), numbers.std(axis=0).filled(0)
        design = self._design(matrix, bins)
        self._fit_lines(design, np.isnan(matrix[:, self.numeric]), n_independent)
        self.landmarks = self._points(design[:_MAX_LANDMARKS])

    def oddities(self, matrix: Floats2, blame: bool) -> list[Oddity]:
        """An empty cell of a pair, a broken linear relation, and the distance to any row."""
        bins = self._bins(matrix)
        first, second = self.pairs
        design = self._design(matrix, bins)
        misses = np.abs((design - self.mean) @ self.lines)
        misses[np.isnan(matrix[:, self.numeric[self.tied]])] = 0
        line = _worst(misses, self.numeric[self.tied], self.partners)
        if blame:  # An exact relation is broken in all its columns alike: name the most extreme.
            leaning = misses * (1 + 0.1 * np.abs(design[:, self.tied]))
            line = _worst(leaning, self.numeric[self.tied], self.partners)._replace(
                score=line.score
            )
        pair = _worst(self.emptiness[bins[:, first], bins[:, second]], first, second)
        return [pair, line, self._distance(self._points(design), blame)]

    def _bins(self, matrix: Floats2) -> NDArray[Any]:
        """(rows, columns) numbered through all the columns. A column's last bin is for missing."""
        bins = np.empty(matrix.shape, np.intp)
        for j, table in enumerate(self.binnings):
            x = np.nan_to_num(matrix[:, j]) if self.n_codes[j] else matrix[:, j]
            bins[:, j] = table[x.astype(int)] if self.n_codes[j] else np.searchsorted(table, x)
        return np.asarray(np.where(np.isnan(matrix), self.starts[1:] - 1, bins + self.starts[:-1]))

    def _flags(self, bins: NDArray[Any], wanted: Ints) -> NDArray[np.float32]:
        columns = np.searchsorted(self.starts, wanted, side="right") - 1
        flags: NDArray[np.float32] = (bins[:, columns] == wanted).astype(np.float32)
        return flags

    def _design(self, matrix: Floats2, bins: NDArray[Any]) -> Floats2:
        standard = share_of(
            np.clip(matrix[:, self.numeric], -_HUGE, _HUGE) - self.centre, self.spread
        )
        numbers = np.clip(np.nan_to_num(standard), -1e9, 1e9)
        return np.column_stack([numbers, self._flags(bins, self.flagged)])

    def _fit_pairs(self, flags: NDArray[np.float32], n_rows: int) -> None:
        """Keep, for each column, the partners with which it leaves the emptiest cells."""
        counts = (flags.T @ flags).astype(np.float64) * n_rows / len(flags)
        expected = np.outer(counts.diagonal(), counts.diagonal()) / n_rows
        cuts, bins = self.starts[:-1], np.arange(len(counts))
        # A cell whose neighbours are empty too is deep in a hole, and not merely at its edge.
        owner = np.repeat(np.arange(len(cuts)), np.diff(self.starts))
        ordered = (self.n_codes[owner] == 0) & ~np.isin(bins + 1, self.starts)
        linked = (ordered[1:] & ordered[:-1]).astype(np.float64)
        near = sparse.diags([linked, np.ones(len(bins)), linked], [-1, 0, 1], format="csr")
        self.emptiness: Any = sum(
            np.maximum(np.log((by_chance + 1) / (found + 1)), 0)
            for by_chance, found in [
                (expected, counts),
                [near @ (near @ x).T for x in (expected, counts)],
            ]
        )
        strength = np.add.reduceat(np.add.reduceat(expected * self.emptiness**2, cuts), cuts, 1)
        np.fill_diagonal(strength, 0)
        least = np.sort(strength)[:, -min(_PARTNERS, len(cuts))] * (1 - 1e-9)
        kept = (strength >= least[:, None]) & (strength > 0)
        self.pairs = np.nonzero(np.triu(kept | kept.T))

    def _fit_lines(self, design: Floats2, missing: Flags, n_rows: int) -> None:
        """Regress each number on all the other columns at once, through the precision matrix."""
        self.mean = design.mean(axis=0)
        centred = design - self.mean
        ridge = _RIDGE if n_rows > 2 * len(self.mean) else 0.1
        covariance = centred.T @ centred / len(design)
        precision = np.linalg.inv(covariance + ridge * np.eye(len(self.mean)))
        own = precision.diagonal()[: len(self.numeric)]
        self.tied = np.flatnonzero(1 / own < _TIED * covariance.diagonal()[: len(own)])
        lines = precision[:, self.tied] / own[self.tied]
        misses = np.abs(centred @ lines) * ~missing[:, self.tied]
        self.lines = lines / np.maximum(np.quantile(misses, 0.98, axis=0), 1e-3)
        pull = np.abs(lines) * np.sqrt(covariance.diagonal())[:, None]
        pull[self.owner[:, None] == self.numeric[self.tied]] = 0
        # Only a column that does most of the explaining makes a pair.
        leads = pull.max(axis=0) > 0.5 * pull.sum(axis=0)
        self.partners = np.where(leads, self.owner[pull.argmax(axis=0)], -1)

    def _points(self, design: Floats2) -> NDArray[np.float32]:
        return np.arcsinh(design.astype(np.float32))  # A long tail must not drown the rest.

    def _distance(self, points: NDArray[np.float32], blame: bool) -> Oddity:
        apart = points @ (-2 * self.landmarks.T)
        apart += np.square(self.landmarks).sum(axis=1)
        gaps = np.square(points - self.landmarks[apart.argmin(axis=1)], dtype=np.float64)
        worst = _worst(gaps if blame else gaps[:, :0], self.owner)
        return worst._replace(score=np.sqrt(gaps.sum(axis=1)))


def _binning(column: Floats, n_codes: int, n_bins: int) -> NDArray[Any]:
    """The upper edges of a number's bins, or each level's bin, with the rare levels in one."""
    known = np.sort(column[~np.isnan(column)])
    if n_codes:
        counts = np.bincount(known.astype(int), minlength=n_codes)
        return np.minimum(np.argsort(np.argsort(-counts, kind="stable")), _MAX_LEVELS)
    if len(distinct := np.unique(known)) <= n_bins:
        return distinct[:-1]
    edges = known[np.arange(1, n_bins) * len(known) // n_bins]
    # A value that fills a bin, such as the zero of an amount, gets one to itself.
    heaps = edges[1:][np.diff(edges) == 0]
    return np.unique(np.r_[edges, np.nextafter(heaps, -np.inf)])
