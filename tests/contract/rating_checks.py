"""A rating plan from any model."""

import numpy as np
import pytest

from tests.contract.table import check
from tests.families import Trait


def _has_a_plan(case):
    one_mean = case.n_classes in (0, 2) and case.train.y.ndim == 1 and not case.is_quantile
    recoded = case.has(Trait.BANDS) or (
        case.has(Trait.ZERO_IS_MISSING) and case.train.X.eq(0).any(axis=None)
    )
    recoded = recoded or case.family == "pipeline that reuses and drops"  # It bands a column.
    return case.can_score and one_mean and not recoded


@check(
    "rating_plan",
    _has_a_plan,
    where=lambda case: case.way.train and case.way.weighted_as == "weights",
)
def a_plan_reads_the_users_rows_and_balances_on_them(case):
    plan, rows = case.lens.rating_plan(max_parameters=4), case.train
    y = rows.y == plan.classes_[1] if case.n_classes else rows.y
    mean = plan.predict(rows.X)
    # The likelihood's equation for the base rate.
    weights = rows.weights * mean ** {"gamma": -1, "tweedie": 1 - plan.power}.get(plan.family, 0)
    error = np.average(y - mean, weights=weights)
    assert error == pytest.approx(0, abs=0.01 * y.std() if plan.separated_ else 1e-6 * y.std())
    assert plan.degrees_of_freedom_ < 4
