"""A rating plan: a GLM whose fields are chosen one at a time."""

import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from forest_lens.arrays import Floats
from forest_lens.core.bands import MAX_BANDS, bins_by_field
from forest_lens.core.columns import refuse_infinite
from forest_lens.core.limits import NotApplicableError, require_count
from forest_lens.core.parallel import progress
from forest_lens.core.schema import Feature, FeatureKeys, Schema
from forest_lens.core.tables import listed
from forest_lens.estimators.given import with_target
from forest_lens.estimators.glm import forward_selection as selection
from forest_lens.estimators.glm.families import DEFAULT_POWER
from forest_lens.estimators.glm.rating_base import Portfolio, RatingModel
from forest_lens.estimators.glm.rating_fields import Field, code, make_field

BANDS = 10
CONSTANT = "(constant)"
_STEP_COLUMNS = ["step", "feature", "levels", "df", "deviance", "deviance_drop", "p_value"]
_LEVEL_COLUMNS = ["feature", "level", "start", "end", "weight", "observed", "coefficient"]


class StepwiseGLM(RatingModel):
    """A generalised linear model, built by forward selection over whole fields.

    Text and categories have a relativity for each level, and numbers for each band. Missing values
    are a level. Each step adds the field that lowers Akaike's criterion most, among those whose
    fall in deviance is significant. The standard errors do not allow for that selection.

    Args:
        family: `"poisson"`, `"gamma"` or `"tweedie"`, with a log link; `"normal"`, with the
            identity; or `"binomial"`, with the logit.
        power: For the Tweedie family, the power of the mean that the variance follows, 1 to 3.
        bins: The number of bands of equal volume, the values at which a new band starts, or a
            dictionary of either by field. A field with no more values than bands keeps each apart.
            For a field with levels, the dictionary takes groups that share a relativity, such as
            `{"zone": [["a", "b"], ["c", None]]}`, where None is the missing value.
        linear: Numeric fields that enter as a straight line on the link scale, and not in bands.
        include: Fields that enter first, in this order, whatever their test says. One that adds
            nothing to those before it is left out, with a warning.
        max_fields: The most fields in the plan.
        max_levels: The most levels of a field, up to 1,000. The thinnest are pooled as `(other)`.
        significance: The chance of admitting any field when none has an effect. It is shared among
            the candidates (Bonferroni). 1 admits every field.
        dispersion: Its value, if you know it. By default it is 1 for the binomial family and for
            Poisson counts, unless those are plainly overdispersed, and otherwise Pearson's.
        n_jobs: The number of threads; -1 for every core. No result depends on it.

    Attributes:
        classes_: For the binomial family, the two outcomes. The second is the event.
        selected_: The fields of the plan, in the order in which they entered.
        aliased_: For each level that has no coefficient because other fields imply it, a
            dictionary of `feature`, `level` and `implied_by`.
        separated_: The `feature` and `level` of each coefficient whose maximum likelihood estimate
            is infinite, and which half an imagined claim keeps finite.
        intercept_: The linear predictor of a row at every base level.
        deviance_: The weighted deviance of the training rows.
        dispersion_: The dispersion behind the standard errors.
        n_levels_: The number of levels of all fields together.
        degrees_of_freedom_: The number of coefficients, without the intercept.
        price_points_: The number of combinations of levels; infinite with a straight line.
        price_points_used_: The number of those that the training rows occupy.

    Examples:
        >>> policies, counts, exposure = fl.datasets.claims()
        >>> glm = fl.StepwiseGLM(family="poisson").fit(policies, counts, exposure=exposure)
        >>> sorted(glm.selected_)
        ['age', 'bonus', 'fuel', 'power', 'region']
    """

    intercept_: float
    _plan: list[dict[str, Any]]
    _steps: list[tuple[Any, ...]]

    def __init__(
        self,
        family: str = "poisson",
        *,
        power: float = DEFAULT_POWER,
        bins: Any = BANDS,
        linear: FeatureKeys = None,
        include: FeatureKeys = None,
        max_fields: int | None = None,
        max_levels: int = 100,
        significance: float = 0.05,
        dispersion: float | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self._set_parameters(locals())

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, exposure: Any = None
    ) -> Self:
        """Choose the fields and estimate their relativities.

        Args:
            X: An array, or a pandas, polars or Arrow table; or an `fl.Data` without groups.
            y: The target: a total, such as a claim count, if there is an `exposure`. For the
                binomial family: shares from 0 to 1, or two labels, of which the second in sorted
                order is the event.
            sample_weight: A weight for each row. A weight above 1 counts as that many
                observations, so pass exposure in days, or premium, as `exposure`.
            exposure: A positive exposure for each row. The model then predicts a rate.
        """
        data = with_target(X, y, sample_weight, exposure)
        if data.groups is not None:
            raise NotApplicableError(
                "StepwiseGLM's tests and standard errors take rows as independent, and cannot "
                "allow for `groups`. Leave them out, or add up each group's rows first."
            )
        portfolio = self._portfolio(data)
        problem, scale = _problem(portfolio, self.dispersion)
        steps = [selection.Step(selection.constant_model(problem), np.nan)]
        fields, terms = self._candidates(portfolio, steps[0].model)
        forced = [terms[j] for j in positions(portfolio.schema, self.include)]
        # Ties go to the first name, so that the order of the columns has no say.
        others = sorted(set(terms) - set(forced), key=lambda term: str(fields[term.field]["name"]))
        max_steps = len(terms)
        if self.max_fields is not None:
            max_steps = min(require_count("max_fields", self.max_fields, len(forced)), max_steps)
        search = selection.select(
            steps[0].model, forced, others, self._threshold(others), self.n_jobs
        )
        model = steps[0].model
        history = [_step_row(0, CONSTANT, steps[0], np.nan, scale)]
        for number, step in progress(
            zip(range(1, max_steps + 1), search, strict=False), max_steps, "Fields"
        ):
            name = fields[step.model.terms[-1].field]["name"]
            history.append(_step_row(number, name, step, model.deviance, scale))
            model = step.model
        model = selection.polish(model)
        fitted = _fitted(model, fields, scale, portfolio)
        fitted["aliased_"] = _aliased(model, fields, terms, forced)
        self._remember(portfolio, _steps=history, **fitted)
        return self

    def predict(self, X: Any) -> Floats:
        """(rows) the mean: a rate after a fit with exposure, and a probability for binomial."""
        frame = self._frame(X)
        linear = np.full(len(frame), self.intercept_)
        for rated in self._plan:
            feature = Feature(*self._features[rated["field"]["position"]])
            refuse_infinite(feature, values := feature.encode(frame[feature.name]))
            coded = code(rated["field"], np.ascontiguousarray(values), max(rated["base"], 0))
            linear += coded.times(rated["coefficient"][coded.levels])
        return self._fitted_family().mean(linear)

    @property
    def steps_(self) -> pd.DataFrame:
        """`step, feature, levels, df, deviance, deviance_drop, p_value`, from the constant on."""
        check_is_fitted(self)
        return pd.DataFrame(self._steps, columns=_STEP_COLUMNS)

    @property
    def base_rate_(self) -> float:
        """The prediction for a row at every base level."""
        return float(self._fitted_family().mean(self.intercept_))

    @property
    def relativities_(self) -> pd.DataFrame:
        """A row for each level of each field of the plan.

        The columns are `feature, level, start, end, weight, observed, coefficient, std_error,
        relativity, is_base`. A band runs from `start` to under `end`. `relativity` multiplies the
        base rate, or for the binomial family the odds; for the normal family it is added. A level
        that other fields already imply has no standard error.
        """
        family, parts = self._fitted_family(), []
        for rated in self._plan:
            field = rated["field"]
            unit = np.ones(len(field["labels"]))
            unit[0] = field["line"][1] if field["line"] else 1.0
            names = pd.Series([field["name"]] * len(unit)), pd.Series(field["labels"], dtype=object)
            figures = rated["weight"], rated["observed"], rated["coefficient"] / unit
            columns = (*names, field["starts"], field["ends"], *figures)
            part = pd.DataFrame(dict(zip(_LEVEL_COLUMNS, columns, strict=True)))
            part["std_error"] = rated["std_error"] / unit
            part["relativity"] = family.relativity(part["coefficient"])
            parts.append(part.assign(is_base=part.index == rated["base"]))
        if not parts:
            return pd.DataFrame(columns=[*_LEVEL_COLUMNS, "std_error", "relativity", "is_base"])
        return pd.concat(parts, ignore_index=True)

    def _candidates(
        self, portfolio: Portfolio, constant: selection.Model
    ) -> tuple[list[Field], list[selection.Term]]:
        schema, kept = portfolio.schema, portfolio.weights > 0
        max_levels = require_count("max_levels", self.max_levels, 2, MAX_BANDS)
        bins = bins_by_field(self.bins, schema, BANDS, may_group=True)
        banded = positions(schema, list(self.bins)) if isinstance(self.bins, Mapping) else []
        for position in positions(schema, self.linear):
            if schema.features[position].levels is not None:
                raise ValueError(f"{schema.names[position]!r} has levels. Take it out of `linear`.")
            if position in banded:
                raise ValueError(
                    f"{schema.names[position]!r} is in both `bins` and `linear`. Choose one."
                )
            bins[position] = None
        fields, terms = [], []
        weights = constant.problem.weights
        for position, feature in enumerate(progress(schema.features, len(schema), "Banding")):
            values = np.asarray(portfolio.values[position][kept], np.float64)
            fields.append(
                make_field(feature, position, values, weights, bins[position], max_levels)
            )
            terms.append(selection.make_term(constant, position, code(fields[-1], values)))
        return fields, terms

    def _threshold(self, candidates: Sequence[selection.Term]) -> float:
        if not isinstance(self.significance, Real) or not 0 < self.significance <= 1:
            raise ValueError(
                f"`significance` must be above 0 and up to 1, not {self.significance!r}."
            )
        return 1.0 if self.significance == 1 else self.significance / max(len(candidates), 1)


@dataclass(frozen=True)
class _Scale:
    """From the solver's scale back to the user's."""

    origin: float
    unit: float
    deviance: float


def positions(schema: Schema, keys: FeatureKeys) -> list[int]:
    """The positions of the named fields, of which there may be none."""
    return (
        []
        if keys is None or (isinstance(keys, list | tuple) and not keys)
        else schema.positions(keys)
    )


def _problem(portfolio: Portfolio, dispersion: Any) -> tuple[selection.Problem, _Scale]:
    if dispersion is not None and not (
        isinstance(dispersion, Real) and 0 < float(dispersion) < np.inf
    ):
        raise ValueError(f"`dispersion` must be a positive number or None, not {dispersion!r}.")
    family, kept = portfolio.family, portfolio.weights > 0
    y, weights = portfolio.y[kept], portfolio.weights[kept]
    are_counts = family.power == 1 and np.allclose(y * weights, (y * weights).round(), 1e-6, 0)
    assumed = 1.0 if are_counts or family.name == "binomial" else None
    known = assumed if dispersion is None else float(dispersion)
    standard, *undo = family.standardise(y, weights)
    scale = _Scale(*undo)
    problem = selection.Problem(
        family=family,
        y=standard,
        weights=weights,
        n_observations=portfolio.n_observations,
        dispersion=None if known is None else known / scale.deviance,
        may_be_overdispersed=are_counts and dispersion is None,
    )
    return problem, scale


def _step_row(
    number: int, name: Hashable, step: selection.Step, before: float, scale: _Scale
) -> tuple[Any, ...]:
    term, deviance = step.model.terms[-1], step.model.deviance
    sizes = (term.coded.n_levels, len(term.free)) if number else (0, 0)
    deviances = deviance * scale.deviance, (before - deviance) * scale.deviance
    return (number, name, *sizes, *deviances, step.p_value)


def _aliased(
    model: selection.Model,
    fields: list[Field],
    terms: list[selection.Term],
    forced: list[selection.Term],
) -> list[dict[str, Any]]:
    """The implied levels of the plan's fields, and of included fields that could not enter."""
    entered, aliased = [term.field for term in model.terms[1:]], []
    for position in dict.fromkeys([*entered, *(term.field for term in forced)]):
        name, labels = fields[position]["name"], fields[position]["labels"]
        implied = {
            labels[level]: [fields[j]["name"] for j in others]
            for level, others in selection.implied_levels(model, terms[position]).items()
        }
        aliased += [{"feature": name, "level": x, "implied_by": by} for x, by in implied.items()]
        if position not in entered:
            causes = list(dict.fromkeys(cause for by in implied.values() for cause in by))
            why = f"it is aliased with {listed(causes)}" if causes else "it has only one level"
            warnings.warn(f"{name!r} is in `include`, but is left out: {why}.", stacklevel=3)
    return aliased


def _fitted(
    model: selection.Model, fields: list[Field], scale: _Scale, portfolio: Portfolio
) -> dict[str, Any]:
    """The fitted attributes, on the user's scale and as plain arrays and builtins."""
    weights, terms = model.problem.weights, model.terms[1:]
    amounts = weights * portfolio.y[portfolio.weights > 0]
    errors = np.sqrt(model.covariance.diagonal() * model.dispersion)
    plan, start = [], 1
    for term in terms:
        span, levels = slice(start, start + len(term.free)), term.coded.levels
        weight = np.bincount(levels, weights)
        coefficient, std_error = np.zeros(len(weight)), np.full(len(weight), np.nan)
        coefficient[term.free], std_error[term.free] = model.coefficients[span], errors[span]
        plan.append(
            {
                "field": fields[term.field],
                "base": term.base,
                "weight": weight,
                "observed": np.bincount(levels, amounts) / weight,
                "coefficient": coefficient * scale.unit,
                "std_error": std_error * scale.unit,
            }
        )
        start = span.stop
    sizes = [term.coded.n_levels for term in terms]
    has_line = any(term.coded.values is not None for term in terms)
    return {
        "_plan": plan,
        "selected_": [fields[term.field]["name"] for term in terms],
        "separated_": [
            {"feature": fields[term.field]["name"], "level": fields[term.field]["labels"][level]}
            for term in terms
            for level in term.free[term.prior[term.free] > 0]
        ],
        "intercept_": float(scale.origin + scale.unit * model.coefficients[0]),
        "deviance_": model.deviance * scale.deviance,
        "dispersion_": float(model.dispersion * scale.deviance),
        "n_levels_": sum(sizes),
        "degrees_of_freedom_": len(model.coefficients) - 1,
        "price_points_": math.inf if has_line else math.prod(sizes),
        "price_points_used_": int(model.cells.max()) + 1,
    }
