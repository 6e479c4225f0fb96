"""Jumps along one feature that no smooth trend explains, found from plain arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from forest_lens.analyses.splits.trend_fits import Profile, Scan
from forest_lens.arrays import Floats, Ints
from forest_lens.core.arithmetic import share_of

_MAX_STEPS = 8
#: What a term of the trend must take off the sum of squares, in units of the noise.
_PENALTY = 4.0
#: A step that beats the best trend by less than this is not looked at more closely.
_PROMISING = 7.0
#: With fewer values than this, a curve between them cannot be followed closely.
_FEW_VALUES = 16
#: Under a looser trend, a step must keep so many standard errors, and this share of its size.
_KEPT_ERRORS, _KEPT_SHARE = 2.5, 0.5
#: By how much a step must beat a smooth S at the same place, in units of the noise.
_SHARPER = 6.5


class Step(NamedTuple):
    """A jump of `size` as the feature rises past `value`, which lies from `lower` to `upper`."""

    value: float
    lower: float
    upper: float
    size: float
    std_error: float
    p_value: float


class Search(NamedTuple):
    """What was found along one feature.

    Attributes:
        steps: In order of their values.
        trend: Without steps, and if the feature has an effect: the single cut that gains most, the
            cuts that gain half as much, and the p-value of the likeliest step. It has no size.
        p_value: Without steps, that of the likeliest one.
    """

    steps: list[Step]
    trend: Step | None = None
    p_value: float = 1.0


class _Verdict(NamedTuple):
    cut: int
    n_terms: int
    statistic: float
    p_value: float


def find_steps(
    values: Floats,
    residuals: Floats,
    weights: Floats,
    clusters: Ints | None = None,
    *,
    level: float = 0.95,
    n_searches: int = 1,
) -> Search:
    """The steps in the mean of `residuals` along `values`. Rows with no value are left out.

    Steps are added while they promise, and then dropped until each stands beside the others.

    Args:
        residuals: The target, less anything that is explained without this feature.
        level: That of the intervals. A step needs a p-value below `1 - level`.
        n_searches: How many such searches the p-values must allow for.
    """
    if (profile := _profile(values, residuals, weights, clusters)) is None:
        return Search([])
    first = found = _best_step(profile, [])
    cuts: list[int] = []
    while found.statistic > _PROMISING and len(cuts) < _MAX_STEPS:
        cuts.append(found.cut)
        found = _best_step(profile, cuts)
    while cuts:
        verdicts = [first] if cuts == [first.cut] else _each_again(profile, cuts)
        weakest = max(verdicts, key=lambda verdict: verdict.p_value)
        cuts = [verdict.cut for verdict in verdicts]
        if weakest.p_value * n_searches < 1 - level:
            steps = [_measured(profile, each, cuts, level, n_searches) for each in verdicts]
            return Search(sorted(steps))
        cuts.remove(weakest.cut)
    p_value = 1.0 if first.p_value * n_searches < 1 - level else min(first.p_value * n_searches, 1)
    return Search([], _trend(profile, p_value, (1 - level) / n_searches), p_value)


def find_trend(
    values: Floats, y: Floats, weights: Floats, clusters: Ints | None, chance: float
) -> Step | None:
    """`Search.trend` alone, with no search for steps, if the effect is beyond this `chance`."""
    profile = _profile(values, y, weights, clusters)
    return None if profile is None else _trend(profile, np.nan, chance)


def _profile(values: Floats, y: Floats, weights: Floats, clusters: Ints | None) -> Profile | None:
    kept = np.isfinite(values) & (weights > 0)
    if not (kept.any() and np.ptp(values[kept]) and np.ptp(y[kept])):
        return None
    clusters = None if clusters is None else np.unique(clusters[kept], return_inverse=True)[1]
    return Profile(values[kept], y[kept], weights[kept], clusters)


def _each_again(profile: Profile, cuts: Sequence[int]) -> list[_Verdict]:
    """Place and judge each step afresh, beside the others."""
    verdicts: list[_Verdict] = []
    for done in range(len(cuts)):
        others = [*(each.cut for each in verdicts), *cuts[done + 1 :]]
        verdicts.append(_best_step(profile, others))
    return verdicts


def _costs(misfit: Floats, noise: float) -> Floats:
    """What each number of terms leaves unexplained, with the price of those terms."""
    return misfit / noise + _PENALTY * np.arange(len(misfit))


def _rivals(scan: Scan, gain: Floats, noise: float) -> tuple[int, float]:
    """The best number of terms beside a step, and by how much that fit beats every trend alone."""
    with_step = _costs(scan.misfit - gain, noise)
    return int(with_step.argmin()) + 1, float(_costs(scan.misfit, noise).min() - with_step.min())


def _best_step(profile: Profile, others: Sequence[int]) -> _Verdict:
    scan = profile.scan(others)
    n_terms, statistic = _rivals(scan, scan.gain.max(axis=0), profile.noise)
    cut = int(scan.cuts[scan.gain[:, n_terms - 1].argmax()])
    if len(profile.values) < len(others) + 4:
        return _Verdict(cut, n_terms, 0.0, 1.0)
    if statistic <= _PROMISING:
        return _Verdict(cut, n_terms, statistic, _p_value(statistic, scan, n_terms))
    every = profile.scan(others, n_terms)
    cut = int(every.gain.argmax())
    noise = profile.jump(cut, others, n_terms).noise
    scan = profile.scan(others, also=cut)
    gain = scan.gain[scan.cuts.searchsorted(cut)]
    n_terms, statistic = _rivals(scan, gain, noise)
    jump = profile.jump(cut, others, max(n_terms, 2))
    statistic, left = min(statistic, jump.score), scan.misfit - gain
    ramp = _costs(profile.ramp_misfit(cut, others, len(gain)), noise).min()
    stands = (
        ramp > _costs(left, noise).min() + _SHARPER
        and _fits_few_values(profile, len(others) + 1 + n_terms, left[n_terms - 1] / noise)
        and _persists(profile, cut, others, n_terms, jump.size)
    )
    return _Verdict(cut, n_terms, statistic, _p_value(statistic, every, 1) if stands else 1.0)


def _persists(profile: Profile, cut: int, others: Sequence[int], n_terms: int, size: float) -> bool:
    """A step that only patches too stiff a trend shrinks under a looser one."""
    again = profile.jump(cut, others, _looser(profile, others, n_terms, max(4, n_terms // 2)))
    least = max(_KEPT_ERRORS * again.std_error, _KEPT_SHARE * abs(size))
    return bool(again.size * np.sign(size) > least)


def _looser(profile: Profile, others: Sequence[int], n_terms: int, more: int) -> int:
    """So many `more` terms of trend, as far as the values allow."""
    most = min(profile.max_terms, len(profile.values) - len(others) - 2)
    return max(min(n_terms + more, most), n_terms)


def _fits_few_values(profile: Profile, n_columns: int, misfit: float) -> bool:
    """With few values any curve can pass for steps, so their fit must be simple and close."""
    spare = len(profile.values) - n_columns
    if len(profile.values) >= _FEW_VALUES:
        return True
    return bool(spare >= 2 and special.chdtrc(spare, max(misfit, 0)) > 0.01)


def _p_value(statistic: float, scan: Scan, n_terms: int) -> float:
    """The chance of so large a squared score at any cut, by Siegmund and Yakir's formula."""
    z = np.sqrt(max(statistic, 1.0))
    # One less the correlation of each cut's score with that of the cut before it.
    apart = np.minimum(share_of(scan.weight / 2, scan.spread[:, n_terms - 1]), 1)
    half = z * np.sqrt(apart[apart > 0] / 2)
    below = special.ndtr(half)
    overshoot = (below - 0.5) / half / (half * below + _density(half))
    crossings = z * _density(z) * (apart[apart > 0] @ overshoot)
    return 1.0 if statistic <= 1 else float(min(2 * (special.ndtr(-z) + crossings), 1))


def _density(z: Floats) -> Floats:
    return np.asarray(np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))


def _measured(
    profile: Profile, verdict: _Verdict, cuts: Sequence[int], level: float, n_searches: int
) -> Step:
    """A step's size, and the places that the likelihood ratio does not rule out (Hansen)."""
    others = [cut for cut in cuts if cut != verdict.cut]
    jump = profile.jump(verdict.cut, others, _looser(profile, others, verdict.n_terms, 3))
    gain = profile.scan(others, verdict.n_terms).gain[:, 0]
    allowed = -2 * np.log(1 - np.sqrt(level)) * jump.noise
    place = _place(profile, verdict.cut, np.flatnonzero(gain >= gain[verdict.cut] - allowed))
    return Step(*place, jump.size, jump.std_error, verdict.p_value * n_searches)


def _place(profile: Profile, cut: int, near: Ints) -> tuple[float, float, float]:
    values = profile.values
    return float(values[cut : cut + 2].mean()), float(values[near[0]]), float(values[near[-1] + 1])


def _trend(profile: Profile, p_value: float, chance: float) -> Step | None:
    """The mound of gain, if a slope or the best single cut is beyond this `chance`."""
    scan = profile.scan([])
    gain = scan.gain[:, 0]
    cut = int(scan.cuts[gain.argmax()])
    by_cut = _p_value(profile.jump(cut, [], 1).score, scan, 1)
    if not gain.any() or min(by_cut, special.chdtrc(1, profile.slope_score())) >= chance / 2:
        return None
    return Step(*_place(profile, cut, scan.cuts[gain >= gain.max() / 2]), np.nan, np.nan, p_value)
