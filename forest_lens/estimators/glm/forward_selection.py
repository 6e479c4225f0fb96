"""Forward selection of whole fields for a GLM.

Refitting for every candidate at every step would take minutes. Rao's score test ranks them all
from two-way sums, and only those that could be the best are fitted and tested.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from forest_lens.arrays import Floats
from forest_lens.core.parallel import map_blocks, spans
from forest_lens.estimators.glm import aliasing
from forest_lens.estimators.glm.linear_model import TOLERANCE, Model, Term, cross, fit, split_cells

# A candidate is fitted if its score statistic, raised by this factor, would beat the best so far.
_BENEFIT_OF_DOUBT = 1.1
_MAX_FITS_A_STEP = 4
# On the solver's scale, where the mean is 1.
_NO_DEVIANCE = 1e-12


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
        diagonal = cross(term, term, information).diagonal()
        if not diagonal.any():
            continue
        shared, prior = model.shared_with(term), term.prior[term.free]
        unexplained = np.diag(diagonal) - shared.T @ model.real_covariance @ shared
        # A level without claims keeps its coefficient, so that the prior falls on it alone.
        is_inner = ~np.isin(term.free, term.spare) & bool(term.spare)
        kept = aliasing.independent(unexplained, diagonal, np.flatnonzero((prior > 0) | is_inner))
        if len(kept):
            diagonal = diagonal + prior * family.slope(family.mean(np.zeros(1)))
            explained = model.covariance @ shared[:, kept]
            score = term.coded.sums(gradient)[term.free[kept]]
            move = np.linalg.solve(np.diag(diagonal[kept]) - shared[:, kept].T @ explained, score)
            step = np.r_[-explained @ move, move]
            start = np.r_[model.coefficients, 0 * move] + step / max(np.abs(step).max(), 1)
            offers.append(_Offer(replace(term, free=term.free[kept]), float(score @ move), start))
    return offers


def _try(model: Model, offer: _Offer) -> Step:
    """Fit the model with one more term, and test it: by chi-squared, or by F."""
    cells = split_cells(model.cells, offer.term.coded)
    fitted = fit(model.problem, (*model.terms, offer.term), cells, offer.start, TOLERANCE)
    df = len(offer.term.free)
    statistic = max(model.deviance - fitted.deviance, 0) / fitted.dispersion
    if fitted.dispersion_is_known:
        return Step(fitted, float(special.chdtrc(df, statistic)))
    return Step(fitted, float(special.fdtrc(df, fitted.residual_df, statistic / df)))
