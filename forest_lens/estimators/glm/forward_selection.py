"""Forward selection of whole fields for a GLM.

Refitting for every candidate at every step would take minutes. Rao's score test ranks them all
from two-way sums, and only those that could be the best are fitted and tested.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special

from forest_lens.arrays import Floats, Floats2, Ints
from forest_lens.core.parallel import map_blocks, spans
from forest_lens.estimators.glm import aliasing, separation
from forest_lens.estimators.glm.families import Family
from forest_lens.estimators.glm.rating_fields import Coded
from forest_lens.kernels import grouping

# A candidate is fitted if its score statistic, raised by this factor, would beat the best so far.
_BENEFIT_OF_DOUBT = 1.1
_MAX_FITS_A_STEP = 4
_NO_PART = 1e-6
# On the solver's scale, where the mean is 1.
_DIVERGED = 1e100
_NO_DEVIANCE = 1e-12
_FINAL_TOLERANCE = 1e-10
_OVERDISPERSED = 1.5
_MIN_DF_TO_TELL = 30


@dataclass(frozen=True, eq=False)
class Problem:
    """The rows to fit, on the solver's scale.

    Attributes:
        n_observations: How many independent observations the rows stand for.
        dispersion: Its value, if it is known; else it is estimated by Pearson's statistic.
        may_be_overdispersed: Whether to estimate it after all, if the deviance says so.
    """

    family: Family
    y: Floats
    weights: Floats
    n_observations: float
    dispersion: float | None
    may_be_overdispersed: bool


@dataclass(frozen=True, eq=False)
class Term:
    """A field, with the levels that have a coefficient of their own.

    Attributes:
        field: Its position, or -1 for the intercept.
        prior: (levels) the weight of an imagined row, at a relativity of 1, which keeps a level
            without claims from being free of charge, and any other coefficient finite.
        half_claim: The weight at which an imagined row holds half a claim.
    """

    field: int
    coded: Coded
    base: int
    free: Ints
    prior: Floats
    half_claim: float = 0.0


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted GLM. `cells` numbers the rows so that those which it cannot tell apart agree."""

    problem: Problem
    terms: tuple[Term, ...]
    coefficients: Floats
    cells: Ints
    mean: Floats

    @cached_property
    def deviance(self) -> float:
        return max(self.problem.family.deviance(self.problem.y, self.mean, self.problem.weights), 0)

    @property
    def residual_df(self) -> float:
        return self.problem.n_observations - len(self.coefficients)

    @cached_property
    def dispersion_is_known(self) -> bool:
        problem = self.problem
        if problem.dispersion is None:
            return False
        testable = problem.may_be_overdispersed and self.residual_df >= _MIN_DF_TO_TELL
        limit = _OVERDISPERSED * problem.dispersion * self.residual_df
        return not (testable and self.deviance > limit)

    @cached_property
    def dispersion(self) -> float:
        if self.dispersion_is_known:
            return self.problem.dispersion or 1.0
        residual, information = self.working
        pearson = max(float(information @ residual**2), np.finfo(float).tiny ** 0.5)
        return pearson / self.residual_df if self.residual_df > 0 else np.nan

    @cached_property
    def working(self) -> tuple[Floats, Floats]:
        return self.problem.family.working(self.problem.y, self.mean, self.problem.weights)

    @cached_property
    def _information(self) -> Floats2:
        starts = np.cumsum([0, *(len(term.free) for term in self.terms)])
        lower = np.zeros((starts[-1], starts[-1]))
        for place, term in enumerate(self.terms):
            blocks = [_cross(term, other, self.working[1]) for other in self.terms[: place + 1]]
            lower[starts[place] : starts[place + 1], : starts[place + 1]] = np.hstack(blocks)
        return lower

    @cached_property
    def covariance(self) -> Floats2:
        """The inverse of Fisher's information, for a dispersion of 1."""
        priors, family = _priors(self.terms), self.problem.family
        imagined = priors * family.slope(family.mean(self.coefficients * (priors > 0)))
        return aliasing.inverse(self._information + np.diag(imagined))

    @cached_property
    def real_covariance(self) -> Floats2:
        """The same without the imagined rows, which would make aliased levels look distinct."""
        return aliasing.inverse(self._information) if _priors(self.terms).any() else self.covariance

    def shared_with(self, term: Term) -> Floats2:
        """(coefficients, the term's free levels) their block of Fisher's information."""
        return np.vstack([_cross(other, term, self.working[1]) for other in self.terms])


@dataclass(frozen=True, eq=False)
class Step:
    """A model, and the test of its last term."""

    model: Model
    p_value: float


@dataclass(frozen=True, eq=False)
class _Offer:
    """A term that could be added, the fall in deviance it promises, and where to start fitting."""

    term: Term
    promised: float
    start: Floats


def constant_model(problem: Problem) -> Model:
    """The model with an intercept alone."""
    n_rows = len(problem.y)
    intercept = Term(-1, Coded(np.zeros(n_rows, np.uint16), 1), -1, np.arange(1), np.zeros(1))
    return _fit(problem, (intercept,), np.zeros(n_rows, np.int64), np.zeros(1), _FINAL_TOLERANCE)


def make_term(constant: Model, field: int, coded: Coded) -> Term:
    """A candidate whose levels are all free except its base: the largest that has claims."""
    problem, plain = constant.problem, replace(coded, values=None)
    volume = plain.sums(problem.weights)
    bounded = problem.family.pull(plain.sums(problem.weights * problem.y) / volume) != 0
    half_claim = 0.0
    if problem.family.name != "normal":
        half_claim = float(np.nan_to_num(constant.dispersion) / 2 / problem.family.mean(0.0))
    eligible = volume * (~bounded | bounded.all())
    # The first of the largest, whatever the rounding in their sums. A straight line needs none.
    base = int(np.argmax(eligible >= eligible.max() * (1 - 1e-9))) if coded.values is None else -1
    free = np.flatnonzero(np.arange(coded.n_levels) != base)
    return Term(field, coded, base, free, half_claim * bounded, half_claim)


def select(
    model: Model,
    forced: Sequence[Term],
    candidates: Sequence[Term],
    threshold: float,
    n_jobs: int | None,
) -> Iterator[Step]:
    """Add the `forced` terms, then the best candidate for as long as one passes `threshold`.

    The best lowers Akaike's criterion most. Ties go to the earlier candidate.
    """
    for term in forced:
        for offer in _offers(model, [term]):
            yield (step := _try(model, offer))
            model = step.model
    least = _NO_DEVIANCE * model.problem.weights.sum()
    while candidates and (threshold >= 1 or model.deviance > least):
        model.covariance, model.real_covariance  # noqa: B018 (once here, not by each thread)
        blocks = spans(len(candidates), len(model.mean) * (len(model.terms) + 4))
        cut = candidates.__getitem__
        parts = map_blocks(_offers, (model,), blocks, cut=cut, n_jobs=n_jobs, label="Testing")
        best = _best_step(model, [offer for part in parts for offer in part], threshold)
        if best is None:
            return
        yield best
        model = best.model
        candidates = [term for term in candidates if term.field != model.terms[-1].field]


def polish(model: Model) -> Model:
    """The same model, solved to many more digits than selection needs."""
    return _fit(model.problem, model.terms, model.cells, model.coefficients, _FINAL_TOLERANCE)


def implied_levels(model: Model, term: Term) -> dict[int, list[int]]:
    """The levels of a candidate that have no coefficient, each with the fields that imply it."""
    kept = [level for fitted in model.terms if fitted.field == term.field for level in fitted.free]
    if not len(implied := np.setdiff1d(term.free, kept)):
        return {}
    parts = model.real_covariance @ model.shared_with(replace(term, free=implied))
    owners = _owners(model.terms)
    return {
        int(level): [j for j in pd.unique(owners[used]).tolist() if j not in (-1, term.field)]
        for level, used in zip(implied, np.abs(parts.T) > _NO_PART, strict=True)
    }


def _best_step(model: Model, offers: list[_Offer], threshold: float) -> Step | None:
    unit = np.nan_to_num(model.dispersion, nan=1.0)

    def gain(fall: float, term: Term) -> float:
        # Rounded, so that two fields which say the same are told apart by their order alone.
        return float(f"{fall / unit - 2 * len(term.free):.7g}")

    def looks_weak(offer: _Offer) -> bool:
        hoped = _BENEFIT_OF_DOUBT * offer.promised / unit
        return bool(special.chdtrc(len(offer.term.free), hoped) > threshold)

    offers.sort(key=lambda offer: (looks_weak(offer), -gain(offer.promised, offer.term)))
    best, best_gain = None, -np.inf
    for place, offer in enumerate(offers[:_MAX_FITS_A_STEP]):
        outrun = gain(_BENEFIT_OF_DOUBT * offer.promised, offer.term) <= best_gain
        if place and (outrun or looks_weak(offer)):
            break
        step = _try(model, offer)
        achieved = gain(model.deviance - step.model.deviance, offer.term)
        if (step.p_value <= threshold or threshold >= 1) and achieved > best_gain:
            best, best_gain = step, achieved
    return best


def _offers(model: Model, terms: Sequence[Term]) -> list[_Offer]:
    """The score test of each term, without any level that the model's own terms already imply."""
    residual, information = model.working
    family = model.problem.family
    gradient = residual * information
    offers = []
    for term in terms:
        diagonal = _cross(term, term, information).diagonal()
        if not diagonal.any():
            continue
        shared, prior = model.shared_with(term), term.prior[term.free]
        unexplained = np.diag(diagonal) - shared.T @ model.real_covariance @ shared
        # A level without claims keeps its coefficient, so that the prior falls on it alone.
        kept = aliasing.independent(unexplained, diagonal, np.flatnonzero(prior))
        if len(kept):
            diagonal = diagonal + prior * family.slope(family.mean(np.zeros(1)))
            explained = model.covariance @ shared[:, kept]
            score = term.coded.sums(gradient)[term.free[kept]]
            move = np.linalg.solve(np.diag(diagonal[kept]) - shared[:, kept].T @ explained, score)
            newton = np.r_[-explained @ move, move]
            start = np.r_[model.coefficients, 0 * move] + newton / max(np.abs(newton).max(), 1)
            offers.append(_Offer(replace(term, free=term.free[kept]), float(score @ move), start))
    return offers


def _cross(first: Term, second: Term, information: Floats) -> Floats2:
    """The block of Fisher's information for the free levels of two terms."""
    one, other = first.coded, second.coded
    terms = one.times(other.times(information))
    sums = grouping.two_way_sums(one.levels, one.n_levels, other.levels, other.n_levels, terms)
    return sums[first.free][:, second.free]


def _try(model: Model, offer: _Offer) -> Step:
    """Fit the model with one more term, and test it: by chi-squared, or by F."""
    coded = offer.term.coded
    cells = pd.factorize(model.cells * coded.n_levels + coded.levels)[0]
    if coded.values is not None:
        cells = pd.factorize(cells * len(cells) + pd.factorize(coded.values)[0])[0]
    tolerance = min(0.1 / len(cells), 1e-7)
    fitted = _fit(model.problem, (*model.terms, offer.term), cells, offer.start, tolerance)
    df = len(offer.term.free)
    statistic = max(model.deviance - fitted.deviance, 0) / fitted.dispersion
    if fitted.dispersion_is_known:
        return Step(fitted, float(special.chdtrc(df, statistic)))
    return Step(fitted, float(special.fdtrc(df, fitted.residual_df, statistic / df)))


def _fit(
    problem: Problem, terms: tuple[Term, ...], cells: Ints, start: Floats, tolerance: float
) -> Model:
    """Fit to the mean of each cell, which gives the same coefficients as the rows themselves."""
    family, weights = problem.family, np.bincount(cells, problem.weights)
    y = np.bincount(cells, problem.weights * problem.y) / weights
    rows = np.empty(len(weights), np.int64)
    rows[cells] = np.arange(len(cells))
    design = _design(terms, rows)
    terms = _kept_finite(terms, design, family.pull(y))
    priors = _priors(terms)
    held = np.flatnonzero(priors)
    coefficients = family.solve(
        sparse.vstack([design, sparse.eye_array(len(priors), format="csr")[held]], format="csr"),
        np.r_[y, family.mean(np.zeros(len(held)))],
        np.r_[weights, priors[held]],
        start,
        tolerance,
    )
    mean = family.mean(design @ coefficients)
    if not np.r_[mean, family.mean(coefficients[held])].max() < _DIVERGED:
        raise ValueError(
            f"The GLM did not converge with {len(start)} coefficients for {len(cells):,} rows. Use "
            "fewer fields or bands, or cap the extreme values of the fields in `linear`."
        )
    return Model(problem, terms, coefficients, cells, mean[cells])


def _kept_finite(
    terms: tuple[Term, ...], design: sparse.csr_array, pull: Floats
) -> tuple[Term, ...]:
    """The terms, with a prior on every coefficient that would otherwise run to infinity."""
    while True:
        held = np.flatnonzero(_priors(terms))
        runs = np.isin(np.arange(design.shape[1]), separation.runaways(design, pull, held))
        owners, before = _owners(terms), terms
        terms = tuple(_with_prior(term, term.free[runs[owners == term.field]]) for term in before)
        if np.count_nonzero(_priors(terms)) == len(held):
            return terms


def _with_prior(term: Term, levels: Ints) -> Term:
    prior = term.prior.copy()
    prior[levels] = term.half_claim
    return replace(term, prior=prior)


def _priors(terms: Sequence[Term]) -> Floats:
    return np.concatenate([term.prior[term.free] for term in terms])


def _owners(terms: Sequence[Term]) -> Ints:
    """(coefficients) the field of each."""
    return np.repeat([term.field for term in terms], [len(term.free) for term in terms])


def _design(terms: Sequence[Term], rows: Ints) -> sparse.csr_array:
    columns = np.empty((len(rows), len(terms)), np.int32)
    values, n_columns = np.ones(columns.shape), 0
    for place, term in enumerate(terms):
        column_of = np.full(term.coded.n_levels, -1, np.int32)
        column_of[term.free] = n_columns + np.arange(len(term.free))
        columns[:, place] = column_of[term.coded.levels[rows]]
        if term.coded.values is not None:
            values[:, place] = term.coded.values[rows]
        n_columns += len(term.free)
    filled = columns >= 0
    starts = np.r_[0, filled.sum(axis=1).cumsum()].astype(np.int32)
    return sparse.csr_array((values[filled], columns[filled], starts), (len(rows), n_columns))
