import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier

import forest_lens as fl
from forest_lens.analyses.splits.merging import level_means, merge_levels
from forest_lens.analyses.splits.steps import find_steps
from forest_lens.analyses.splits.trend_fits import Profile
from tests import real_data


def lens_of(X, y, n_trees=40, **more):
    data = fl.Data(X, y, **more)
    return fl.Lens(fl.ForestRegressor(n_trees, n_jobs=1).fit(data), train=data, n_jobs=1)


def stairs(n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(n_rows, 3)), columns=["twice", "smooth", "noise"])
    X["whole"], X["kind"] = rng.integers(12, size=n_rows), rng.choice(list("abcdef"), n_rows)
    y = 2.5 * (X["twice"] > 0.3) - 3 * (X["twice"] > 0.7) + 3 * X["smooth"] ** 2
    y += 2.0 * (X["whole"] >= 5) + 1.5 * X["kind"].isin(["b", "e"])
    return X, y + rng.normal(size=n_rows)


def assert_stairs(table):
    steps = table[table["kind"] == "step"].sort_values("value")
    assert steps["feature"].tolist() == ["twice", "twice", "whole"]
    assert ((steps["lower"] <= [0.3, 0.7, 4.5]) & (steps["upper"] >= [0.3, 0.7, 4.5])).all()
    assert (np.abs(steps["step"] - [2.5, -3, 2]) < 3 * steps["std_error"]).all()
    assert table.loc[table["kind"] == "trend", "feature"].tolist() == ["smooth"]


@pytest.fixture(scope="module")
def lens():
    return lens_of(*stairs())


def test_several_steps_and_a_trend_are_told_apart(lens):
    assert_stairs(pickle.loads(pickle.dumps(lens.thresholds())).table)


def test_a_booster_is_judged_on_test_rows_and_declined_without_them():
    (X, y), (X_new, y_new) = stairs(), stairs(seed=1)
    X, X_new = (rows.astype({"kind": "category"}) for rows in (X, X_new))
    model = HistGradientBoostingRegressor(max_iter=40, categorical_features=["kind"]).fit(X, y)
    X_new.loc[::10, "twice"] = np.nan
    assert_stairs(fl.Lens(model, test=(X_new, y_new)).thresholds().table)
    with pytest.raises(fl.NotApplicableError):
        fl.Lens(model, train=(X, y)).thresholds()


def test_a_step_in_a_rate_is_not_a_step_in_the_exposure():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(4000, 2)), columns=["risk", "term"])
    exposure = np.where(X["term"] > 0.5, 1, 0.2)
    claims = rng.poisson(exposure * np.where(X["risk"] > 0.6, 3, 1))
    (step,) = lens_of(X, claims, exposure=exposure).thresholds().table.itertuples()
    assert (step.feature, step.kind) == ("risk", "step")
    assert step.step == pytest.approx(2, abs=3 * step.std_error)


def test_iris_has_its_petal_thresholds_and_the_maps_show_them():
    X, y = load_iris(return_X_y=True, as_frame=True)
    lens = fl.Lens(RandomForestClassifier(50, random_state=0).fit(X, y), train=(X, y))
    table = lens.thresholds().table
    assert set(table.query("kind == 'step' and output == 0")["value"].round(2)) == {0.8, 2.45}
    assert {1.75, 4.85} <= set(table.query("output == 2")["value"].round(2))
    assert "2.45 (1.9 to 3)" in [text.get_text() for text in lens.split_map().plot(2).texts]
    assert lens.pair_map(2, 3).plot().get_legend_handles_labels()[1] == ["0", "1", "2"]


@pytest.mark.parametrize("draw", [fl.datasets.additive, fl.datasets.with_outlier])
def test_lines_and_an_outlier_give_trends_and_no_step(draw):
    table = lens_of(*draw(), 100).thresholds().table
    assert sorted(zip(table["feature"], table["kind"], strict=True)) == [
        ("A", "trend"),
        ("B", "trend"),
    ]


def test_no_cut_that_one_paper_earns_is_a_step_in_the_alloys():
    X, hardness, paper = real_data.alloys()
    table = lens_of(X.fillna(0), hardness, 100, groups=paper).thresholds().table
    assert set(table["kind"]) == {"trend"}
    assert table.set_index("feature")["value"]["Al"] == pytest.approx(11.5, abs=0.5)


def test_the_scan_is_least_squares_at_every_cut():
    rng = np.random.default_rng(0)
    x, y = rng.integers(30, size=200) * 1.0, rng.normal(size=200)
    profile = Profile(x, y, rng.uniform(0.5, 2, 200), None)
    root = np.sqrt(profile.weights)

    def misfit(*more):
        design = np.column_stack([x**0, x, x**2, x > profile.values[20], *more])
        return np.linalg.lstsq(design * root[:, None], y * root, rcond=None)[1][0]

    gains = [misfit() - misfit(x > profile.values[cut]) for cut in range(4, 16)]
    np.testing.assert_allclose(profile.scan([20], 3).gain[4:16, 0], gains, atol=1e-8)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(1, 300),
    st.sampled_from([2, 3, 5, 9, 40, 10**6]),
    st.floats(0, 3),
    st.integers(0, 99),
)
def test_steps_follow_the_units_and_not_the_order_of_rows(n_rows, n_values, noise, seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.integers(n_values, size=n_rows) * 1.0, rng.uniform(0.5, 2, n_rows)
    y, order = 5 * (x > n_values / 2) + noise * rng.normal(size=n_rows), rng.permutation(n_rows)
    steps = find_steps(x, y, weights).steps
    again = find_steps(4 * x[order], 7 - 2 * y[order], 8 * weights[order]).steps
    assert all(step.lower < step.value < step.upper for step in steps)
    np.testing.assert_allclose(
        [(4 * step.value, -2 * step.size) for step in steps],
        [(step.value, step.size) for step in again],
    )


@pytest.mark.parametrize("shape", [np.sqrt, np.square, np.log, np.sin, np.negative])
def test_a_curve_without_noise_is_no_staircase(shape):
    x = np.random.default_rng(0).lognormal(sigma=0.7, size=3000)
    assert find_steps(x, shape(x), np.ones(3000)).steps == []


def test_levels_fall_into_their_true_groups(lens):
    result = lens.level_groups("kind")
    table = result.table.set_index("level")
    assert table["group"].to_dict() == {"a": 0, "b": 1, "c": 0, "d": 0, "e": 1, "f": 0}
    assert table["effect"]["b"] - table["effect"]["a"] == pytest.approx(1.5, abs=0.2)
    assert table["effect"] @ table["share"] == pytest.approx(0, abs=1e-9)
    for ticks in (result.plot().get_yticklabels(), lens.split_map().plot("kind").get_xticklabels()):
        assert [tick.get_text() for tick in ticks] == table.index.tolist()


@pytest.mark.parametrize("clustered", [False, True])
def test_levels_that_are_alike_are_seldom_parted(clustered):
    rng, parted = np.random.default_rng(0), []
    for _ in range(400):
        clusters = np.arange(600) // (6 if clustered else 1)
        codes = np.unique(rng.geometric(0.15, 600)[clusters], return_inverse=True)[1]
        y = rng.normal(size=600)[clusters] + rng.normal(size=600)
        means, variances, _ = level_means(codes, y, np.ones(600), clusters if clustered else None)
        parted.append(merge_levels(means, variances).max() > 0)
    assert np.mean(parted) <= 0.05


def test_each_kind_of_feature_is_sent_to_its_own_method(lens):
    with pytest.raises(fl.NotApplicableError, match=r"level_groups\('kind'\)"):
        lens.thresholds("kind")
    with pytest.raises(fl.NotApplicableError, match=r"thresholds\('whole'\)"):
        lens.level_groups("whole")


def test_equal_gain_has_equal_area_in_every_panel(lens):
    maps = lens.split_map(judge=False)
    areas = []
    for ax in maps.plot():
        corners = [path.vertices for path in ax.collections[0].get_paths()]
        areas.append(sum(np.ptp(each, axis=0).prod() for each in corners) / np.ptp(ax.get_xlim()))
    ratios = np.array(areas) / maps.totals["gain"]
    np.testing.assert_allclose(ratios, ratios[0])
    whole = maps.plot("whole").collections[0].get_paths()
    tallest = max(path.vertices[:, 1].max() for path in whole)
    assert tallest < maps.table.query("feature == 'whole'")["share"].max() / 3
