"""The charts of experience, drawn for a lens's own model and unseen rows."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from forest_lens.analyses.common.grid_predictions import sweep_each
from forest_lens.analyses.common.what_if import in_users_columns
from forest_lens.analyses.pricing.experience import unseen_experience
from forest_lens.analyses.pricing.lift import Lift, lift_chart
from forest_lens.analyses.pricing.observed_vs_modelled import (
    DEFAULT_BANDS,
    ObservedVsModelled,
    experience_by_field,
    one_way_chart,
)
from forest_lens.arrays import Floats
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.rows import NO_BAGS
from forest_lens.core.schema import Feature, FeatureKeys
from forest_lens.study.study import Study

_MAX_LEVELS_PREDICTED = 100


def lift(
    study: Study,
    *,
    on: str | None = None,
    output: Hashable = None,
    bins: int = 10,
    level: float = 0.95,
    n_resamples: int = 1000,
    random_state: int | None = 0,
) -> Lift:
    """Lift, the Lorenz curve and the Gini index, on rows that the model has not seen.

    See `forest_lens.lift`. Out-of-bag rows help to predict each other, so their bands allow for
    twice the variance of test rows.

    Args:
        on: `"test"`, `"oob"` or `"train"`; by default the test rows, or else out of bag.
        output: The class or target; by default the first, or the positive one of two classes.
        bins: The number of bins, at most 1,000.
        level: The coverage of the bootstrap bands.
        n_resamples: The number of bootstrap resamples, from 20 to 10,000.
        random_state: The seed of the bootstrap.

    Examples:
        >>> lens.lift().spread > 4
        True
    """
    experience, _, _ = unseen_experience(study, on, output)
    return lift_chart(experience, bins, level, n_resamples, random_state)


def observed_vs_modelled(
    study: Study,
    features: FeatureKeys = None,
    *,
    on: str | None = None,
    output: Hashable = None,
    bins: Any = DEFAULT_BANDS,
    level: float = 0.95,
) -> ObservedVsModelled:
    """Observed and modelled means by level or band, on unseen rows, with the partial dependence.

    A group's mean carries the effect of everything that goes with it: young drivers also have
    little bonus. `partial_dependence` is the mean prediction when all these rows are given the
    group's value, and so is the field's own effect. See `forest_lens.observed_vs_modelled`.

    Args:
        features: One feature or several, by name or position; by default all.
        on: `"test"`, `"oob"` or `"train"`; by default the test rows, or else out of bag.
        output: The class or target; by default the first, or the positive one of two classes.
        bins: The number of bands, the values at which a new band starts, or a dictionary of
            either by feature.
        level: The coverage of the error bars.

    Examples:
        >>> len(lens.observed_vs_modelled("A", bins=5).table)
        5
    """
    if (loss := study.model.objective.loss) is not None and loss.quantiles:
        raise NotApplicableError(
            "The model predicts a quantile, which observed means say nothing about. `performance` "
            "gives the share of rows below it."
        )
    experience, rows, column = unseen_experience(study, on, output)
    model, rows = in_users_columns(study, rows, features)
    schema = model.schema
    columns = {j: rows.matrix[:, j] for j in schema.positions(features)}
    parts = experience_by_field(experience, schema, columns, bins, level, study.n_jobs)
    drawn = {j: _worth_predicting(schema.features[j], part["weight"]) for j, part in parts.items()}
    grids = {j: part["point"][drawn[j]] for j, part in parts.items()}
    means, _ = sweep_each(model, replace(rows, bags=NO_BAGS), grids, study.n_jobs)
    for j, part in parts.items():
        part["partial_dependence"] = np.full(len(part["point"]), np.nan)
        part["partial_dependence"][drawn[j]] = means[j][:, column]
    return one_way_chart(
        replace(experience, about=experience.about | dict(model.notes)), schema, parts, level
    )


def _worth_predicting(feature: Feature, weight: Floats) -> Any:
    """All the groups, or only the heaviest of a column that may name every row."""
    return (
        np.argsort(-weight, kind="stable")[:_MAX_LEVELS_PREDICTED]
        if feature.open_ended
        else slice(None)
    )
