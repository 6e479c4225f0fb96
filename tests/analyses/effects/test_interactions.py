from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import ensemble
from sklearn.datasets import make_friedman1

import forest_lens as fl
from tests import forests, games
from tests.analyses.explanations.test_shapley import every_model, lens_and_rows


def assert_brute_force(result, lens, X, weights=None, output=slice(None)):
    names = lens.forest.schema.names if lens.forest.schema.prepare is None else X.columns
    everything = set(range(len(names)))

    def dependence(*known):
        if lens.forest.schema.prepare is None:
            return games.mixed_mean(lens, X, X, known, weights)[:, output]
        each = (lens.predict(X.assign(**row.iloc[list(known)])) for _, row in X.iterrows())
        return np.c_[[np.average(predicted, weights=weights) for predicted in each]]

    def variance(values):
        centred = values - np.average(values, axis=0, weights=weights)
        return np.average(centred**2, axis=0, weights=weights).mean()

    def check(found, extra, whole):
        assert found["strength"] == pytest.approx(variance(extra) ** 0.5, abs=1e-9)
        assert found["h2"] * variance(whole) == pytest.approx(variance(extra), abs=1e-9)

    pairs = result.table.set_index(["feature_a", "feature_b"])
    overall, whole = result.overall.set_index("feature"), dependence(*everything)
    for a, b in combinations(everything, 2):
        joint = dependence(a, b)
        check(pairs.loc[names[a], names[b]], joint - dependence(a) - dependence(b), joint)
    for j in everything:
        check(overall.loc[names[j]], whole - dependence(j) - dependence(*everything - {j}), whole)
    assert pairs["strength"].is_monotonic_decreasing
    assert overall["strength"].is_monotonic_decreasing


@every_model
def test_h_matches_brute_force(name):
    lens, X = lens_and_rows(name)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    assert_brute_force(lens.interactions(X=fl.Data(X, weights=weights)), lens, X, weights)


@given(st.integers(0, 10**6), st.integers(1, 7), st.integers(1, 40))
def test_any_small_forest_matches_brute_force(seed, width, n_rows):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 6, (200, width)).astype(float)
    model = ensemble.ExtraTreesRegressor(2, max_leaf_nodes=2 + seed % 99, random_state=seed)
    lens = fl.Lens(model.fit(X, rng.normal(size=200)))
    assert_brute_force(lens.interactions(X=X[:n_rows]), lens, X[:n_rows])


def test_one_output_can_be_chosen():
    lens, X = lens_and_rows("two targets")
    assert_brute_force(lens.interactions(X=X, output="second"), lens, X, output=1)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_an_additive_model_has_no_interactions(loss):
    X, y = forests.table(300, missing=True)
    model = ensemble.HistGradientBoostingRegressor(
        loss=loss, max_iter=20, interaction_cst="no_interactions"
    )
    result = fl.Lens(model.fit(X, y), train=X).interactions()
    for table in (result.table, result.overall):
        assert not table[["strength", "h2"]].to_numpy().any()


def test_the_first_two_features_of_friedman_1_come_first():
    X, y = make_friedman1(1500, 8, noise=0.5, random_state=0)
    model = ensemble.RandomForestRegressor(20, min_samples_leaf=3, random_state=0).fit(X, y)
    result = fl.Lens(model, train=X).interactions()
    assert result.table.iloc[0, :2].tolist() == ["x0", "x1"]
    assert result.table["strength"][0] > 3 * result.table["strength"][1]
    assert set(result.overall["feature"][:2]) == {"x0", "x1"}


def test_chosen_features_keep_their_figures():
    lens = forests.case("missing").lens
    every = lens.interactions().table
    for features, wanted in ((["a", "c", "d"], "b"), ("c", None)):
        involved = every[["feature_a", "feature_b"]].eq(wanted or "c").any(axis=1)
        expected = every[~involved if wanted else involved].reset_index(drop=True)
        assert_frame_equal(lens.interactions(features).table, expected)


def test_many_rows_and_features_are_narrowed_down_and_it_says_so():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (2500, 100))).add_prefix("f")
    model = ensemble.RandomForestRegressor(3, max_depth=6, random_state=0)
    model.fit(X, X["f70"] * X["f99"] + X["f3"])
    lens = fl.Lens(model, train=X, n_jobs=2)
    result = lens.interactions()
    assert result.table.iloc[0].tolist() == [
        "f70", "f99", pytest.approx(0.25, abs=0.01), pytest.approx(1 / 3, abs=0.03)
    ]  # fmt: skip
    assert "sample of 2,000 from 2,500" in result.about["rows"]
    assert "64 of 100" in result.about["pairs"]
    assert len(result.overall) == 100
    assert lens.interactions(["f70", "f99"], X=X).about["n_rows"] == 2500
    assert_frame_equal(result.table, fl.Lens(model, train=X, n_jobs=1).interactions().table)


def test_too_many_pairs_and_rows_are_refused_with_their_size():
    X = np.random.default_rng(0).random((3000, 500))
    lens = fl.Lens(ensemble.RandomForestRegressor(1, max_depth=1).fit(X[:9], X[:9, 0]))
    with pytest.raises(ValueError, match=r"124,750 pairs on 3,000 rows would take .* GB"):
        lens.interactions(range(500), X=X)


@pytest.mark.parametrize("kind", ["pairs", "overall"])
def test_bars_are_the_strengths(kind):
    result = forests.case("multiclass").lens.interactions()
    table = result.table if kind == "pairs" else result.overall
    assert_allclose(
        [bar.get_width() for bar in result.plot(kind, top=3).patches], table["strength"][:3]
    )
