import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import forest_lens as fl
from forest_lens.estimators.forest.chance import shuffled_clusters
from tests import one_cause

QUICK = {"n_estimators": 12, "n_jobs": 1}


def mixed(n_rows=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["strong", "gappy", "noise"])
    X["flag"], X["kind"] = rng.integers(2, size=n_rows), rng.choice(list("abcd"), n_rows)
    X["code"], X["gappy"] = (
        rng.choice(list("abcdefghijklmnop"), n_rows),
        X["gappy"].mask(X["gappy"] > 1),
    )
    return X, 4 * X["strong"] + 1.5 * X["flag"] + 2 * (X["kind"] == "b") + rng.normal(size=n_rows)


@pytest.mark.parametrize("control", ["fwer", "fdr"])
def test_weak_causes_are_found_beside_a_strong_one(control):
    result = pickle.loads(pickle.dumps(fl.select(*mixed(), control=control, **QUICK)))
    assert sorted(result.features) == ["flag", "kind", "strong"]
    assert result.table["selected"].equals(result.table["p_value"] <= 0.05)
    assert result.plot().get_yticklabels()[0].get_text() == "strong"


def test_neither_the_order_of_columns_nor_threads_change_the_result():
    X, y = mixed(100)
    first = fl.select(X, y, alpha=0.2, n_estimators=5, n_jobs=1).table
    pd.testing.assert_frame_equal(
        first, fl.select(X.iloc[:, ::-1], y, alpha=0.2, n_estimators=5, n_jobs=2).table
    )


def test_a_cause_is_found_among_far_more_columns_than_rows():
    X = np.random.default_rng(0).normal(size=(60, 600))
    y = np.where(X[:, 7] > 0, "ill", "well")
    assert fl.select(X, y, alpha=0.2, n_jobs=1).features == ["x7"]


def test_exposure_is_not_taken_for_an_effect():
    X, _ = one_cause.numbers(0)
    X["noise"] = np.random.default_rng(1).uniform(0.1, 1, len(X))
    claims = np.random.default_rng(2).poisson(2 * X["noise"] * np.exp(0.3 * X["cause"]))
    assert fl.select(fl.Data(X, claims, exposure=X["noise"]), **QUICK).features == ["cause"]


def test_columns_that_only_name_a_cluster_are_not_selected():
    rng, groups = np.random.default_rng(0), np.arange(300) // 10
    X, y = rng.normal(size=(30, 5))[groups], rng.normal(size=30)[groups] + rng.normal(size=300) / 3
    assert fl.select(X, y, **QUICK).features
    assert fl.select(X, y, groups=groups, **QUICK).features == []


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 6), min_size=2, max_size=40))
def test_each_cluster_takes_the_targets_of_one_other(sizes):
    rng = np.random.default_rng(0)
    clusters = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    pairs = set(zip(clusters, clusters[shuffled_clusters(clusters, rng)], strict=True))
    assert len(pairs) == len({giver for _, giver in pairs}) == len(sizes)


def test_the_selector_passes_categories_down_a_pipeline():
    X, y = mixed()
    model = make_pipeline(fl.ForestSelector(**QUICK), fl.ForestRegressor(20, n_jobs=1)).fit(X, y)
    assert model[-1].feature_names_in_.tolist() == ["strong", "flag", "kind"]
    assert pickle.loads(pickle.dumps(model)).score(X.iloc[:, ::-1], y) > 0.7


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": 0},
        {"alpha": 0.9},
        {"control": "all"},
        {"n_estimators": 0},
        {"n_estimators": "auto"},
    ],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        fl.select(*mixed(30), **bad)


@pytest.mark.filterwarnings("ignore:No features were selected")
@parametrize_with_checks([fl.ForestSelector(alpha=0.5, n_estimators=2, n_jobs=1)])
def test_the_selector_passes_scikit_learns_checks(estimator, check):
    if "sample_weight_equivalence" in str(check):
        pytest.skip("A weighted row is shuffled as one, and its copies would each move alone.")
    check(estimator)
