from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingRegressor

import forest_lens as fl
from forest_lens.analyses.common import depth_first
from forest_lens.analyses.explanations import oblivious, response_scale
from tests import forests, games
from tests.analyses.explanations.test_shapley import assert_close, lens_and_rows


def of_groups(game, groups):
    return {
        known: game[frozenset(j for player in known for j in groups[player])]
        for known in games.subsets(range(len(groups)))
    }


@pytest.mark.parametrize("name", ["regression", "missing", "multiclass", "categories"])
def test_grouped_values_equal_enumeration_over_the_groups(name):
    lens, X = lens_and_rows(name)
    X, groups = X[:30], [[2, 0], *([j] for j in range(X.shape[1]) if j not in (0, 2))]
    for background, game in (
        (None, games.cover_game(lens, X)),
        (X[5:], games.background_game(lens, X, X[5:])),
    ):
        expected = games.shapley_values(of_groups(game, groups))
        for count in (1, 30):
            result = lens.shap_values(X[:count], background, groups={"both": [2, 0]})
            assert_close(result.values, expected[:count])
        assert result.features[0] == "both"
        apart = lens.shap_values(X, background).values
        assert not np.allclose(result.values[:, 0], apart[:, 0] + apart[:, 2])


@cache
def booster(kind, width=5):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, width))).add_prefix("x")
    score = X.sum(axis=1) / 2 + X["x0"] * X["x1"]
    if kind == "rate":
        X = X.assign(x2=X["x2"].mask(X["x2"] > 1), x3=pd.cut(X["x3"], 4, labels=list("cadb")))
        model = HistGradientBoostingRegressor(
            loss="poisson", max_iter=20, categorical_features="from_dtype"
        )
        return model.fit(X, np.exp(score / 2)), X
    model = GradientBoostingClassifier(n_estimators=30, max_features=3, random_state=0)
    return model.fit(X, pd.qcut(score, kind, labels=False)), X


def response_game(model, X, background, weights):
    """By the model's own predictions."""
    own, others = (
        X.iloc[np.repeat(range(len(X)), len(background))],
        pd.concat([background] * len(X)),
    )
    game = {}
    for known in games.subsets(range(X.shape[1])):
        mixed = others.assign(**{X.columns[j]: own.iloc[:, j].array for j in known})
        response = forests.response(model, mixed).reshape(len(X), len(background), -1)
        game[known] = np.average(response, axis=1, weights=weights)
    return game


@pytest.mark.parametrize("kind", [2, 3, "rate"])
def test_response_values_equal_enumeration_of_the_models_own_predictions(kind):
    model, X = booster(kind)
    lens, weights = fl.Lens(model), np.arange(9.0)
    game = response_game(model, X[:4], X[-9:], weights)
    shown = slice(1, 2) if kind == 2 else slice(None)
    for groups in ([[j] for j in range(5)], [[3, 0], [1, 2], [4]]):
        result = lens.shap_values(X[:4], fl.Data(X[-9:], weights=weights), "response", groups)
        assert_close(result.values, games.shapley_values(of_groups(game, groups))[..., shown])
        assert_close(result.prediction, forests.response(model, X[:4]).reshape(4, -1)[:, shown])
        assert result.std_error is None
        assert result.about["scale"].is_response


@pytest.mark.parametrize(("kind", "n_others"), [(2, 1), (2, 30), (3, 10)])
def test_estimates_add_up_and_fall_within_their_errors(kind, n_others, monkeypatch):
    model, X = booster(kind, 13)
    lens, background = fl.Lens(model), X[-n_others:]
    found = [lens.shap_values(X[:3], background, "response", random_state=s) for s in range(20)]
    monkeypatch.setattr(response_scale, "MAX_ENUMERATED", 13)
    exact = lens.shap_values(X[:3], background, "response")
    assert_close(found[0].prediction, exact.prediction)
    misses = np.array([(each.values - exact.values) for each in found])
    errors = np.array([each.std_error for each in found])
    scores = misses[errors > 1e-12] / errors[errors > 1e-12]
    assert 0.85 < scores.std() < 1.15
    assert (abs(misses.mean(axis=0)) <= 4.5 * errors.mean(axis=0) / 20**0.5 + 1e-12).all()
    assert "std_error" in found[0].table


def test_estimates_follow_levels_and_missing_values(monkeypatch):
    model, X = booster("rate")
    asked = (X[X["x2"].isna()][:3], X[:20], "response")
    exact = fl.Lens(model).shap_values(*asked)
    monkeypatch.setattr(response_scale, "MAX_ENUMERATED", 1)
    found = fl.Lens(model).shap_values(*asked)
    assert (abs(found.values - exact.values) <= 4 * found.std_error + 1e-12).all()


def test_an_offset_stays_with_its_row_on_the_response_scale():
    model, X = booster("rate")
    lens, offset = fl.Lens(model, train=X), np.array([-1.0, 0.5, 2.0])
    plain = lens.shap_values(X[:3], scale="response")
    shifted = lens.shap_values(fl.Data(X[:3], offset=offset), scale="response")
    assert_close(shifted.values, plain.values * np.exp(offset)[:, None])
    assert_close(shifted[1:].baseline, plain.baseline * np.exp(offset[1:]))
    with pytest.raises(fl.NotApplicableError, match="background"):
        fl.Lens(model).shap_values(X, scale="response")


def test_a_forest_needs_no_background_for_its_response():
    lens, X = lens_and_rows("multiclass")
    assert_array_equal(lens.shap_values(X, scale="response").values, lens.shap_values(X).values)


def test_a_binary_booster_is_explained_for_either_class():
    model, X = booster(2)
    lens = fl.Lens(model, train=X)
    for explain in (lens.shap_values, lens.contributions, lens.shap_interactions):
        other = explain(X[:3], output=0)
        assert_close(other.values, -explain(X[:3]).values)
        assert_close(other.prediction, -model.decision_function(X[:3]))
    assert lens.explain(0, output=0).prediction == pytest.approx(-lens.explain(0).prediction)
    other = lens.shap_values(X[:3], scale="response", output=0)
    assert_allclose(other.prediction, model.predict_proba(X[:3])[:, 0])


def test_large_trees_cut_the_rows_and_the_background_into_blocks(monkeypatch):
    model, X = booster(2)
    whole = fl.Lens(model).shap_values(X, X[:150])
    monkeypatch.setattr(depth_first, "_MAX_VISITS", 1)
    assert_close(fl.Lens(model).shap_values(X, X[:150]).values, whole.values)


@pytest.mark.parametrize("name", ["number", "three classes", "stumps of levels"])
def test_oblivious_trees_tables_equal_enumeration(name):
    X, y = forests.table(300, missing=True, categories=name == "stumps of levels")
    if name == "stumps of levels":
        X = X.astype({"d": "category"})
        model = HistGradientBoostingRegressor(max_depth=1, categorical_features="from_dtype")
    else:
        catboost = pytest.importorskip("catboost")
        kind = catboost.CatBoostRegressor if name == "number" else catboost.CatBoostClassifier
        model = kind(8, depth=5, verbose=0, allow_writing_files=False, thread_count=1)
        y = y if name == "number" else pd.qcut(y, 3, labels=False)
    lens = fl.Lens(model.fit(X, y))
    assert oblivious.repays_tables(lens, depth_first.depth_first_order(lens), len(X))
    game, groups = games.cover_game(lens, X), [[3, 0], [1], [2]]
    assert_close(lens.shap_values(X).values, games.shapley_values(game))
    grouped = lens.shap_values(X, groups=groups).values
    assert_close(grouped, games.shapley_values(of_groups(game, groups)))
