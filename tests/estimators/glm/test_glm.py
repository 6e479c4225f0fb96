"""The stepwise GLM, against statsmodels and against known answers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import forest_lens as fl

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(sm.families.links.Log(), 1.5),
    "normal": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
}


def rows(family, n_rows=1500, seed=0):
    """Three fields that matter and one that does not, a target, and whole weights."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            name: rng.choice(list("pqrs")[:k], n_rows)
            for name, k in zip("abn", (4, 2, 3), strict=True)
        }
    )
    X["x"] = rng.normal(40, 10, n_rows)
    linear = 0.9 * (X["a"] == "q") - 0.6 * (X["b"] == "p") + 0.03 * (X["x"] - 40)
    mean = np.exp(linear)
    y = {
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(2, 500 * mean),
        "tweedie": rng.gamma(2 * rng.poisson(mean), 300),
        "normal": rng.normal(1000 + 50 * linear, 40),
        "binomial": rng.binomial(1, special.expit(linear)),
    }[family]
    return X, y, rng.integers(1, 4, n_rows)


def _statsmodels(family, X, y, terms, **options):
    formula = " + ".join(["y ~ 1", *terms])
    return smf.glm(formula, X.assign(y=y), family=FAMILIES[family], **options).fit(tol=1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_coefficients_deviances_and_errors_match_statsmodels(family):
    X, y, weights = rows(family)
    glm = fl.StepwiseGLM(family, linear="x", significance=1).fit(X, y, weights)
    table = glm.relativities_
    bases = table[table["is_base"]].set_index("feature")["level"]
    terms = [
        f"C({f}, Treatment({bases[f]!r}))" if f in bases else "I(x - 40)" for f in glm.selected_
    ]
    fits = [_statsmodels(family, X, y, terms[:k], freq_weights=weights) for k in range(5)]
    assert_allclose(glm.steps_["deviance"], [fit.deviance for fit in fits], rtol=1e-7)
    free = table[~table["is_base"]]
    named = dict(zip(glm.selected_, terms, strict=True))
    keys = [named[f] + (f"[T.{level}]" if f in bases else "") for f, level in free.values[:, :2]]
    assert_allclose(free["coefficient"], fits[-1].params[keys], atol=1e-6)
    assert_allclose(free["std_error"], fits[-1].bse[keys], rtol=1e-5)
    assert glm.intercept_ == pytest.approx(fits[-1].params["Intercept"])
    assert_allclose(glm.predict(X), fits[-1].fittedvalues, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_fields_enter_as_if_every_candidate_were_refitted(family):
    X, y, _ = rows(family, seed=1)
    X["x"] = np.digitize(X["x"], [30, 40, 50]).astype(str)
    glm = fl.StepwiseGLM(family).fit(X, y)
    chosen = []
    for _ in range(3):
        unit = _statsmodels(family, X, y, chosen).scale
        fits = {f: _statsmodels(family, X, y, [*chosen, f]) for f in X if f not in chosen}
        chosen.append(min(fits, key=lambda f: fits[f].deviance / unit + 2 * fits[f].df_model))
    assert glm.selected_ == chosen
    assert "n" not in chosen


def test_a_plan_matches_a_case_worked_by_hand():
    X = pd.DataFrame({"use": ["home", "home", "work", "work"], "age": [20, 50, 20, 50]})
    glm = fl.StepwiseGLM().fit(X, [200, 400, 300, 300], exposure=[1000, 4000, 1000, 2000])
    table = glm.relativities_
    assert table["level"].tolist() == ["20", "50", "home", "work"]
    assert_allclose(table[["weight", "relativity"]].T, [[2e3, 6e3, 5e3, 3e3], [2, 1, 1, 1.5]])
    assert glm.base_rate_ == pytest.approx(0.1)
    assert (glm.n_levels_, glm.degrees_of_freedom_, glm.price_points_) == (4, 2, 4)
    steps = glm.steps_
    assert steps["deviance"].iloc[-1] == pytest.approx(0, abs=1e-8)
    assert steps.at[2, "p_value"] == pytest.approx(
        stats.chi2.sf(steps.at[1, "deviance"], 1), 1e-5, 0
    )


@given(st.sampled_from(list(FAMILIES)), st.integers(0, 100))
def test_whole_weights_equal_repeated_rows(family, seed):
    X, y, weights = rows(family, 120, seed)
    weights -= 1
    weighted = fl.StepwiseGLM(family, bins=4).fit(X, y, weights)
    repeated = fl.StepwiseGLM(family, bins=4).fit(X.loc[X.index.repeat(weights)], y.repeat(weights))
    pd.testing.assert_frame_equal(weighted.steps_, repeated.steps_, rtol=1e-3)
    pd.testing.assert_frame_equal(weighted.relativities_, repeated.relativities_, atol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "tweedie"])
def test_exposure_equals_rates_with_weights_in_any_unit(family):
    X, y, weights = rows(family)
    years = weights / 3
    glm = fl.StepwiseGLM(family).fit(X, y, exposure=years)
    assert_allclose(fl.StepwiseGLM(family).fit(X, y / years, years).predict(X), glm.predict(X))
    daily = fl.StepwiseGLM(family).fit(X, y, exposure=365 * years)
    assert_allclose(365 * daily.predict(X), glm.predict(X))
    assert_allclose(daily.steps_["p_value"], glm.steps_["p_value"], rtol=1e-4)


@pytest.mark.parametrize("size", [1, 700], ids=["counts", "whole amounts"])
def test_noise_is_admitted_no_more_often_than_chance(size):
    rng = np.random.default_rng(0)
    fits = [
        fl.StepwiseGLM(bins=4).fit(rng.random((800, 8)), size * rng.poisson(0.3, 800))
        for _ in range(40)
    ]
    assert sum(bool(glm.selected_) for glm in fits) <= 5


def test_a_level_without_claims_is_cheap_but_not_free():
    X = pd.DataFrame({"zone": ["safe"] * 600 + ["town"] * 400 + ["new"]})
    y = np.r_[np.zeros(600), np.arange(400) < 40, 0]
    glm = fl.StepwiseGLM().fit(X, y)
    levels = glm.relativities_.set_index("level")
    assert levels["is_base"].idxmax() == "town"
    expected_claims = np.array([600, 1]) * glm.base_rate_
    assert_allclose(levels["relativity"][["safe", "new"]], 0.5 / (0.5 + expected_claims), 1e-6)
    assert glm.predict(X).sum() == pytest.approx(40)


def test_separable_classes_get_finite_odds():
    X = pd.DataFrame({"side": ["left", "right"] * 50})
    probabilities = fl.StepwiseGLM("binomial").fit(X, [0, 1] * 50).predict_proba(X[:2])
    assert 0.95 < probabilities[0, 0] < 0.999
    assert 0.95 < probabilities[1, 1] < 0.999


def test_a_nested_field_costs_only_the_degrees_of_freedom_that_it_adds():
    X, y, _ = rows("poisson")
    X = X.assign(coarse=X["a"].isin(["p", "q"]), copy=X["a"])[["coarse", "a", "copy"]]
    glm = fl.StepwiseGLM(include="coarse", significance=1).fit(X, y)
    assert glm.selected_ == ["coarse", "a"]
    assert glm.steps_["df"].tolist() == [0, 1, 2]
    assert (glm.price_points_, glm.price_points_used_) == (8, 4)
    assert_allclose(glm.predict(X), pd.Series(y).groupby(X["a"]).transform("mean"))


def test_missing_values_and_thin_levels_have_rates_of_their_own():
    X = pd.DataFrame({"make": list("aaaabbbcd") + [None] * 3, "age": [1, 2, 3, np.nan] * 3})
    y = np.array([1, 1, 1, 1, 2, 2, 2, 3, 5, 7, 7, 7])
    glm = fl.StepwiseGLM(include="make", max_fields=1, max_levels=4).fit(X, y)
    assert glm.relativities_["level"].tolist() == ["a", "b", "(missing)", "(other)"]
    new = pd.DataFrame({"make": ["c", "never seen", None], "age": 1})
    assert_allclose(glm.predict(new), [4, 4, 7])
    for options in ({"bins": [0, 2, 2.5, 9]}, {"linear": "age"}):
        glm = fl.StepwiseGLM(include="age", max_fields=1, **options).fit(X, y)
        assert glm.predict(X)[3] == pytest.approx(y[3::4].mean())


def test_what_training_never_saw_is_rated_at_the_base_with_a_warning():
    X = pd.DataFrame({"make": list("abbb")})
    glm = fl.StepwiseGLM(include="make").fit(X, [4, 1, 1, 1])
    with pytest.warns(UserWarning, match="2 row.*base level"):
        assert_allclose(glm.predict(pd.DataFrame({"make": ["z", None, "a"]})), [1, 1, 4])


def test_the_order_and_type_of_columns_have_no_say():
    X, y, _ = rows("gamma")
    expected = fl.StepwiseGLM("gamma").fit(X, y).predict(X)
    for other in (X.iloc[:, ::-1], X.astype({"a": "category", "x": object}), pl.from_pandas(X)):
        glm = fl.StepwiseGLM("gamma").fit(other, y)
        assert_allclose([glm.predict(X), glm.predict(other)], [expected] * 2)


def test_the_simulators_relativities_are_recovered():
    X, counts, exposure = fl.datasets.claims(60_000, interaction=1)
    glm = fl.StepwiseGLM(linear=["age", "bonus", "power"]).fit(X, counts, exposure=exposure)
    table = glm.relativities_.query("not is_base").sort_values(["feature", "level"])
    truth = np.log([0.99, 0.94, 1.2, 1.002, 1.5, 0.75, 1.15])
    assert (abs(table["coefficient"] - truth) < 3 * table["std_error"]).all()


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"family": "cauchy"}, {}, "family"),
        ({"family": "tweedie", "power": 0.5}, {}, "power"),
        ({"family": "gamma"}, {}, "zero or negative"),
        ({"family": "binomial"}, {}, "from 0 to 1"),
        ({"linear": "use"}, {}, "has levels"),
        ({"include": "usr"}, {}, "Did you mean 'use'"),
        ({"significance": 5}, {}, "significance"),
        ({"dispersion": 0}, {}, "dispersion"),
        ({}, {"y": [0, -1, 2]}, "negative"),
        ({}, {"y": [0, 0, 0]}, "zero throughout"),
        ({}, {"exposure": [1, 0, 1]}, "zero or negative"),
        ({}, {"X": [[1], [np.inf], [2]]}, "infinite"),
    ],
)
def test_bad_input_is_refused(options, given, message):
    arguments = {"X": pd.DataFrame({"use": list("aab")}), "y": [0, 1, 2]} | given
    with pytest.raises(ValueError, match=message):
        fl.StepwiseGLM(**options).fit(**arguments)
