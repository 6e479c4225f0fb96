import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import partial_dependence

import forest_lens as fl
from tests import real_data
from tests.forests import NAMES, case, fresh_rows, response


def settings(table, suffix=""):
    """The value that each row of a result's table gives its feature."""
    pairs = zip(table[f"value{suffix}"], table[f"level{suffix}"], strict=True)
    return [np.nan if level == "(missing)" else value if level is None else level
            for value, level in pairs]  # fmt: skip


def brute(model, X, **columns):
    """(points, rows, outputs) predictions with the columns set to each point in turn."""
    n_points = len(next(iter(columns.values())))
    repeated = pd.concat([X] * n_points)
    for name, points in columns.items():
        repeated[name] = pd.Series(points).repeat(len(X)).to_numpy()
    return response(model, repeated).reshape(n_points, len(X), -1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ice", [False, True])
def test_dependence_is_the_weighted_mean_of_the_models_own_predictions(name, ice):
    model, _, _, _, lens = case(name)
    X, _ = fresh_rows(name, 70)
    weights = np.linspace(0.1, 2, len(X))
    result = lens.partial_dependence(X=fl.Data(X, weights=weights), grid=66, ice=ice)
    for feature, table in result.table.groupby("feature"):
        width = table["output"].nunique()
        expected = brute(model, X, **{feature: settings(table.iloc[::width])})
        mean = np.average(expected, axis=1, weights=weights)
        assert_allclose(table["prediction"], mean.ravel(), atol=1e-9, rtol=0)
        if ice:
            assert_allclose(result.curves[feature], expected.swapaxes(0, 1), atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_pair_dependence_is_the_weighted_mean_of_the_models_own_predictions(name):
    model, _, _, _, lens = case(name)
    X, _ = fresh_rows(name, 20)
    weights = np.linspace(0.1, 2, len(X))
    grid = {"a": [*np.linspace(2, -2, 65)], "d": 4}
    table = lens.pair_dependence("a", "d", X=fl.Data(X, weights=weights), grid=grid).table
    points = table.iloc[:: table["output"].nunique()]
    expected = brute(model, X, a=settings(points, "_a"), d=settings(points, "_b"))
    mean = np.average(expected, axis=1, weights=weights)
    assert_allclose(table["prediction"], mean.ravel(), atol=1e-9, rtol=0)


def test_dependence_equals_scikit_learns_brute_method():
    model, X, _, _, lens = case("regression")
    theirs = partial_dependence(model, X.astype(float), ["a"], method="brute", grid_resolution=9)
    ours = lens.partial_dependence(0, grid=theirs["grid_values"][0]).table
    assert_allclose(ours["prediction"], theirs["average"][0], atol=1e-9, rtol=0)


def test_one_weighted_row_has_its_own_curve_as_the_mean():
    model, X, _, _, lens = case("regression")
    row = fl.Data(X[:1], weights=[3.0])
    curve = lens.partial_dependence("a", X=row, grid=[0.5]).table["prediction"]
    cell = lens.pair_dependence("a", "b", X=row, grid=[0.5]).table["prediction"]
    assert_allclose(curve, model.predict(X[:1].assign(a=0.5)))
    assert_allclose(cell, model.predict(X[:1].assign(a=0.5, b=0.5)))


def test_correlated_features_get_the_average_over_rows_and_not_over_covers():
    X = pd.DataFrame([(0, 0)] * 45 + [(1, 1)] * 45 + [(0, 1), (1, 0)] * 5, columns=["a", "b"])
    model = RandomForestRegressor(5, bootstrap=False).fit(X, 10 * X["a"] + 4 * X["a"] * X["b"])
    table = fl.Lens(model, train=X).partial_dependence("a").table
    assert_allclose(table[["value", "prediction"]], [[0, 0], [1, 12]], atol=1e-12)


def test_missing_values_do_not_spoil_the_grid_and_are_shown_apart():
    _, X, _, _, lens = case("missing")
    table = lens.partial_dependence("a").table
    assert table["level"].tolist() == [None] * 50 + ["(missing)"]
    assert (table["value"].min(), table["value"].max()) == (X["a"].min(), X["a"].max())
    assert table["value"].nunique() == 50


def test_individual_curves_keep_index_labels_and_are_centred_on_their_first_point():
    model, X, _, _, lens = case("regression")
    ice = lens.partial_dependence("a", X=X[:3], grid=[-1, 1], ice=True).ice
    assert ice["row"].tolist() == X.index[:3].repeat(2).tolist()
    rise = model.predict(X[:3].assign(a=1)) - model.predict(X[:3].assign(a=-1))
    assert_allclose(ice["centred"].to_numpy().reshape(3, 2), np.c_[np.zeros(3), rise], atol=1e-9)


@pytest.mark.parametrize(
    ("load", "feature"), [(real_data.spam, "charDollar"), (real_data.motor_claims, "ageph")]
)
def test_mostly_zero_and_integer_columns_get_a_grid_that_reaches_the_tails(load, feature):
    X = load()[0][[feature]]
    model = RandomForestRegressor(2, max_depth=3).fit(X, X[feature])
    grid = fl.Lens(model, train=X).partial_dependence(feature).table["value"]
    assert (grid.min(), grid.max(), grid.nunique()) == (X[feature].min(), X[feature].max(), 50)
    assert grid.isin(X[feature]).all()


@pytest.mark.parametrize("grid", [0, 1, 2.5, 10**9, [], "fine", {"b": 5}])
def test_absurd_grids_are_refused(grid):
    with pytest.raises(ValueError, match="grid"):
        case("regression").lens.partial_dependence("a", grid=grid)
