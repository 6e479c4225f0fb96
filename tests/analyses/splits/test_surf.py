import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import forest_lens as fl
from tests import real_data, reference
from tests.forests import HAS_CATEGORIES, NAMES, case, fresh_rows, table

needs_categories = pytest.mark.skipif(not HAS_CATEGORIES, reason="needs scikit-learn 1.10")


def by_feature(frame, column, like):
    return frame.groupby("feature")[column].sum().reindex(like.index, fill_value=0.0)


@pytest.mark.parametrize("name", NAMES)
def test_every_view_of_gain_adds_up_to_the_trees_own(name):
    model, X, _, _, lens = case(name)
    expected = reference.gains(model, X)
    n_trees = len(getattr(model, "estimators_", [model]))
    for own in (lens, fl.Lens(model)):
        assert_allclose(by_feature(own.splits(), "gain", expected) / n_trees, expected, atol=1e-9)
        for result in (own.impurity_importance(), own.split_map()):
            assert_allclose(by_feature(result.table, "gain", expected), expected, atol=1e-9)
            assert_allclose(by_feature(result.table, "share", expected), expected / expected.sum())
        pair = expected[["a", "d"]]
        assert_allclose(by_feature(own.pair_map("a", "d").table, "gain", pair), pair, atol=1e-9)


@pytest.mark.parametrize("name", ["regression", "missing", "bagging"])
def test_splits_give_the_models_thresholds_and_the_in_bag_rows_beside_them(name):
    model, X, _, _, lens = case(name)
    if name == "missing" and lens.forest.size_tolerance:
        pytest.skip("this scikit-learn miscounts rows with missing values")
    expected = []
    for number, member in enumerate(reference.members(model, X)):
        reached = member.reaches() & np.isin(np.arange(len(X)), model.estimators_samples_[number])
        for node, left, right, _ in member.splits():
            column = X.iloc[:, member.columns[member.tree.feature[node]]]
            sides = column[reached[left]], column[reached[right]]
            expected.append(
                (
                    number,
                    node,
                    member.tree.threshold[node],
                    *map(len, sides),
                    sides[0].max(),
                    sides[1].min(),
                )
            )
    columns = ["tree", "node", "threshold", "n_left", "n_right", "value_left", "value_right"]
    assert_allclose(lens.splits().sort_values(["tree", "node"])[columns], expected)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "medians"])
def test_unseen_gain_on_test_rows_matches_a_slow_version(name):
    model = case(name).model
    X, y = fresh_rows(name, 80)
    weights = np.linspace(0.5, 2, len(X))
    lens = fl.Lens(model, test=fl.Data(X, y, weights))
    each_tree = [weights * reference.class_weights(model, y, weights)] * len(lens.forest.trees)
    expected = reference.unseen_gains(model, X, lens.test.target, each_tree)
    for result in (lens.impurity_importance(), lens.split_map()):
        assert_allclose(by_feature(result.table, "unseen_gain", expected), expected, atol=1e-9)


def test_unseen_gain_out_of_bag_matches_a_slow_version():
    model, X, y, weights, lens = case("weighted")
    unseen = [weights * ~np.isin(np.arange(len(X)), bag) for bag in model.estimators_samples_]
    expected = reference.unseen_gains(model, X, y.to_numpy()[:, None], unseen)
    ranked = lens.impurity_importance().table
    assert_allclose(by_feature(ranked, "unseen_gain", expected), expected, atol=1e-9)
    assert ranked["unseen_gain"].is_monotonic_decreasing


@pytest.mark.parametrize("name", ["tree", "tree classifier"])
def test_rescoring_on_the_fitted_rows_gives_the_gain_back(name):
    cuts = case(name).lens.split_map(on="train").table
    assert_allclose(cuts["unseen_gain"], cuts["gain"])


def test_on_strobls_null_case_unseen_gain_averages_zero_and_in_bag_gain_favours_many_values():
    runs = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = np.column_stack(
            [rng.normal(size=120), *(rng.integers(k, size=120) for k in (2, 4, 10, 20))]
        )
        y = rng.integers(2, size=120)
        model = RandomForestClassifier(10, random_state=seed).fit(X, y)
        runs.append(fl.Lens(model, train=(X, y)).impurity_importance().table)
    grouped = pd.concat(runs).groupby("feature")
    assert (grouped["unseen_gain"].mean().abs() < 3 * grouped["unseen_gain"].sem()).all()
    assert grouped["gain"].mean().sort_values().index.tolist() == ["x1", "x2", "x3", "x4", "x0"]


def test_unseen_gain_puts_noise_below_real_causes_on_the_motor_claims():
    X, claims, exposure = real_data.motor_claims()
    X = X[["ageph", "bm", "power", "lat"]].assign(noise=np.random.default_rng(0).random(len(X)))
    model = RandomForestRegressor(8, min_samples_leaf=10, max_features=2, random_state=0)
    model.fit(X, claims / exposure, sample_weight=exposure)
    ranked = fl.Lens(model, train=fl.Data(X, claims, exposure=exposure)).impurity_importance().table
    assert ranked.sort_values("gain")["feature"].iloc[-1] == "noise"
    assert ranked["feature"].tolist().index("noise") > ranked["feature"].tolist().index("ageph")
    assert ranked["feature"][0] == "bm"


def test_gain_survives_a_target_with_a_huge_offset():
    X, y = table()
    model = DecisionTreeRegressor(max_depth=1).fit(X, y + 1e7)
    left = model.apply(X) == 1
    expected = left.mean() * (1 - left.mean()) * (y[left].mean() - y[~left].mean()) ** 2
    assert fl.Lens(model).splits()["gain"].item() == pytest.approx(expected, rel=1e-6)


def test_iris_petals_have_sharp_peaks_and_sepals_are_nearly_flat():
    X, y = load_iris(return_X_y=True)
    result = fl.Lens(RandomForestClassifier(200, random_state=0).fit(X, y)).split_map()
    cuts = result.table
    for feature, peaks, width in (("x2", [2.5, 4.8], 0.3), ("x3", [0.8, 1.7], 0.16)):
        own = cuts[cuts["feature"] == feature]
        near = [own["feature_share"][(own["value"] - peak).abs() < width].sum() for peak in peaks]
        assert min(near) > 0.3
        assert sum(near) > 0.9
    assert cuts["share"][cuts["feature"].isin(["x0", "x1"])].sum() < 0.16
    assert_allclose(result.by_class.sum(axis=1), cuts["gain"])
    setosa_cut = (cuts["feature"] == "x2") & (cuts["value"] < 3)
    assert result.by_class[setosa_cut].sum().idxmax() == 0


def test_an_outlier_gives_one_spike_marked_with_its_real_value():
    X, y = fl.datasets.with_outlier()
    model = RandomForestRegressor(50, random_state=0).fit(X, y)
    cuts = fl.Lens(model, train=(X, y)).split_map("C").table
    spike = cuts[cuts["data_value"] == 12]
    assert spike["value"].between(6, 8).all()
    assert spike["feature_share"].sum() > 0.9
    tested = fl.Lens(model, train=(X, y), test=fl.datasets.additive(random_state=1)).split_map("C")
    assert tested.table["unseen_gain"][spike.index].abs().sum() == 0


def test_additive_effects_give_a_plaid_and_an_interaction_gives_an_l():
    X, y = fl.datasets.additive()

    def gain_in_quadrants(target):
        """For cuts on B, the gain that applies where A is -1, and where it is 1."""
        model = RandomForestRegressor(50, random_state=0).fit(X, target)
        cuts = fl.Lens(model, train=X).pair_map("A", "B").table.query("feature == 'B'")
        return [cuts["gain"][(cuts["start"] < a) & (a <= cuts["end"])].sum() for a in (-1, 1)]

    low, high = gain_in_quadrants(y)
    assert 0.5 < low / high < 2
    low, high = gain_in_quadrants((X["A"] > 0) * (X["B"] > 0))
    assert low < 0.1 * high


def test_pair_segments_span_exactly_what_their_node_covers():
    X = pd.DataFrame([(a, b) for a in range(4) for b in range(4)], columns=["a", "b"])
    y = 10 * (X["a"] > 1) + (X["a"] > 1) * (X["b"] > 2)
    cuts = fl.Lens(DecisionTreeRegressor().fit(X, y), train=X).pair_map("a", "b").table
    segments = cuts[["feature", "value", "start", "end"]].to_numpy().tolist()
    assert segments == [["a", 1.5, 0, 3], ["b", 2.5, 1.5, 3]]


def test_splits_of_missing_from_present_have_their_own_slot():
    X, y, _ = real_data.alloys()
    model = RandomForestRegressor(10, random_state=0).fit(X, y)
    cuts = fl.Lens(model).split_map().table
    infinite = sum(np.isinf(tree.tree_.threshold).sum() for tree in model.estimators_)
    assert cuts["count"][cuts["level"] == "(missing)"].sum() == infinite > 0
    assert np.isfinite(cuts["value"][cuts["level"].isna()]).all()


@needs_categories
def test_a_categorical_splits_gain_is_shared_among_the_levels_on_its_smaller_side():
    X = pd.DataFrame({"kind": list("abcde") * 4})
    y = X["kind"].map({"a": 0, "b": 10, "c": 0, "d": 10, "e": 1})
    lens = fl.Lens(DecisionTreeRegressor(categorical_features=["kind"]).fit(X, y))
    first, second = lens.splits()["gain"]
    cuts = lens.split_map().table.set_index("level")["gain"]
    assert cuts.to_dict() == pytest.approx({"b": first / 2, "d": first / 2, "e": second})
    assert lens.splits()["levels"][0] in [("b", "d"), ("a", "c", "e")]


def test_a_map_of_the_first_trees_is_that_of_a_smaller_forest():
    X, y = table()
    large, small = (RandomForestRegressor(n, random_state=0).fit(X, y) for n in (20, 5))
    first = fl.Lens(large, train=(X, y)).split_map(n_trees=5)
    pd.testing.assert_frame_equal(first.table, fl.Lens(small, train=(X, y)).split_map().table)
    assert first.about["trees"] == "the first 5 of 20"


def test_two_levels_share_the_gain_of_their_only_cut():
    X, y = table()
    X["d"] = np.where(X["a"] > 1, "rare", "common")
    lens = fl.Lens(fl.ForestRegressor(10).fit(X.drop(columns="a"), y))
    assert_allclose(lens.split_map("d").table["feature_share"], [0.5, 0.5])
