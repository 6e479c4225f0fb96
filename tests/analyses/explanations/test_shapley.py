import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import forest_lens as fl
from tests import families, forests, games


def assert_close(ours, theirs, precision=1e-11):
    atol = precision * max(np.abs(theirs).max(), 1.0)
    assert_allclose(np.reshape(ours, np.shape(theirs)), theirs, rtol=0, atol=atol)


def lens_and_rows(name):
    if name in forests.NAMES:
        return forests.case(name).lens, forests.fresh_rows(name)[0]
    return families.family(name).lens, families.family(name).test.X[:40]


every_model = pytest.mark.parametrize("name", dict.fromkeys(forests.NAMES + families.NAMES))


@every_model
def test_values_and_interactions_equal_subset_enumeration(name):
    lens, X = lens_and_rows(name)
    game = games.cover_game(lens, X[:20])
    for count in (1, 20):
        result, pairs = lens.shap_values(X[:count]), lens.shap_interactions(X[:count])
        assert_close(result.values, games.shapley_values(game)[:count])
        assert_close(pairs.values, games.shapley_interactions(game)[:count])
        for found in (result, pairs):
            assert_close(found.baseline, game[frozenset()][0])
            assert_close(found.prediction, lens.predict(X[:count], scale="link"))


@every_model
def test_interventional_values_equal_subset_enumeration(name):
    lens, X = lens_and_rows(name)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    for rows, others in (
        (slice(0, 3), slice(1, 30)),
        (slice(0, 40), slice(1, 2)),
        (slice(40),) * 2,
    ):
        game = games.background_game(lens, X[rows], X[others], weights[others])
        result = lens.shap_values(X[rows], background=fl.Data(X[others], weights=weights[others]))
        assert_close(result.values, games.shapley_values(game))
        assert_close(result.baseline, game[frozenset()][0])


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 150), st.integers(1, 150))
def test_any_small_forest_and_number_of_rows_match_enumeration(seed, width, n_rows, n_others):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 6, (300, width)).astype(float)
    X[rng.random(X.shape) < 0.1 * (seed % 2)] = np.nan
    model = ExtraTreesRegressor(2, max_leaf_nodes=2 + seed % 40, random_state=seed)
    lens = fl.Lens(model.fit(X, rng.normal(size=300)))
    rows, others = X[:n_rows], X[-n_others:]
    game = games.cover_game(lens, rows)
    assert_close(lens.shap_values(rows).values, games.shapley_values(game))
    assert_close(lens.shap_interactions(rows).values, games.shapley_interactions(game))
    expected = games.shapley_values(games.background_game(lens, rows, others))
    assert_close(lens.shap_values(rows, others).values, expected)


def test_empty_leaves_and_subtrees_match_enumeration():
    lens = fl.Lens(forests.case("regression").model)
    trees, X = lens.forest.trees, forests.fresh_rows("regression")[0]
    cover = trees.cover * (np.random.default_rng(0).random(len(trees.cover)) < 0.6)
    lens.model = replace(lens.forest, trees=replace(trees, cover=cover))
    game = games.cover_game(lens, X)
    assert_close(lens.shap_values(X).values, games.shapley_values(game))
    assert_close(lens.shap_interactions(X).values, games.shapley_interactions(game))


@cache
def wide_forest():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(1500, 40)) * (rng.random((1500, 40)) < 0.2)
    model = RandomForestRegressor(4, max_features=5, max_depth=24, random_state=0)
    return model.fit(X, X[:, :25].sum(axis=1) + 3 * X[:, 0] * X[:, 1]), X.astype(np.float32)


def test_a_forest_with_long_paths_agrees_with_shap():
    shap = pytest.importorskip("shap")
    model, X = wide_forest()
    lens, explainer = fl.Lens(model), shap.TreeExplainer(model)
    assert_close(lens.shap_values(X[:70]).values, explainer.shap_values(X[:70]), 1e-9)
    assert_close(
        lens.shap_interactions(X[:3]).values, explainer.shap_interaction_values(X[:3]), 1e-9
    )
    theirs = shap.TreeExplainer(model, X[-100:]).shap_values(X[:70], check_additivity=False)
    assert_close(lens.shap_values(X[:70], X[-100:]).values, theirs, 1e-6)


@pytest.mark.parametrize("target", ["number", "two classes", "three classes"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_values_are_each_boosters_own_contributions(library, target):
    module = pytest.importorskip(library)
    X, y = forests.table(300, missing=True)
    y = y if target == "number" else pd.qcut(y, 2 if target == "two classes" else 3, labels=False)
    kind = "Regressor" if target == "number" else "Classifier"
    if library == "xgboost":
        model = getattr(module, f"XGB{kind}")(n_estimators=15, n_jobs=1).fit(X, y)
        theirs = model.get_booster().predict(module.DMatrix(X), pred_contribs=True)
    elif library == "lightgbm":
        model = getattr(module, f"LGBM{kind}")(n_estimators=15, n_jobs=1, verbose=-1).fit(X, y)
        theirs = model.predict(X, pred_contrib=True)
    else:
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        model = getattr(module, f"CatBoost{kind}")(iterations=15, **quiet).fit(X, y)
        theirs = model.get_feature_importance(module.Pool(X), type="ShapValues")
    theirs = np.reshape(theirs, (len(X), -1, 5)).transpose(0, 2, 1)
    result = fl.Lens(model).shap_values(X)
    assert_close(result.values, theirs[:, :4], 1e-5)
    assert_close(result.baseline, theirs[0, 4], 1e-5)


@cache
def chain(depth):
    """A tree that peels off one row at each split, on a new feature each time."""
    X = np.vstack([np.eye(depth), np.zeros((depth, depth))])
    y = np.r_[np.linspace(1, 2, depth), np.zeros(depth)]
    model = DecisionTreeRegressor(random_state=0).fit(X, y)
    assert model.get_depth() == depth
    crowded = np.random.default_rng(0).random((6, depth)) < np.linspace(0.01, 1, 6)[:, None]
    return model, np.vstack([X[:: depth // 10], crowded])


@pytest.mark.parametrize("depth", [60, 200])
def test_values_add_up_on_a_chain(depth):
    model, X = chain(depth)
    lens = fl.Lens(model)
    against = lens.shap_values(X, background=X[::-1][:20])
    assert_close(lens.shap_values(X[-8:], X[::-1][:20]).values, against.values[-8:], 1e-13)
    for result in (lens.shap_values(X), against):
        assert_close(result.baseline + result.values.sum(axis=1), model.predict(X), 1e-12)
    assert_close(lens.shap_values(X[-1:]).values, lens.shap_values(X).values[-1:], 1e-13)


def test_a_chain_of_200_shares_one_leaf_as_the_closed_form_says():
    model, _ = chain(200)
    # Between a row of zeros and a row of ones, the leaf at depth k needs the k features above it
    # from the first, and its own from the second.
    tree, expected = model.tree_, np.zeros(200)
    splits = np.flatnonzero(tree.children_left >= 0)
    for depth, node in enumerate(splits):
        value = tree.value[tree.children_right[node], 0, 0]
        expected[tree.feature[splits[:depth]]] += value / max(depth, 1) / (depth + 1)
        expected[tree.feature[node]] -= value / (depth + 1)
    result = fl.Lens(model).shap_values(np.zeros((1, 200)), background=np.ones((1, 200)))
    assert_close(result.values, expected, 1e-13)


def test_fewer_points_than_are_exact_lose_nothing_on_a_chain_of_200(monkeypatch):
    model, X = chain(200)
    lens = fl.Lens(model)
    values, pairs = lens.shap_values(X).values, lens.shap_interactions(X[-4:]).values
    monkeypatch.setattr(
        "forest_lens.analyses.explanations.quadrature._points_needed", lambda d: d // 2 + 1
    )
    assert_close(values, lens.shap_values(X).values, 1e-12)
    assert_close(pairs, lens.shap_interactions(X[-4:]).values, 1e-12)


def test_a_missing_value_gets_the_credit_of_the_side_it_was_sent_to():
    X = np.array([[1], [np.nan], [100]])
    result = fl.Lens(DecisionTreeClassifier().fit(X, [1, 0, 0])).shap_values(X)
    assert_close(result.values[:, 0, 1], np.array([2, -1, -1]) / 3)


def test_trees_of_one_leaf_give_only_a_baseline():
    X = np.array([[0.0, 5], [1, 5]])
    for y in ([0, 1], [1, 1]):
        model = RandomForestClassifier(10, random_state=0).fit(X, y)
        lens = fl.Lens(model)
        for result in (lens.shap_values(X), lens.shap_values(X, X), lens.shap_interactions(X)):
            assert_close(result.prediction, model.predict_proba(X))
            assert not result.values[:, 1].any()


def test_an_offset_goes_to_each_rows_baseline():
    lens, X = lens_and_rows("regression")
    offset = np.linspace(-1, 1, len(X))
    rows = fl.Data(X, offset=offset)
    for explain in (lens.shap_values, lens.shap_interactions, lambda x: lens.shap_values(x, rows)):
        shifted, plain = explain(rows), explain(X)
        assert_array_equal(shifted.values, plain.values)
        assert_close(shifted.baseline, plain.baseline + offset)
        assert_close(shifted.prediction, lens.predict(X) + offset)


def test_no_result_depends_on_the_threads_or_on_the_other_rows():
    model, X = wide_forest()
    many = np.tile(X, (7, 1))
    one, two = fl.Lens(model, n_jobs=1), fl.Lens(model, n_jobs=2)
    for background in (None, X[:30]):
        values = one.shap_values(many, background).values
        assert_array_equal(values, two.shap_values(many, background).values)
        assert_close(values[-5:], one.shap_values(X[-5:], background).values)
    assert_array_equal(one.shap_interactions(X[:200]).values, two.shap_interactions(X[:200]).values)


def test_the_table_and_the_summary_name_each_cell():
    lens, X = lens_and_rows("multiclass")
    result = pickle.loads(pickle.dumps(lens.shap_interactions(X)))
    cells = result.table.set_index(["row", "feature_a", "feature_b", "output"])["contribution"]
    assert cells[X.index[3], "c", "a", 2] == result.values[3, 2, 0, 2] != 0
    sizes = result.summary().set_index(["feature_a", "feature_b", "output"]).iloc[:, 0]
    assert sizes["a", "c", 1] == pytest.approx(2 * abs(result.values[:, 0, 2, 1]).mean())
    assert sizes.is_monotonic_decreasing


def test_the_heat_map_draws_whole_interactions():
    lens, X = lens_and_rows("regression")
    result = lens.shap_interactions(X)
    whole = 2 * result.values
    for row, expected in ((None, abs(whole).mean(axis=0)), (X.index[3], whole[3])):
        ax = result.plot(row=row)
        order = [X.columns.get_loc(label.get_text()) for label in ax.get_yticklabels()]
        drawn = ax.collections[0].get_array().compressed()
        assert_close(drawn, expected[np.ix_(order, order)][np.tril_indices(4, -1)])
    with pytest.raises(ValueError, match="row"):
        result.plot(row=3)


def test_results_too_large_for_memory_are_refused_with_their_size(monkeypatch):
    model, X = chain(200)
    with pytest.raises(ValueError, match=r"20,000 rows would take 6\.4 GB"):
        fl.Lens(model).shap_interactions(np.zeros((20_000, 200)))
    monkeypatch.setenv("FOREST_LENS_MAX_GB", "0.001")
    with pytest.raises(ValueError, match="Explain fewer rows"):
        fl.Lens(model).shap_values(np.zeros((1000, 200)))
    with pytest.raises(ValueError, match="fewer rows as `background`"):
        fl.Lens(model).shap_values(X[:1], np.zeros((1000, 200)))
