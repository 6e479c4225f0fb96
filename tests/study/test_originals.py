"""A lens can reach the user's own model, and the columns that the model does not read."""

import pickle

import numpy as np
import pytest

import forest_lens as fl
from forest_lens.study.evidence import scoring_rows
from tests.families import family, scikit
from tests.one_cause import numbers


@pytest.mark.parametrize("name", ["forest", "lightgbm binary", "pipeline with PCA", "our forest"])
def test_the_users_own_model_answers_for_the_lenss_rows(name):
    case = family(name)
    for lens in (case.lens, pickle.loads(pickle.dumps(case.lens))):
        answer = lens.own_response(case.test.X)
        np.testing.assert_allclose(answer, case.response(case.test.X), atol=1e-9)


def test_other_columns_follow_the_rows_that_are_evidence():
    X, y = numbers(0, 200)
    model = scikit("RandomForestRegressor", n_estimators=2).fit(X, y)
    lens = fl.Lens(model, train=(X.assign(copy=y).set_axis(["same"] * 200), y))
    rows = scoring_rows(lens, "oob")
    assert len(rows) < 200
    np.testing.assert_array_equal(lens.other_columns(rows), rows.observed)
    np.testing.assert_array_equal(lens.aligned(rows, y), rows.observed)
