"""Accumulated local effects, conditional importance and clusters of correlated features."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

import forest_lens as fl
from forest_lens.analyses.common import correlation
from forest_lens.analyses.importance.shuffling import shuffle
from forest_lens.core.rows import read_rows
from forest_lens.core.schema import Feature, Schema
from tests import families, forests
from tests.analyses.explanations.test_shapley import every_model, lens_and_rows


def mean_change(lens, X, weights, name, chosen, start, end):
    """The mean change in the response of the `chosen` rows, as `name` goes from start to end."""

    def response(value):
        predicted = lens.predict(X[chosen].assign(**{name: value}))
        return np.hstack(predicted) if isinstance(predicted, list) else predicted

    change = np.reshape(response(end) - response(start), (chosen.sum(), -1))
    return np.average(change, axis=0, weights=weights[chosen])


def slow_effect(lens, X, weights, name, edges):
    """(points, outputs) the centred effect at the edges, then at a missing value if any."""
    schema = lens.forest.schema
    x = (
        X[name].to_numpy()
        if schema.prepare
        else lens.forest.read(X).matrix[:, schema.position(name)]
    )
    bins = np.digitize(x, edges, right=True).clip(min=1)
    steps = [
        mean_change(lens, X, weights, name, (bins == k) & ~np.isnan(x), low, high)
        for k, (low, high) in enumerate(pairwise(edges), start=1)
    ]
    effect = np.cumsum([0 * steps[0], *steps], axis=0)
    at_rows = np.column_stack([np.interp(x, edges, column) for column in effect.T])
    if (missing := np.isnan(x)).any():
        median = np.quantile(x[~missing], 0.5, method="inverted_cdf", weights=weights[~missing])
        middle = np.searchsorted(edges, median)
        extra = mean_change(lens, X, weights, name, missing, edges[middle], np.nan)
        effect = np.vstack([effect, effect[middle] + extra])
        at_rows[missing] = effect[-1]
    return effect - np.average(at_rows, axis=0, weights=weights)


@every_model
def test_ale_matches_moving_each_row_to_the_edges_of_its_bin(name):
    lens, X = lens_and_rows(name)
    names = lens.forest.schema.names
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=names)
    weights = np.random.default_rng(0).uniform(0.5, 3, len(X))
    table = lens.accumulated_effects(X=fl.Data(X, weights=weights), grid=6).table
    numeric = table["feature"][table["value"].notna()].unique()
    for feature in numeric:
        own = table[table["feature"] == feature]
        expected = slow_effect(lens, X, weights, feature, own["value"].dropna().unique())
        assert_allclose(own["effect"], expected.ravel(), atol=1e-10)
    assert set(table["feature"]) == set(X)


def test_ale_steps_between_the_levels_that_are_most_alike():
    rng = np.random.default_rng(0)
    order, rank = np.array(list("mzbka")), rng.integers(0, 5, 600)
    X = pd.DataFrame({"size": rank + rng.normal(size=600) / 2, "kind": pd.Categorical(order[rank])})
    model = HistGradientBoostingRegressor(max_iter=20).fit(X, X["size"] * (rank % 3))
    lens, weights = fl.Lens(model), rng.uniform(0.5, 2, 600)
    steps = [
        mean_change(lens, X, weights, "kind", X["kind"].isin(pair).to_numpy(), *pair)
        for pair in pairwise(order)
    ]
    expected = np.cumsum([0, *np.ravel(steps)])
    table = lens.accumulated_effects("kind", X=fl.Data(X, weights=weights)).table
    found = table.set_index("level")["effect"][order]
    assert_allclose(found, expected - np.average(expected[rank], weights=weights), atol=1e-10)


def test_ale_recovers_an_additive_category_with_its_missing_level():
    X, y = families.rows(missing=True, labels="category")
    model = HistGradientBoostingRegressor(max_iter=20, interaction_cst="no_interactions")
    lens = fl.Lens(model.fit(X, y), train=X)
    effect, mean = lens.accumulated_effects("d").table, lens.partial_dependence("d").table
    assert effect["level"].tolist() == mean["level"].tolist()
    assert_allclose(effect["effect"], mean["prediction"] - model.predict(X).mean(), atol=1e-10)


def test_a_given_grid_loses_only_the_points_and_rows_that_do_not_meet():
    lens, X = lens_and_rows("regression")
    table = lens.accumulated_effects("c", X=X, grid=[3, 0.5, 1, 1.5, 2]).table
    assert table["value"].tolist() == [0.5, 1, 2, 3]
    inside = X[X["c"].between(0.5, 3)]
    expected = slow_effect(lens, inside, np.ones(len(inside)), "c", table["value"])
    assert_allclose(table["effect"], expected.ravel(), atol=1e-10)
    with pytest.raises(ValueError, match="No row has a 'c' on the grid"):
        lens.accumulated_effects("c", grid=[50, 60])


def test_constant_and_empty_columns_have_no_effect():
    lens, X = lens_and_rows("missing")
    result = lens.accumulated_effects(["a", "b"], X=X.assign(a=np.nan, b=1.0))
    assert result.table["effect"].tolist() == [0, 0]


def test_the_plot_draws_the_effects():
    result = forests.case("regression").lens.accumulated_effects()
    drawn = result.plot("a").lines[0].get_ydata()
    assert_array_equal(drawn, result.table.query("feature == 'a'")["effect"])
    assert len(forests.case("multiclass").lens.accumulated_effects().plot()) == 4


@cache
def with_a_copy():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 5)), columns=["cause", "copy", "other", "u", "noise"])
    X["copy"] = X["cause"] + 0.3 * X["copy"]
    X["u"] = X["noise"] ** 2 + 0.1 * X["u"]
    y = 2 * X["cause"] + X["other"] + 0.3 * rng.normal(size=2000)
    model = RandomForestRegressor(30, max_features=2, min_samples_leaf=3, random_state=0)
    model.fit(X[:1000], y[:1000])
    return (
        model,
        X[1000:],
        y[1000:],
        fl.Lens(model, train=(X[:1000], y[:1000]), test=(X[1000:], y[1000:])),
    )


def importance(lens, **options):
    return lens.permutation_importance(**options).table.set_index("feature")["importance"]


@pytest.mark.parametrize("options", [{}, {"on": "oob"}, {"on": "oob", "per_tree": True}])
def test_a_correlated_copy_of_a_cause_loses_most_of_its_credit(options):
    lens = with_a_copy()[-1]
    plain, conditional = (importance(lens, conditional=c, **options) for c in (False, True))
    assert conditional["copy"] < 0.15 * plain["copy"]
    assert conditional["cause"] > 3 * conditional["copy"]
    assert conditional["other"] == pytest.approx(plain["other"])


def test_conditioning_finds_curved_associations_and_ignores_chance_ones():
    found = with_a_copy()[-1].permutation_importance(conditional=True).conditions
    assert found == {
        "cause": ["copy"],
        "copy": ["cause"],
        "other": [],
        "u": ["noise"],
        "noise": ["u"],
    }


def test_conditional_importance_is_near_that_of_the_true_conditional_law():
    model, X, y, lens = with_a_copy()
    noise = np.random.default_rng(1).normal(size=(10, len(X)))
    drawn = (X["copy"] / 1.09 + (0.09 / 1.09) ** 0.5 * one for one in noise)
    losses = [np.mean((y - model.predict(X.assign(cause=cause))) ** 2) for cause in drawn]
    expected = np.mean(losses) - np.mean((y - model.predict(X)) ** 2)
    assert importance(lens, conditional=True)["cause"] == pytest.approx(expected, rel=0.2)


def test_conditional_importance_is_the_mean_rise_over_swaps_within_strata():
    rng = np.random.default_rng(0)
    stratum, weights = rng.integers(0, 3, 150), rng.uniform(0.2, 3, 150)
    X = pd.DataFrame({"stratum": stratum, "x": 3 * stratum + rng.normal(size=150)})
    y = X["x"] * (1 + stratum)
    model = RandomForestRegressor(10, random_state=0).fit(X, y)
    total = -weights @ (y - model.predict(X)) ** 2
    for level in range(3):
        own = np.flatnonzero(stratum == level)
        row, donor = own.repeat(len(own)), np.tile(own, len(own))
        errors = y.to_numpy()[row] - model.predict(X.iloc[row].assign(x=X["x"].to_numpy()[donor]))
        total += (weights[row] * weights[donor] / weights[own].sum()) @ errors**2
    lens = fl.Lens(model, test=fl.Data(X, y, weights))
    found = importance(lens, conditional=True, n_repeats=300)
    assert found["x"] == pytest.approx(total / weights.sum(), rel=0.02)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40))
def test_equal_weights_permute_each_cell(labels):
    cell = np.array(labels)
    donors = shuffle(np.ones(len(cell)), 3, np.random.default_rng(0), cell)
    for drawn in donors.T:
        assert_array_equal(np.sort(drawn), np.arange(len(cell)))
        assert_array_equal(cell[drawn], cell)


def test_correlated_groups_are_shuffled_together():
    lens = with_a_copy()[-1]
    found = lens.permutation_importance(groups="correlated")
    assert found.groups["cause + copy"] == ["cause", "copy"]
    assert_frame_equal(found.table, lens.permutation_importance(groups=[["cause", "copy"]]).table)
    assert len(importance(lens, groups="correlated", min_correlation=0.99)) == 5
    with pytest.raises(ValueError, match="'correlated'"):
        lens.permutation_importance(groups="similar")


def test_correlations_are_spearmans_cramers_and_the_correlation_ratio():
    rng = np.random.default_rng(0)
    x = (
        rng.normal(size=(4, 1)) / 4 * rng.normal(size=3000)
        + rng.normal(size=(4, 3000)) / 5
        + rng.normal(size=3000)
    )
    matrix = np.column_stack([np.exp(x[0]), -x[1].round(), x[2] > 0, np.digitize(x[3], [-1, 0, 1])])
    schema = Schema((Feature(0), Feature(1), Feature(2, (0, 1)), Feature(3, (0, 1, 2, 3))))
    rows = read_rows(matrix, "given", schema, (), 1)
    found = correlation.associations(schema, rows, 0).correlations()
    counts, ranks = pd.crosstab(matrix[:, 2], matrix[:, 3]), pd.Series(matrix[:, 0]).rank()
    assert found[0, 1] == pytest.approx(-stats.spearmanr(matrix[:, :2]).statistic, abs=1e-3)
    assert found[2, 3] == pytest.approx(stats.contingency.association(counts), abs=1e-3)
    means = ranks.groupby(matrix[:, 3]).transform("mean")
    assert found[0, 3] == pytest.approx(means.std() / ranks.std(), abs=1e-3)


def test_a_category_and_its_numeric_twin_are_grouped_and_conditioned():
    X, y = families.rows(600, missing=True, labels="category")
    X["twin"] = X["d"].cat.codes * 7 % 12
    lens = fl.Lens(HistGradientBoostingRegressor(max_iter=20).fit(X, y), test=(X, y))
    assert set(importance(lens, groups="correlated").index) == {"a", "b", "c", "d + twin"}
    assert importance(lens, conditional=True)["d"] < 0.02 * importance(lens)["d"]


@pytest.mark.parametrize("name", families.NAMES)
def test_unrelated_features_keep_their_importance_in_every_family(name):
    lens = families.family(name).lens
    result = lens.permutation_importance(groups="correlated", conditional=True)
    free = [feature for feature, given in result.conditions.items() if not given]
    assert_allclose(result.table.set_index("feature")["importance"][free], importance(lens)[free])
    assert len(free) >= 2
