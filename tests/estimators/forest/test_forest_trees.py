"""Single trees of our own forest, against scikit-learn's, brute force and known answers."""

import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_friedman1
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.fixes import parse_version

import forest_lens as fl
from tests import real_data
from tests.forests import response

ONE_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": 1.0}
STUMP = {**ONE_TREE, "max_depth": 1, "min_samples_leaf": 1}


def friedman(columns, n_rows=1500):
    if columns == "missing" and parse_version(sklearn.__version__) < parse_version("1.9"):
        pytest.skip("earlier releases of scikit-learn grow other trees where values are missing")
    X, y = make_friedman1(n_rows, 6, noise=1, random_state=0)
    X, rng = X.astype(np.float32), np.random.default_rng(0)
    if columns == "missing":
        X[rng.random(X.shape) < 0.1] = np.nan
    return (X * 6).round() if columns == "few values" else X, y, rng.uniform(0.2, 3, n_rows)


def both_trees(criterion, y, **settings):
    """Our tree, scikit-learn's, and a target that suits the criterion."""
    name, _, n_classes = criterion.partition(" ")
    settings |= {"criterion": name}
    if not n_classes:
        ours = fl.ForestRegressor(**ONE_TREE, credibility=0, **settings)
        return ours, DecisionTreeRegressor(random_state=0, **settings), np.abs(y)
    labels = pd.qcut(y, int(n_classes), labels=False)
    ours = fl.ForestClassifier(**ONE_TREE, **settings)
    return ours, DecisionTreeClassifier(random_state=0, **settings), labels


@pytest.mark.parametrize("columns", ["continuous", "missing", "few values"])
@pytest.mark.parametrize(
    "criterion", ["squared_error", "poisson", "gini 2", "gini 4", "entropy 2", "entropy 4"]
)
@pytest.mark.parametrize(
    "stopping",
    [
        {},
        {"max_depth": 3},
        {"max_leaf_nodes": 17},
        {"min_samples_split": 150},
        {"min_impurity_decrease": 0.004},
        {"min_weight_fraction_leaf": 0.05},
        {"ccp_alpha": 0.006},
    ],
    ids=str,
)
def test_a_tree_equals_scikit_learns(columns, criterion, stopping):
    X, y, weights = friedman(columns)
    ours, theirs, y = both_trees(criterion, y, min_samples_leaf=25, **stopping)
    ours.fit(X, y, weights), theirs.fit(X, y, weights)
    np.testing.assert_allclose(response(ours, X), response(theirs, X), atol=1e-9)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "gini 2", "entropy 4"])
def test_thresholds_and_gains_equal_scikit_learns(criterion):
    X, y, weights = friedman("continuous")
    ours, theirs, y = both_trees(criterion, y, max_depth=3, min_samples_leaf=25)
    mine, reference = (
        fl.Lens(model.fit(X, y, weights)).splits().sort_values("gain") for model in (ours, theirs)
    )
    assert mine["feature"].tolist() == reference["feature"].tolist()
    np.testing.assert_allclose(mine[["threshold", "gain"]], reference[["threshold", "gain"]], 1e-6)


def test_ranks_beyond_sixteen_bits_give_the_same_tree():
    X, y, weights = friedman("missing", n_rows=80_000)
    ours, theirs, y = both_trees("squared_error", y, max_depth=4, min_samples_leaf=25)
    ours.fit(X, y, weights), theirs.fit(X, y, weights)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


def test_the_three_leaf_hitters_tree_is_the_textbooks():
    X, y = real_data.hitters()
    tree = fl.ForestRegressor(**ONE_TREE, max_leaf_nodes=3).fit(X[["Years", "Hits"]], y)
    splits = fl.Lens(tree).splits()
    assert splits[["feature", "threshold"]].to_numpy().tolist() == [["Years", 4.5], ["Hits", 117.5]]
    np.testing.assert_allclose(np.unique(tree.predict(X)), [5.10679, 5.99838, 6.73969], atol=1e-5)


def cost(y, weights, criterion):
    """Impurity times weight, by the textbook's formula."""
    if criterion == "squared_error":
        return weights @ (y - np.average(y, weights=weights)) ** 2
    totals = np.bincount(y, weights)
    return totals.sum() - (totals.max() if criterion == "error" else totals @ totals / totals.sum())


def best_gain(sides, y, weights, criterion, least=1):
    costs = [
        cost(y[left], weights[left], criterion) + cost(y[~left], weights[~left], criterion)
        for left in sides
        if least <= left.sum() <= len(y) - least
    ]
    return (cost(y, weights, criterion) - min(costs)) / weights.sum() if costs else 0.0


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([2, 9, 33, 128, 129, 400]),
    n_values=st.sampled_from([2, 7, 60, 10**6]),
    gaps=st.sampled_from([0, 0.05, 0.7]),
    least=st.sampled_from([1, 4]),
    criterion=st.sampled_from(["squared_error", "gini", "error"]),
)
def test_no_cut_beats_the_chosen_one(seed, n_rows, n_values, gaps, least, criterion):
    rng = np.random.default_rng(seed)
    X = np.floor(n_values * rng.random((n_rows, 3)) ** 3)
    X[rng.random(X.shape) < gaps] = np.nan
    weights = rng.exponential(size=n_rows) + 0.01
    numeric = criterion == "squared_error"
    y = rng.standard_t(2, n_rows) if numeric else rng.integers(2 + seed % 2, size=n_rows)
    kind = fl.ForestRegressor if numeric else fl.ForestClassifier
    stump = kind(**STUMP | {"min_samples_leaf": least}, criterion=criterion).fit(X, y, weights)
    cuts = [(x, x <= value) for x in X.T for value in np.unique(x)]
    sides = [side for x, left in cuts for side in (left, left | np.isnan(x))]
    expected = best_gain(sides, y, weights, criterion, least)
    chosen = best_gain([stump.apply(X)[:, 0] == 1], y, weights, criterion, least)
    assert chosen == pytest.approx(expected, abs=1e-8)
    assert stump.forest_.trees.gain[0] == pytest.approx(expected, abs=1e-8)


@given(seed=st.integers(0, 10**6), criterion=st.sampled_from(["squared_error", "gini"]))
def test_no_set_of_levels_beats_the_chosen_one(seed, criterion):
    rng = np.random.default_rng(seed)
    code, weights = rng.integers(7, size=120), rng.uniform(0.5, 2, 120)
    X = pd.DataFrame({"level": np.array([*"abcdef", None])[code]})
    y = rng.normal(size=7)[code] + rng.normal(size=120)
    kind, y = (
        (fl.ForestClassifier, 1 * (y > np.median(y)))
        if criterion == "gini"
        else (fl.ForestRegressor, y)
    )
    stump = kind(**STUMP).fit(X, y, weights)
    sides = [np.array(chosen)[code] for chosen in itertools.product([False, True], repeat=7)]
    chosen = best_gain([stump.apply(X)[:, 0] == 1], y, weights, criterion)
    assert chosen == pytest.approx(best_gain(sides, y, weights, criterion))


def test_levels_are_grouped_by_their_mix_of_three_classes():
    level = np.arange(600) % 6
    y = np.where(level % 2, 2, np.arange(600) // 6 % 2)
    X = pd.DataFrame({"level": np.array(list("abcdef"))[level]})
    leaves = fl.ForestClassifier(**STUMP).fit(X, y).apply(X)[:, 0]
    assert ((leaves == leaves[0]) == (level % 2 == 0)).all()


@pytest.mark.parametrize("like", [0.0, 10.0])
def test_missing_values_go_with_the_rows_they_resemble(like):
    X = np.array([[1.0], [2], [3], [8], [9], [np.nan]])
    stump = fl.ForestRegressor(**STUMP).fit(X, [0, 0, 0, 10, 10, like])
    assert stump.predict([[np.nan], [5.5], [5.6]]).tolist() == [like, 0, 10]


def test_what_a_node_never_saw_goes_with_its_heavier_child():
    X = pd.DataFrame({"level": list("aaab"), "number": [1.0, 1, 1, 2]})
    new = pd.DataFrame({"level": ["z", None], "number": np.nan})
    for column, (weights, expected) in itertools.product(X, [(None, 1), ([1, 1, 1, 9], 5)]):
        stump = fl.ForestRegressor(**STUMP).fit(X[[column]], [1, 1, 1, 5], weights)
        assert stump.predict(new).tolist() == [expected, expected]


@pytest.mark.parametrize("pair", [(1.0, np.nextafter(1.0, 2)), (1.6e308, 1.7e308), (0.0, 5e-324)])
def test_any_two_different_numbers_can_be_parted(pair):
    X = np.array(pair)[:, None]
    assert fl.ForestRegressor(**STUMP).fit(X, [0, 1]).predict(X).tolist() == [0, 1]


def test_a_large_offset_in_the_target_changes_no_split():
    X, y, _ = friedman("continuous")
    plain, shifted = (fl.ForestRegressor(**ONE_TREE).fit(X, y.round(2) + add) for add in (0, 1e9))
    np.testing.assert_allclose(shifted.predict(X) - 1e9, plain.predict(X), atol=1e-5)


def test_a_split_of_no_gain_opens_the_way_to_an_interaction():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 3)
    y = X[:, 0] ^ X[:, 1]
    assert fl.ForestClassifier(**ONE_TREE).fit(X, y).score(X, y) == 1


def test_poisson_leaves_lean_on_their_parent():
    X, rate, exposure = [[0], [1]], [0.0, 0.5], [10.0, 30.0]
    stump = fl.ForestRegressor(**STUMP, criterion="poisson", credibility=10).fit(X, rate, exposure)
    parent = 15 / 40
    blended = np.array([10 / 20 * 0 + 10 / 20 * parent, 30 / 40 * 0.5 + 10 / 40 * parent])
    np.testing.assert_allclose(stump.predict(X) / stump.balance_, blended)
    assert stump.predict(X) @ exposure == pytest.approx(15)
