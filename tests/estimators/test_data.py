"""`fl.Data` goes wherever an estimator takes rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score

import forest_lens as fl

X, COUNTS, EXPOSURE = fl.datasets.claims(600)
WEIGHTS, GROUPS = 1 + np.arange(600) % 3, np.arange(600) // 4
DATA = fl.Data(X, COUNTS, WEIGHTS, EXPOSURE)
FOREST = fl.ForestRegressor(20, criterion="poisson")
MODELS = [FOREST, fl.StepwiseGLM(include=["age"]), fl.ScoreGLM(), fl.ResidualEnsemble()]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_data_fits_predicts_and_scores_as_its_parts_do(model):
    groups = {} if isinstance(model, fl.StepwiseGLM) else {"groups": GROUPS}
    whole = clone(model).fit(replace(DATA, **groups))
    rates = clone(model).fit(X, COUNTS, WEIGHTS, exposure=EXPOSURE, **groups).predict(X)
    np.testing.assert_array_equal(whole.predict(DATA), rates)
    expected = r2_score(COUNTS / EXPOSURE, rates, sample_weight=WEIGHTS * EXPOSURE)
    assert whole.score(DATA) == pytest.approx(expected)
    assert whole.score(X, COUNTS, WEIGHTS, exposure=EXPOSURE) == pytest.approx(expected)


def test_a_classifier_scores_data_by_weighted_accuracy_and_refuses_an_exposure():
    data = fl.Data(X, COUNTS > 0, WEIGHTS)
    model = fl.ForestClassifier(3).fit(data)
    right = model.predict(X) == data.y
    assert model.score(data) == pytest.approx(np.average(right, weights=WEIGHTS))
    for refusing in (model, fl.StepwiseGLM("binomial").fit(data)):
        with pytest.raises(ValueError, match="no rate"):
            refusing.score(data, exposure=EXPOSURE)


def test_tune_thin_and_impute_take_data_as_they_take_its_parts():
    grid = {"max_features": 2, "min_samples_leaf": [20, 50], "max_depth": 3}
    parts = {"sample_weight": WEIGHTS, "exposure": EXPOSURE}
    tuned = fl.tune(FOREST, replace(DATA, groups=GROUPS), **grid)
    by_parts = fl.tune(FOREST, X, COUNTS, groups=GROUPS, **parts, **grid)
    pd.testing.assert_frame_equal(tuned.table, by_parts.table)
    small, same = fl.thin(tuned.best_model, DATA), fl.thin(tuned.best_model, X, COUNTS, **parts)
    assert small.score(DATA) == same.score(X, COUNTS, WEIGHTS, exposure=EXPOSURE)
    holed = X.assign(age=X["age"].mask(GROUPS < 5))
    expected = fl.impute(holed, COUNTS / EXPOSURE, sample_weight=WEIGHTS * EXPOSURE)
    pd.testing.assert_frame_equal(fl.impute(replace(DATA, X=holed)), expected)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_an_offset_and_anything_given_twice_are_refused(model):
    model = clone(model).fit(DATA)
    fitting = [] if isinstance(model, fl.StepwiseGLM) else [model.fit]
    for call in (*fitting, model.predict, model.score, fl.impute):
        with pytest.raises(fl.NotApplicableError, match="no `offset`"):
            call(replace(DATA, offset=np.log(EXPOSURE)))
    for call in (model.fit, model.score):
        for name in ("y", "sample_weight", "exposure"):
            with pytest.raises(ValueError, match="given twice"):
                call(DATA, **{name: EXPOSURE})


def test_a_glm_refuses_the_groups_that_its_tests_cannot_allow_for():
    with pytest.raises(fl.NotApplicableError, match="`groups`"):
        fl.StepwiseGLM().fit(replace(DATA, groups=GROUPS))
