import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import inspection, metrics
from sklearn.ensemble import RandomForestRegressor

import forest_lens as fl
from forest_lens.analyses.importance.shuffling import shuffle
from tests import reference
from tests.forests import NAMES, case, fresh_rows, table


def donors_of(lens, X, n_repeats, weights=None):
    rows = lens.forest.read(fl.Data(X, weights=weights))
    return shuffle(rows.weights, n_repeats, np.random.default_rng(0)).T


def shuffled(X, columns, donors):
    return X.assign(**{name: X[name].to_numpy()[donors] for name in columns})


def slow_importance(score, X, groups, all_donors):
    return {
        name: np.mean([score(shuffled(X, columns, donors)) - score(X) for donors in all_donors])
        for name, columns in groups.items()
    }


def assert_importance(result, expected):
    ours = result.table.set_index("feature")["importance"]
    assert_allclose(ours[list(expected)], list(expected.values()), atol=1e-9, rtol=0)
    assert ours.is_monotonic_decreasing


def brier(y, probabilities, classes, weights):
    one_hot = np.asarray(y)[:, None] == classes
    total = np.average(((one_hot - probabilities) ** 2).sum(axis=1), weights=weights)
    return total / 2 if len(classes) == 2 else total


def own_metric(name, model, y, weights):
    if name == "two labels":
        return lambda X: np.mean([
            brier(y.iloc[:, j], p, model.classes_[j], weights)
            for j, p in enumerate(model.predict_proba(X))
        ])  # fmt: skip
    if name == "tree classifier":
        return lambda X: metrics.log_loss(y, model.predict_proba(X), sample_weight=weights)
    if hasattr(model, "classes_"):
        return lambda X: brier(y, model.predict_proba(X), model.classes_, weights)
    special = {"poisson": metrics.mean_poisson_deviance, "medians": metrics.mean_absolute_error}
    metric = special.get(name, metrics.mean_squared_error)
    return lambda X: metric(y, model.predict(X), sample_weight=weights)


@pytest.mark.parametrize("name", NAMES)
def test_importance_is_the_rise_in_the_models_own_loss_on_shuffled_rows(name):
    model = case(name).model
    X, y = fresh_rows(name)
    weights = np.linspace(0.5, 2, len(X))
    lens = fl.Lens(model, test=fl.Data(X, y, weights))
    groups = {"pair": ["a", "d"], "b": ["b"], "c": ["c"]}
    score = own_metric(name, model, y, weights * reference.class_weights(model, y, weights))
    expected = slow_importance(score, X, groups, donors_of(lens, X, 2, weights))
    assert_importance(lens.permutation_importance(2, groups={"pair": ["a", 3]}), expected)


@pytest.mark.parametrize("per_tree", [False, True])
def test_out_of_bag_importance_uses_only_the_trees_that_did_not_see_a_row(per_tree):
    X, y = table(missing=True)
    model = RandomForestRegressor(40, min_samples_leaf=2, random_state=0).fit(X, y)
    lens = fl.Lens(model, train=(X, y))
    unseen = np.array([~np.isin(np.arange(len(X)), bag) for bag in model.estimators_samples_])

    def score(rows):
        each = np.array([tree.predict(rows.to_numpy()) for tree in model.estimators_])
        if per_tree:
            return np.mean((each - y.to_numpy()) ** 2, axis=1, where=unseen).mean()
        return metrics.mean_squared_error(y, each.mean(axis=0, where=unseen))

    expected = slow_importance(score, X, {name: [name] for name in X}, donors_of(lens, X, 10))
    result = lens.permutation_importance(10, per_tree=per_tree)
    assert_importance(result, expected)
    assert result.about["rows"] == "out-of-bag"


def test_importance_agrees_with_scikit_learn_within_the_noise_of_shuffling():
    model = case("regression").model
    X, y = fresh_rows("regression", 500)
    theirs = inspection.permutation_importance(
        model, X, y, scoring="neg_mean_squared_error", n_repeats=30, random_state=0
    )
    ours = fl.Lens(model, test=(X, y)).permutation_importance(30).table.set_index("feature")
    gap = np.abs(ours["importance"][X.columns] - theirs.importances_mean)
    assert (gap < 4 * theirs.importances_std * np.sqrt(2 / 30)).all()


def test_standard_errors_match_the_variation_over_fresh_test_sets_and_trees():
    train, tables = table(300), []
    for seed in range(1, 61):
        model = fl.ForestRegressor(20, random_state=seed, n_jobs=1).fit(*train)
        result = fl.Lens(model, test=table(300, seed), n_jobs=1).permutation_importance()
        tables.append(result.table.set_index("feature"))
    seen = pd.concat([t["importance"] for t in tables], axis=1).std(axis=1)
    claimed = pd.concat([t["std_error"] for t in tables], axis=1).mean(axis=1)
    assert (claimed / seen).between(0.75, 1.33).all()


def test_rows_of_zero_weight_are_as_good_as_absent():
    model = case("regression").model
    X, y = fresh_rows("regression")
    kept = np.arange(len(X)) % 2 == 0
    weighted = fl.Lens(model, test=fl.Data(X, y, kept * 3.0)).permutation_importance()
    dropped = fl.Lens(model, test=(X[kept], y[kept])).permutation_importance()
    assert_frame_equal(weighted.table, dropped.table)


def test_rows_that_every_tree_drew_are_left_out_and_not_scored_as_zero():
    X, y = table(200)
    model = RandomForestRegressor(3, random_state=0).fit(X, y)
    always = set.intersection(*map(set, model.estimators_samples_))
    result = fl.Lens(model, train=(X, y)).permutation_importance()
    assert result.about["n_rows"] == 200 - len(always) < 200
    assert result.table["importance"].notna().all()


def test_unused_feature_gets_no_importance():
    X, y = table()
    model = RandomForestRegressor(10, random_state=0).fit(X.assign(b=0.0), y)
    result = fl.Lens(model, test=(X, y)).permutation_importance().table.set_index("feature")
    assert result.loc["b"].tolist() == [0, 0, 0]


def test_a_loss_function_gives_what_its_named_twin_gives():
    lens = case("multiclass").lens
    named = lens.permutation_importance(loss="error_rate")
    own = lens.permutation_importance(loss=lambda y, p: y != p.round(12).argmax(axis=1))
    assert_frame_equal(named.table, own.table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": "brier"}, "squared_error"),
        ({"loss": metrics.mean_squared_error}, "one value for each row"),
        ({"groups": [["a", "b"], ["b"]]}, "more than one group"),
        ({"groups": {"a": ["b"]}}, "named after a feature"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"on": "test"}, r"test=\(X, y\)"),
        ({"on": "valid"}, "'oob'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        case("regression").lens.permutation_importance(**arguments)


def test_a_forest_without_bootstrap_asks_for_test_rows():
    with pytest.raises(ValueError, match=r"test=\(X, y\).*no bootstrap"):
        case("extra trees").lens.permutation_importance()
