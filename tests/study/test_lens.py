import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import ensemble
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import forest_lens as fl
from tests.forests import NAMES, case, fresh_rows, table


@pytest.mark.parametrize("name", NAMES)
def test_predictions_are_the_models_own_in_value_and_shape(name):
    model, _, _, _, lens = case(name)
    X, _ = fresh_rows(name)
    theirs = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    ours = lens.predict(X[X.columns[::-1]])
    for mine, expected in zip(ours, theirs, strict=True):
        assert np.shape(mine) == np.shape(expected)
        assert_allclose(mine, expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    ("fitted", "rows"),
    [
        ([0, 1], [0.5, 0.5 + 1e-9, 0.5 + 1e-7]),
        ([16777218, 16777220], [16777218, 16777219, 16777220]),
    ],
)
def test_rows_are_rounded_to_float32_as_the_model_rounds_them(fitted, rows):
    model = DecisionTreeRegressor().fit(np.c_[fitted], [0, 1])
    assert fl.Lens(model).predict(np.c_[rows]).tolist() == model.predict(np.c_[rows]).tolist()


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.table, pd.DataFrame.to_numpy, lambda X: sparse.csr_array(X.to_numpy())],
)
def test_every_kind_of_table_gives_the_same_result(convert):
    model, X, y, _, lens = case("missing")
    other = fl.Lens(model, train=(convert(X.reset_index(drop=True)), pl.Series(y.to_numpy())))
    pd.testing.assert_frame_equal(other.split_map().table, lens.split_map().table)


def test_a_model_fitted_on_an_array_takes_its_names_from_the_frame():
    X, y = table()
    model = DecisionTreeRegressor(max_depth=3).fit(X.to_numpy(), y)
    assert fl.Lens(model).impurity_importance().table["feature"][0] == "x0"
    lens = fl.Lens(model, train=(X, y))
    assert lens.impurity_importance().table["feature"][0] == "a"
    assert_allclose(lens.predict(X[X.columns[::-1]]), model.predict(X.to_numpy()))


def test_later_changes_to_the_model_or_the_rows_do_not_reach_the_lens():
    X, y = table()
    model = ensemble.RandomForestRegressor(5, random_state=0).fit(X, y)
    matrix, target = X.to_numpy(), y.to_numpy().copy()
    expected = fl.Lens(model, train=(X, y)).impurity_importance().table
    lens = fl.Lens(model, train=(matrix, target))
    matrix[:], target[:] = 0, 0
    model.set_params(random_state=1).fit(X, -y)
    pd.testing.assert_frame_equal(lens.impurity_importance().table, expected)


def test_a_model_that_predicts_otherwise_than_its_trees_opens_without_them_and_warns():
    class Capped(ensemble.RandomForestRegressor):
        def predict(self, X):
            return super().predict(X).clip(max=11)

    X, y = table()
    with pytest.warns(UserWarning, match="could not be read faithfully"):
        lens = fl.Lens(model := Capped(5).fit(X, y))
    np.testing.assert_array_equal(lens.predict(X), model.predict(X))
    with pytest.raises(fl.NotApplicableError, match="could not be read faithfully"):
        lens.splits()


def test_unfitted_and_unsupported_models_are_refused_by_name():
    X, y = table()
    with pytest.raises(ValueError, match="RandomForestRegressor is not fitted"):
        fl.Lens(ensemble.RandomForestRegressor())
    with pytest.raises(ValueError, match="LinearRegression is not fitted"):
        fl.Lens(LinearRegression())
    for model in (KMeans(2).fit(X), X, ensemble.RandomForestRegressor):
        with pytest.raises((TypeError, ValueError), match="fitted"):
            fl.Lens(model, train=(X, y))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X.drop(columns="b"), y), "lacks the column 'b'"),
        (lambda X, y: (X.rename(columns={"b": "B"}), y), "Did you mean 'B'"),
        (lambda X, y: (X.to_numpy()[:, :3], y), "4 columns"),
        (lambda X, y: (X, y[:-1]), "149 values for 150 rows"),
        (lambda X, y: (X, y.mask(y > 14)), "NaN"),
        (lambda X, y: (X, y.sort_index()), "index of `y`"),
        (lambda X, y: fl.Data(X, y, weights=y - 10), "must not be negative"),
        (lambda X, y: fl.Data(X, y, exposure=0 * y), "zero or negative"),
        (lambda X, y: (X[:0], y[:0]), "empty"),
        (lambda X, y: (X.assign(a=np.inf), y), "'a' holds infinite"),
        (lambda X, y: (X, y, y), r"fl\.Data"),
    ],
)
def test_bad_rows_get_an_error_that_names_the_cause(spoil, message):
    model, X, y, _, _ = case("regression")
    with pytest.raises(ValueError, match=message):
        fl.Lens(model, train=spoil(X, y))


def test_unknown_features_and_classes_are_named():
    model, X, y, _, lens = case("binary")
    with pytest.raises(ValueError, match=r"no feature 'A'. Did you mean 'a'"):
        lens.split_map("A")
    with pytest.raises(ValueError, match="two different features"):
        lens.pair_map("a", 0)
    with pytest.raises(ValueError, match="holds 'YES', 'NO'|holds 'NO', 'YES'"):  # noqa: RUF043
        fl.Lens(model, test=(X, y.str.upper()))


@pytest.mark.parametrize("name", ["regression", "missing", "binary", "bagging"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X[::-1], y[::-1]), "original order"),
        (lambda X, y: (X[:100], y[:100]), "fitted on 150 rows"),
        (lambda X, y: (X.assign(b=X["b"] + 0.5), y), "not the model's training rows"),
        (lambda X, y: (X, y.to_numpy()[::-1]), "`y` is not what it was fitted to"),
    ],
)
def test_training_rows_that_are_not_the_models_are_caught(name, spoil, message):
    model, X, y, _, lens = case(name)
    if name == "missing" and lens.forest.size_tolerance:
        pytest.skip("this scikit-learn miscounts rows with missing values")
    with pytest.raises(ValueError, match=message):
        fl.Lens(model, train=spoil(X, y)).permutation_importance()


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample", {0: 1, 1: 7}])
@pytest.mark.parametrize("weighted", [False, True])
def test_bags_are_the_forests_true_ones_under_any_weights(class_weight, weighted):
    X, y = table()
    y, weights = (y > 13).astype(int), np.arange(len(X)) % 4.0 if weighted else None
    model = ensemble.RandomForestClassifier(60, class_weight=class_weight, oob_score=True)
    model.set_params(min_samples_leaf=3, random_state=0).fit(X, y, sample_weight=weights)
    lens = fl.Lens(model, train=fl.Data(X, y, weights))
    scored = model.oob_decision_function_.any(axis=1)
    if not scored[y == 1].mean() > 0.98:  # From scikit-learn 1.9, class weights steer the draw.
        with pytest.raises(fl.NotApplicableError, match="do not stand for the data"):
            lens.error_curve(loss="brier")
        return
    errors = (model.oob_decision_function_[scored, 1] - y[scored]) ** 2
    expected = np.average(errors, weights=None if weights is None else weights[scored])
    assert lens.error_curve(loss="brier").table["loss"].iloc[-1] == pytest.approx(expected)


def test_a_pickled_lens_predicts_as_before():
    _, X, _, _, lens = case("missing")
    assert_allclose(pickle.loads(pickle.dumps(lens)).predict(X), lens.predict(X))
