"""Counterfactuals and Shapley values of the response, against the model's own predictions."""

from dataclasses import replace

import numpy as np

from tests.contract.cases import WAYS
from tests.contract.table import check

_WAYS = (WAYS["test"], WAYS["offset and exposure"])


@check("counterfactuals", where=lambda case: case.way in _WAYS)
def the_model_confirms_a_change_of_the_cause(case):
    rows, column = case.few, case.followed
    predicted = case.response(rows)[:, column]
    target = (predicted.min() + predicted.max()) / 2
    output = case.lens.model.responses[column]
    result = case.lens.counterfactuals(rows.data(), above=target, output=output, alternatives=0)
    found = (result.outcomes["outcome"] == "found").to_numpy()
    assert found.any()
    assert ((result.outcomes["outcome"] == "already past") == (predicted > target)).all()
    X = result.rows.to_numpy() if isinstance(rows.X, np.ndarray) else result.rows
    changed = case.response(replace(rows[found], X=X))[:, column]
    assert (changed > target).all()
    case.assert_close(result.outcomes["new_prediction"][found], changed)
