"""The user's rows are read as the user's own model reads them."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

import forest_lens as fl
from tests.families import family, lightgbm, xgboost
from tests.one_cause import numbers


@pytest.mark.parametrize("build", [lightgbm, xgboost])
def test_an_array_gives_levels_by_their_codes(build):
    X, y = numbers(0)
    X["noise"] = pd.Categorical(np.digitize(y, [-1, 0, 1]) + 1)
    model = build().fit(X, y)
    codes = X.assign(noise=X["noise"].cat.codes).to_numpy()
    for lens in (fl.Lens(model, train=(X, y)), fl.Lens(model, test=(codes, y))):
        np.testing.assert_allclose(lens.predict(codes), model.predict(X), atol=1e-5)
    if build is xgboost:
        pytest.importorskip("xgboost", "3.1", "Earlier versions keep no labels to tell codes from")
    with pytest.raises(ValueError, match="positions among its levels"):
        lens.predict(X.to_numpy(float))


def test_large_integers_are_rounded_as_lightgbm_rounds_their_container():
    X = 2**24 + np.arange(400)[:, None] % 40
    model = lightgbm(min_data_in_bin=1).fit(pd.DataFrame(X), X[:, 0] % 3)
    for rows in (X, pd.DataFrame(X), X.astype(float)):
        np.testing.assert_allclose(fl.Lens(model, test=rows).predict(rows), model.predict(rows))


@pytest.mark.parametrize("code", [-999.0, 0.0])
def test_a_missing_code_that_a_booster_forgot_is_refused(code):
    xgb = pytest.importorskip("xgboost")
    X, y = numbers(0)
    X["cause"] = X["cause"].mask(y > 2, code)
    booster = xgb.train({"nthread": 1}, xgb.DMatrix(X, y, missing=code), 10)
    with pytest.raises(ValueError, match=f"Replace {code:g} with NaN"):
        fl.Lens(booster, test=(X[:300], y[:300]))
    blanked = X.replace(code, np.nan)
    theirs = booster.predict(xgb.DMatrix(X, missing=code))
    np.testing.assert_allclose(fl.Lens(booster, train=blanked).predict(blanked), theirs, atol=1e-5)
    as_a_number = xgb.train({"nthread": 1}, xgb.DMatrix(X, y), 10)
    theirs = as_a_number.predict(xgb.DMatrix(X))
    np.testing.assert_allclose(fl.Lens(as_a_number, train=X).predict(X), theirs, atol=1e-5)


class _ReadsIntegersAsCents(RandomForestRegressor):
    def predict(self, X):
        return super().predict(X / 100 if (X.dtypes == "int64").any() else X)


def test_a_model_that_reads_the_users_rows_in_another_way_is_not_taken_for_its_trees():
    X, y = numbers(0)
    model = _ReadsIntegersAsCents(3).fit(X, y)
    np.testing.assert_allclose(fl.Lens(model, test=X).predict(X), model.predict(X))
    with pytest.warns(UserWarning, match="test rows"):
        lens = fl.Lens(model, test=X.astype("int64"))
    with pytest.raises(fl.NotApplicableError, match="faithfully"):
        lens.splits()


def test_lenses_opened_from_several_threads_leave_the_warning_filters_alone():
    case = family("pipeline with PCA")
    before = list(warnings.filters)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda _: fl.Lens(case.model, train=case.train), range(18)))
    assert warnings.filters == before
