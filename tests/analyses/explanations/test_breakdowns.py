import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import forest_lens as fl
from tests import reference
from tests.forests import NAMES, case, fresh_rows, response


@pytest.mark.parametrize("name", NAMES)
def test_contributions_match_a_slow_walk_and_add_up_to_the_models_prediction(name):
    model, _, _, _, lens = case(name)
    X, _ = fresh_rows(name)
    baseline, expected = reference.path_contributions(model, X)
    result = lens.contributions(X)
    assert result.values.ndim == (2 if expected.shape[2] == 1 else 3)
    assert_allclose(np.atleast_3d(result.values), expected, atol=1e-9, rtol=0)
    assert_allclose(result.baseline, baseline.squeeze(), atol=1e-9, rtol=0)
    assert_allclose(result.prediction, response(model, X).squeeze(), atol=1e-9, rtol=0)
    assert_allclose(result.table["contribution"], expected.ravel(), atol=1e-9, rtol=0)
    assert result.table["row"].unique().tolist() == X.index.tolist()


def test_missing_values_follow_the_learned_side_and_not_always_the_left():
    X = np.array([[1.0], [np.nan], [100.0]])
    result = fl.Lens(DecisionTreeClassifier().fit(X, [1, 0, 0])).contributions(X)
    assert_allclose(result.values[:, 0, 1], [2 / 3, -1 / 3, -1 / 3])


def test_single_leaf_trees_give_only_a_baseline():
    X, y = [[0.0], [1.0]], [0, 1]
    model = RandomForestClassifier(10, random_state=0).fit(X, y)
    assert min(tree.tree_.node_count for tree in model.estimators_) == 1
    result = fl.Lens(model, train=(X, y)).contributions(X)
    assert_allclose(result.baseline + result.values.sum(axis=1), model.predict_proba(X))


def test_contributions_add_up_on_a_very_deep_tree():
    X, y = np.r_[np.eye(60), np.zeros((60, 60))], np.r_[np.linspace(1, 2, 60), np.zeros(60)]
    result = fl.Lens(DecisionTreeRegressor().fit(X, y)).contributions(X)
    assert_allclose(result.baseline + result.values.sum(axis=1), y, atol=1e-12)


@pytest.mark.parametrize("name", ["regression", "missing", "multiclass", "categories"])
def test_an_explanation_lists_the_nodes_that_the_model_passes(name):
    model, X, _, _, lens = case(name)
    row = X[X["a"].isna()][:1] if X["a"].isna().any() else X[:1]
    why, answer = lens.explain(row), response(model, row)[0]
    paths = [next(member.paths()) for member in reference.members(model, row)]
    assert why.nodes["node"].tolist() == [node for path in paths for node in path]
    assert why.prediction == pytest.approx(answer.max())
    summed = why.nodes.groupby("feature")["contribution"].sum()
    assert_allclose(summed, why.table.set_index("feature")["contribution"][summed.index])
    assert why.table["contribution"].abs().is_monotonic_decreasing


def test_every_rule_is_true_of_its_row_even_on_a_threshold():
    X, y = load_iris(return_X_y=True)
    lens = fl.Lens(RandomForestClassifier(100, random_state=0).fit(X, y))
    for row in np.r_[X[::5], X[::15] + 0.05, X[::15] + 0.050001]:
        why, values = lens.explain(row), {f"x{j}": x for j, x in enumerate(row)}
        rules = {*why.table["rule"], *why.nodes["rule"]} - {"all rows"}
        assert all(eval(rule, values) for rule in rules)


def test_rules_of_a_small_tree_read_plainly():
    X = pd.DataFrame({"age": [10, 20, 30, 40, np.nan], "spare": 0.0})
    lens = fl.Lens(DecisionTreeRegressor().fit(X, [0, 5, 5, 7, 100]))
    assert lens.explain(X[1:2]).table["rule"].tolist() == ["15 < age <= 35", "spare is not used"]
    assert lens.explain(X[4:5]).table["rule"][0] == "age is missing"


def test_a_row_may_come_in_any_form():
    _, X, _, _, lens = case("regression")
    expected = lens.explain(X.iloc[[3]]).table
    for row in (X.iloc[3], X.iloc[3].to_dict(), X.iloc[3].to_numpy(), X.iloc[3, ::-1], X.index[3]):
        assert_frame_equal(lens.explain(row).table, expected)
    with pytest.raises(ValueError, match="one row, not 2"):
        lens.explain(X[:2])
    with pytest.raises(ValueError, match="index label -1"):
        lens.explain(-1)


@pytest.mark.parametrize("name", ["regression", "multiclass", "two targets", "tree"])
def test_spread_is_that_of_the_trees_own_predictions(name):
    model, _, _, _, lens = case(name)
    X, _ = fresh_rows(name)
    each = [m.values[m.tree.apply(m.matrix)].ravel() for m in reference.members(model, X)]
    expected = [np.mean(each, 0), np.std(each, 0), *np.quantile(each, [0.1, 0.9], axis=0)]
    table = lens.spread(X, level=0.8).table
    assert_allclose(table[["prediction", "std", "lower", "upper"]].T, expected, atol=1e-9)


def test_contributions_convert_to_a_shap_explanation():
    pytest.importorskip("shap")
    model, X, _, _, lens = case("multiclass")
    explanation = lens.contributions(X).to_shap()[:, :, 1]
    total = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(total, model.predict_proba(X)[:, 1], atol=1e-9)
    assert explanation.feature_names == X.columns.tolist()


def test_the_summary_of_one_row_keeps_its_signs_and_shows_the_second_of_two_classes():
    X, y = fl.datasets.additive()
    lens = fl.Lens(fl.ForestClassifier(10).fit(X, y > 0))
    parts = lens.contributions(X.loc[[y.idxmin()]])
    summary = parts.summary().set_index("feature")
    assert_allclose(summary["contribution"][X.columns], parts.values[0, :, 1])
    assert summary["contribution"].iloc[0] < 0
    assert summary["contribution"].abs().is_monotonic_decreasing


def test_a_waterfall_takes_and_shows_the_rows_label():
    _, X, _, _, lens = case("regression")
    label, parts = X.index[5], lens.contributions(X)
    ax = parts.plot("waterfall", row=label)
    assert ax.get_title() == lens.explain(label).plot().get_title() == f"Row {label}"
    assert ax.lines[0].get_xdata()[1] == pytest.approx(lens.explain(label).prediction)
    with pytest.raises(ValueError, match="index label"):
        parts.plot("waterfall", row=5)


@pytest.mark.parametrize("levels", [["low", "high", "none"], [3, 1, 2]])
def test_shap_draws_a_category_in_grey(levels):
    shap = pytest.importorskip("shap")
    X, y = fl.datasets.additive(60)
    X = X[["A"]].assign(kind=pd.Categorical(np.resize(levels, 60)))
    parts = fl.Lens(fl.ForestRegressor(5).fit(X, y)).shap_values(X).to_shap()
    dots = shap.plots.beeswarm(parts, show=False, color_bar=False).collections
    full = [own for own in dots if len(own.get_offsets()) == 60]
    assert sorted(own.get_array() is None for own in full) == [False, True]
