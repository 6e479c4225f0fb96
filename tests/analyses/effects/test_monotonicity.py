import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import forest_lens as fl


def rows(n_rows=400, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(2), columns=list("abc"))
    y = X["a"] - X["b"] + X["a"].clip(0) * (X["c"] > 0) + rng.normal(size=n_rows)
    return X.mask(rng.random(X.shape) < missing), y


def brute_force(predict, X, name, values, sign):
    """(rows) the largest reversal, and (values - 1, rows) each wrong-way step."""
    copies = pd.concat([X] * len(values)).assign(**{name: np.repeat(values, len(X))})
    curves = sign * predict(copies).reshape(len(values), -1)
    return (np.maximum.accumulate(curves) - curves).max(axis=0), -np.diff(curves, axis=0)


def around_thresholds(model, column):
    trees = [each.tree_ for each in np.ravel(model.estimators_)]
    cuts = np.unique(np.concatenate([t.threshold[t.feature == column] for t in trees]))
    cuts = cuts[np.isfinite(cuts)].astype(np.float32)
    return np.unique(np.r_[np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)])


@pytest.mark.parametrize("kind", ["forest", "missing", "votes", "log odds", "softmax"])
def test_reversals_are_those_of_brute_force_over_all_thresholds(kind):
    X, y = rows(missing=0.1 * (kind == "missing"))
    if kind in ("forest", "missing"):
        model = RandomForestRegressor(4, max_depth=4, random_state=0).fit(X, y)
        predict, output = model.predict, None
    else:
        make = RandomForestClassifier if kind == "votes" else GradientBoostingClassifier
        classes = np.digitize(y, [0] if kind == "log odds" else [-1, 1])
        model = make(n_estimators=8, max_depth=4, random_state=0).fit(X, classes)
        predict, output = lambda X: model.predict_proba(X)[:, 1], 1
    few, weights = X[100:160], np.arange(1.0, 61)
    result = fl.Lens(model).monotonicity(
        {"a": 1, "b": -1}, fl.Data(few, weights=weights), output=output
    )
    for column, (name, sign) in enumerate([("a", 1), ("b", -1)]):
        reversal, steps = brute_force(predict, few, name, around_thresholds(model, column), sign)
        found = result.table.iloc[column]
        assert found["share"] == pytest.approx(np.average(reversal > 1e-12, weights=weights))
        assert [found["worst"], found["worst_step"]] == pytest.approx([reversal.max(), steps.max()])
        places = result.places[result.places["feature"] == name]
        mean = np.average(steps.clip(0), axis=1, weights=weights)
        np.testing.assert_allclose(places["mean_step"], mean[mean > 1e-12])
        listed = result.rows[result.rows["feature"] == name]
        own = few.loc[listed["row"]]
        start, end = (predict(own.assign(**{name: listed[k].to_numpy()})) for k in ("start", "end"))
        np.testing.assert_allclose(sign * (start - end), listed["reversal"])
        np.testing.assert_allclose(listed["reversal"], reversal[listed["row"] - 100])
    assert result.table["share"].any()


def _constrained(name):
    signs = [1, -1, 0]
    library, _, method = name.partition(" ")
    if library == "forest":
        return RandomForestRegressor(10, monotonic_cst=signs, random_state=0)
    if library == "histogram":
        return HistGradientBoostingRegressor(max_iter=30, monotonic_cst=signs)
    module = pytest.importorskip(library)
    if library == "xgboost":
        return module.XGBClassifier(n_estimators=30, monotone_constraints=tuple(signs), n_jobs=1)
    if library == "lightgbm":
        settings = {"monotone_constraints_method": method, "verbose": -1, "n_jobs": 1}
        return module.LGBMRegressor(n_estimators=30, monotone_constraints=signs, **settings)
    settings = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return module.CatBoostRegressor(30, monotone_constraints=signs, **settings)


@pytest.mark.parametrize(
    "name",
    ["forest", "histogram", "xgboost", "catboost"]
    + [f"lightgbm {method}" for method in ("basic", "intermediate", "advanced")],
)
def test_a_monotone_constraint_is_proved_and_nothing_else_is(name):
    X, y = rows(
        1000, missing=0.1 * (name in ("histogram", "xgboost", "catboost", "lightgbm basic"))
    )
    lens = fl.Lens(_constrained(name).fit(X, y > 0 if name == "xgboost" else y), train=X)
    table = lens.monotonicity({"a": 1, "b": -1, "c": 1}).table
    assert table["proved"].tolist() == [True, True, False]
    assert table["worst"][:2].tolist() == table["share"][:2].tolist() == [0, 0]
    assert lens.monotonicity({"a": -1}).table["share"].item() == 1
    if name == "xgboost":
        assert lens.monotonicity({"a": -1}, output=0).table["proved"].item()


@given(st.integers(0, 10_000), st.integers(1, 3))
def test_a_proof_holds_for_every_possible_row_and_one_tree_misses_none(seed, n_trees):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 4, (40, 3)), columns=list("abc"), dtype=float)
    y = X["a"] + X["b"] * X["c"] / 2 + rng.normal(0, 0.5, 40)
    X["b"] = X["b"].mask(rng.random(40) < 0.2)
    model = RandomForestRegressor(n_trees, max_depth=3, random_state=0).fit(X, y)
    every = pd.DataFrame(product([0.0], *[[*np.arange(0, 4, 0.25), np.nan]] * 2), columns=X.columns)
    holds = brute_force(model.predict, every, "a", np.arange(0, 4, 0.25), 1)[0].max() < 1e-12
    proved = fl.Lens(model).monotonicity({"a": 1}, X[:1]).table["proved"].item()
    assert proved == holds if n_trees == 1 else proved <= holds


def test_a_reversal_that_no_given_row_meets_is_not_proved_away():
    X = pd.DataFrame(product([0.0, 1.0], [0.0, 1.0]), columns=["a", "b"])
    lens = fl.Lens(DecisionTreeRegressor().fit(X, [0, 10, 1, 9]))
    found = lens.monotonicity({"a": 1}, X[X["b"] == 0]).table.iloc[0]
    assert (found["share"], found["proved"]) == (0, False)
    found = lens.monotonicity({"a": 1}, X).table.iloc[0]
    assert (found["share"], found["worst"]) == (0.5, 1)
    assert lens.monotonicity({"a": 1}, X, tolerance=1).table["share"].item() == 0


def test_stumps_that_overshoot_and_come_back_are_proved_by_their_sum():
    X = pd.DataFrame({"a": np.arange(4.0)})
    model = GradientBoostingRegressor(max_depth=1, learning_rate=1.5).fit(X, [0, 1, 3, 7])
    assert any(np.diff(tree.tree_.value.ravel()[1:]) < 0 for tree in model.estimators_.ravel())
    assert fl.Lens(model, train=X).monotonicity({"a": 1}).table["proved"].item()


def test_a_falling_target_transform_turns_the_direction():
    X, y = rows()
    inner = HistGradientBoostingRegressor(max_iter=10, monotonic_cst=[-1, 0, 0])
    model = TransformedTargetRegressor(inner, func=np.negative, inverse_func=np.negative).fit(X, y)
    lens = fl.Lens(model, train=X)
    assert [lens.monotonicity({"a": s}).table["proved"].item() for s in (1, -1)] == [True, False]


def test_levels_are_followed_in_the_order_given():
    X, y = rows()
    X["grade"] = np.array(["low", "mid", "top"])[np.digitize(X.pop("a"), [-0.5, 0.5])]
    y = X["grade"].map({"low": 0, "mid": 10, "top": 20})
    steps = ColumnTransformer([("grade", OneHotEncoder(), ["grade"])], remainder="passthrough")
    lens = fl.Lens(
        make_pipeline(steps, RandomForestRegressor(5, random_state=0)).fit(X, y), train=X
    )
    assert lens.monotonicity({"grade": ["low", "mid", "top"]}).table["proved"].item()
    result = lens.monotonicity({"grade": ["low", "top", "mid"]})
    assert result.rows.iloc[0].tolist()[2:] == [pytest.approx(10), "top", "mid"]
    assert result.plot(kind="worst").get_xticklabels()[1].get_text() == "top"
    with pytest.raises(fl.NotApplicableError, match="have no order"):
        lens.monotonicity({"grade": 1})
    with pytest.raises(ValueError, match="two or more of its levels"):
        lens.monotonicity({"grade": ["low", "low"]})


def test_a_column_behind_a_step_is_tried_on_a_grid_and_never_proved():
    X, y = rows()
    steps = ColumnTransformer([("mixed", PCA(2), ["b", "c"])], remainder="passthrough")
    booster = HistGradientBoostingRegressor(max_iter=10, monotonic_cst=[0, 0, 1])
    model = make_pipeline(steps, booster).fit(X, y)
    grid = np.linspace(-2, 2, 9)
    table = fl.Lens(model, train=X).monotonicity({"b": -1, "a": 1}, grid=grid).table
    assert table.loc[0, ["method", "proved"]].tolist() == ["grid", False]
    reversal = brute_force(model.predict, X, "b", grid, -1)[0]
    assert table["worst"].tolist() == pytest.approx([reversal.max(), 0])


def test_a_model_without_trees_is_tried_on_a_grid_and_never_proved():
    X, y = rows()
    table = (
        fl.Lens(LogisticRegression().fit(X, y > 0), train=X).monotonicity({"a": 1, "b": 1}).table
    )
    assert table[["share", "proved", "method"]].values.tolist() == [
        [0, False, "grid"],
        [1, False, "grid"],
    ]


def test_the_result_follows_no_thread_count_and_pickles_and_draws():
    X, y = rows(3000)
    model = RandomForestRegressor(10, min_samples_leaf=5, random_state=0).fit(X.assign(d=0), y)
    one, two = (
        fl.Lens(model, train=X.assign(d=0), n_jobs=n).monotonicity({"a": 1, "d": 1}) for n in (1, 2)
    )
    pd.testing.assert_frame_equal(
        one.places, pickle.loads(pickle.dumps(two)).places, rtol=0, atol=0
    )
    assert one.table["proved"].tolist() == [False, True]
    assert len(one.plot()) == len(one.plot(kind="worst")) == 2


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        (["a"], "in a dictionary"),
        ({"a": 2}, "must be 1, -1, 0"),
        ({"a": 0}, "No feature has a direction"),
        ({"z": 1}, "no feature 'z'"),
        ({"a": [1, 2]}, "is numeric"),
        ({"a": 1, 0: -1}, "by name and by position"),
    ],
)
def test_bad_directions_are_explained(directions, message):
    X, y = rows(50)
    with pytest.raises(ValueError, match=message):
        fl.Lens(DecisionTreeRegressor().fit(X, y), train=X).monotonicity(directions)
