"""Rows count as evidence only if the model has not seen them and they stand for the data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import KNNImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import forest_lens as fl
from tests.one_cause import cases, numbers, score, top


def _forest(n_trees=40, **settings):
    return RandomForestRegressor(n_trees, **{"min_samples_leaf": 5, "random_state": 0} | settings)


def test_a_rare_class_is_scored_out_of_bag_unless_it_is_in_every_bag():
    X, y = cases(0)
    model = RandomForestClassifier(100, class_weight="balanced", min_samples_leaf=5, random_state=0)
    lens = fl.Lens(model.fit(X, y), train=(X, y))
    assert top(lens.impurity_importance()) == "cause"
    if np.isin(np.flatnonzero(y), model.estimators_samples_[0]).mean() < 0.9:  # An even draw.
        fresh, labels = cases(1, 20_000)
        auc = metrics.roc_auc_score(labels, model.predict_proba(fresh)[:, 1])
        assert score(lens, "auc", "oob") == pytest.approx(auc, abs=0.05)
        return
    for call in (lens.performance, lens.permutation_importance, lens.prediction_sets, lens.lift):
        with pytest.raises(fl.NotApplicableError, match="of class 1 is in every tree's bag"):
            call()
    assert "AUC" not in lens.report("findings").to_html()
    both = fl.Lens(model, train=(X, y), test=cases(1))
    assert set(both.performance().table["on"]) == {"test"}
    assert both.prediction_sets().about["calibrated_on"] == "3,000 test rows"


def test_skewed_weights_give_a_score_that_holds_on_new_rows_or_none():
    def simulate(seed, n_rows):
        X, y = numbers(seed, n_rows)
        heavy = X["noise"] > 2
        return X, y + 5 * heavy * X["other"] * X["more"], np.where(heavy, 30.0, 1.0)

    (X, y, weights), fresh = simulate(0, 3000), fl.Data(*simulate(1, 30_000))
    model = _forest().fit(X, y, sample_weight=weights)
    lens = fl.Lens(model, train=fl.Data(X, y, weights), test=fresh)
    scores = lens.performance().table.query("metric == 'rmse'").set_index("on")["value"]
    assert scores.get("oob", scores["test"]) == pytest.approx(scores["test"], rel=0.25)


@pytest.mark.parametrize("n_trees", [1, 3, 10])
def test_rows_that_few_trees_lose_by_chance_are_no_objection(n_trees):
    X, y = cases(0)
    model = RandomForestClassifier(n_trees, min_samples_leaf=20, random_state=0).fit(X, y)
    assert score(fl.Lens(model, train=(X, y)), "auc", "oob") > 0.7


class _Correlated(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.slopes_ = np.asarray(X).T @ (y - y.mean())
        return self

    def transform(self, X):
        return np.asarray(X) @ self.slopes_[:, None]


class _Doubled(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return 2 * np.asarray(X)


def _coin_flips(step):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 60)), rng.integers(2, size=100)
    model = make_pipeline(step, RandomForestClassifier(30, random_state=0)).fit(X, y)
    return fl.Lens(model, train=(X, y))


@pytest.mark.parametrize(
    "step",
    [
        SelectKBest(k=5),
        LinearDiscriminantAnalysis(),
        _Correlated(),
        make_union(PCA(2), make_pipeline(StandardScaler(), _Correlated())),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_has_seen_y_leaves_no_row_out_of_bag(step):
    lens = _coin_flips(step)
    for call in (lens.performance, lens.prediction_sets):
        with pytest.raises(fl.NotApplicableError, match="seen every training row's target"):
            call()


@pytest.mark.parametrize(
    "step",
    [
        VarianceThreshold(),
        PCA(5, svd_solver="full"),
        KNNImputer(),
        FunctionTransformer(np.abs),
        _Doubled(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_cannot_have_seen_y_keeps_the_out_of_bag_rows(step):
    assert score(_coin_flips(step), "accuracy", "oob") == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("encoder", ["TargetEncoder", "CatBoostEncoder", "LeaveOneOutEncoder"])
def test_another_librarys_target_encoder_is_scored_on_test_rows_alone(encoder):
    step = getattr(pytest.importorskip("category_encoders"), encoder)()
    (X, y), (fresh, labels) = (
        (X.assign(key=(np.arange(len(X)) % 300).astype(str)), y)
        for X, y in (numbers(0), numbers(1))
    )
    model = make_pipeline(step, _forest()).fit(X, y)
    lens = fl.Lens(model, train=(X, y), test=(fresh, labels))
    assert set(lens.performance().table["on"]) == {"test"}
    assert score(lens, "r2") == pytest.approx(model.score(fresh, labels))


def test_out_of_bag_gain_is_not_offered_for_a_single_threshold():
    X, _ = numbers(0, 300)
    y = np.random.default_rng(1).normal(size=300)
    maps = fl.Lens(_forest(min_samples_leaf=20).fit(X, y), train=(X, y)).split_map()
    assert "unseen_gain" not in maps.table
    assert "unseen_gain" in maps.totals


def test_a_wrong_target_is_caught_however_large_its_mean():
    X, y = numbers(0, 300)
    model = _forest(5).fit(X, y + 1e7)
    assert score(fl.Lens(model, train=(X, y + 1e7)), "r2", "oob") > 0.5
    with pytest.raises(ValueError, match="not what it was fitted to"):
        fl.Lens(model, train=(X, y[::-1] + 1e7)).performance()


def test_training_rows_among_the_test_rows_are_left_out():
    (X, y), (fresh, labels) = numbers(0), numbers(1)
    model = _forest(min_samples_leaf=1).fit(X, y)
    mixed = pd.concat([X[:400], fresh], ignore_index=True), np.r_[y[:400], labels]
    lens = fl.Lens(model, train=(X, y), test=mixed)
    assert score(lens, "r2") == pytest.approx(model.score(fresh, labels))
    checked = [lens.prediction_intervals(rows).coverage for rows in (mixed, (fresh, labels))]
    assert checked[0] == checked[1]
    with pytest.raises(fl.NotApplicableError, match="all training rows"):
        fl.Lens(model, train=(X, y), test=(X, y)).performance(on="test")
    with pytest.raises(ValueError, match="must be one of 'test'"):
        lens.audit(on="train")


@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(50, 400))
def test_new_rows_that_repeat_old_ones_by_chance_are_all_kept(seed, n_values, n_rows):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(n_values, size=(2, n_rows, 2)), rng.integers(2, size=(2, n_rows))
    lens = fl.Lens(_forest(2).fit(X[0], y[0]), train=(X[0], y[0]), test=(X[1], y[1]))
    assert lens.performance(on="test").about["n_rows"] == n_rows


def test_a_row_is_unseen_only_if_its_whole_cluster_is():
    (X, y), (fresh, labels), groups = numbers(0), numbers(1), np.arange(1000) // 10
    train = fl.Data(X, y, groups=groups)
    by_row = _forest().fit(X, y)
    for call in (fl.Lens.performance, lambda lens: lens.confidence_intervals(fresh)):
        with pytest.raises(fl.NotApplicableError, match="single rows"):
            call(fl.Lens(by_row, train=train))
    with pytest.raises(fl.NotApplicableError, match="Hold out whole groups"):
        fl.Lens(by_row, train=train, test=fl.Data(fresh, labels, groups=groups)).performance()
    held_out = fl.Lens(by_row, train=train, test=fl.Data(fresh, labels, groups=groups + 100))
    assert score(held_out, "r2") == pytest.approx(by_row.score(fresh, labels))


def test_a_grouped_forest_knows_its_clusters_without_being_told():
    (X, y), groups = numbers(0), np.arange(1000) // 10
    model = fl.ForestRegressor(40).fit(X, y, groups=groups)
    told, untold = (
        fl.Lens(model, train=train).permutation_importance()
        for train in (fl.Data(X, y, groups=groups), (X, y))
    )
    assert untold.about["n_groups"] == 100
    pd.testing.assert_frame_equal(told.table, untold.table)


def test_undercoverage_is_reported_whatever_the_scale_of_the_weights():
    (X, y), (fresh, labels) = numbers(0), numbers(1)
    model = _forest().fit(X, y)
    for weight in (1.0, 1e-3):
        test = fl.Data(fresh, labels + 2, np.full(len(labels), weight))
        assert (
            "Undercovered" in fl.Lens(model, train=(X, y), test=test).report("findings").to_html()
        )
