import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor

import forest_lens as fl
from tests import forests

pytestmark = pytest.mark.filterwarnings("ignore:Too few trees")


def draw(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, 3 * X[:, 0] + rng.normal(size=n_rows)


def corrected(result):
    return (result.jackknife["uncorrected"] - result.jackknife["correction"]).to_numpy()


@pytest.mark.parametrize(("n_rows", "n_trees"), [(40, 400), (200, 100)])
def test_variances_match_the_published_formulas(n_rows, n_trees):
    (X, y), new = draw(n_rows, 0), draw(20, 1)[0]
    model = RandomForestRegressor(n_trees, max_depth=3, random_state=0).fit(X, y)
    bags = np.array([np.bincount(drawn, minlength=n_rows) for drawn in model.estimators_samples_])
    own = np.array([tree.predict(new) for tree in model.estimators_])
    e, bias = own - own.mean(axis=0), n_rows * own.var(axis=0) / n_trees
    lens = fl.Lens(model, train=(X, y))
    result = lens.confidence_intervals(new)
    parts = result.jackknife
    covariances = (bags - bags.mean(axis=0)).T @ e / n_trees
    np.testing.assert_allclose(parts["uncorrected"], (covariances**2).sum(axis=0))
    np.testing.assert_allclose(parts["correction"], bags.var(axis=0, ddof=1).mean() * bias)
    estimate, noise = corrected(result), parts["noise"].to_numpy()
    low, high = -estimate / noise, (bags.var() * own.var(axis=0) - estimate) / noise
    mean = stats.truncnorm.mean(low, high, estimate, noise)
    np.testing.assert_allclose(result.table["std_error"] ** 2, mean, rtol=0.02)
    parts = lens.confidence_intervals(new, method="jackknife").jackknife
    without = np.array([e[counts == 0].mean(axis=0) for counts in bags.T])
    np.testing.assert_allclose(parts["uncorrected"], (1 - 1 / n_rows) * (without**2).sum(axis=0))
    np.testing.assert_allclose(parts["correction"], (np.e - 1) * bias, rtol=0.06)


@pytest.mark.parametrize("method", ["infinitesimal", "jackknife"])
@pytest.mark.parametrize("bags", ["bootstrap", "subsample", "groups"])
def test_a_bagged_mean_has_the_standard_error_of_a_mean(bags, method):
    X, y = np.zeros((30, 1)), draw(30, 0)[1]
    expected = y.std(ddof=1) / np.sqrt(30)
    if bags == "subsample":
        model = BaggingRegressor(None, 800, max_samples=0.5, bootstrap=False, random_state=0)
        model.fit(X, y)
    else:
        copies = 4 if bags == "groups" else 1
        X, y, groups = X.repeat(copies, 0), y.repeat(copies), np.arange(30).repeat(copies)
        model = fl.ForestRegressor(2000).fit(X, y, groups=groups if copies > 1 else None)
    table = fl.Lens(model, train=(X, y)).confidence_intervals(X[:1], method=method).table
    assert table["std_error"].item() == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("classes", [False, True])
def test_variances_track_those_seen_over_refits(classes):
    new, tables = draw(50, 999)[0], []
    for seed in range(20):
        X, y = draw(60, seed)
        kind, y = (fl.ForestClassifier, y > 1.5) if classes else (fl.ForestRegressor, y)
        model = kind(400, min_samples_leaf=5, n_jobs=1, random_state=seed).fit(X, y)
        tables.append(fl.Lens(model, train=(X, y)).confidence_intervals(new).table)
    seen = np.var([table["prediction"] for table in tables], axis=0, ddof=1)
    claimed = np.mean([table["std_error"] ** 2 for table in tables], axis=0)
    assert 2 / 3 < claimed.mean() / seen.mean() < 3 / 2


@given(st.integers(0, 39))
def test_a_row_gets_the_same_error_in_any_batch(row):
    lens, (X, _) = forests.case("regression").lens, forests.fresh_rows("regression")
    alone = lens.confidence_intervals(X.iloc[[row]]).table["std_error"].item()
    assert alone == pytest.approx(lens.confidence_intervals(X).table["std_error"].iloc[row], 1e-9)


def test_errors_follow_the_targets_units():
    (X, y), errors = draw(200, 0), []
    for target in (y, y / 1024 + 1000):
        model = fl.ForestRegressor(50, min_samples_leaf=20).fit(X, target)
        errors.append(fl.Lens(model, train=X).confidence_intervals(X).table["std_error"])
    np.testing.assert_allclose(errors[1] * 1024, errors[0], rtol=1e-6)


def test_few_trees_give_a_warning_and_no_negative_variance():
    X, y = draw(150, 0)
    with pytest.warns(UserWarning, match="Too few trees"):
        few = fl.Lens(fl.ForestRegressor(30).fit(X, y), train=X).confidence_intervals(X)
    assert corrected(few).min() < 0 < few.table["std_error"].min()
    with warnings.catch_warnings(action="error"):
        many = fl.Lens(fl.ForestRegressor(3000).fit(X, y), train=X).confidence_intervals(X)
    np.testing.assert_allclose(many.table["std_error"] ** 2, corrected(many), rtol=0.02)


@pytest.mark.parametrize("name", forests.NAMES)
def test_every_forest_gets_errors_or_is_told_that_it_has_no_bags(name):
    case, (X, _) = forests.case(name), forests.fresh_rows(name)
    if case.lens.forest.bags is None:
        with pytest.raises(ValueError, match="needs each tree's bag"):
            case.lens.confidence_intervals(X)
        return
    result = case.lens.confidence_intervals(X)
    table = result.table
    np.testing.assert_allclose(table["prediction"], forests.response(case.model, X).ravel())
    assert table["prediction"].between(table["lower"], table["upper"]).all()
    if case.lens.forest.is_classifier:
        assert 0 <= table["lower"].min() < table["upper"].max() <= 1 + 1e-12
    assert "Too few trees" in result.plot().get_title()
