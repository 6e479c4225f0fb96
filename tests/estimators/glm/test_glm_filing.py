"""Tables, constraints, bases, offsets and exports, against statsmodels and SciPy."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.base import clone

import forest_lens as fl
from tests.estimators.glm.test_glm import FAMILIES, rows

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

X, COUNTS, EXPOSURE = fl.datasets.claims(6000)
YOUNG_AND_FAST = {("age", "power"): {"age": [35], "power": [90]}}


def only(*fields, family="poisson", **options):
    return fl.StepwiseGLM(family, include=list(fields), max_fields=len(fields), **options)


def fit(model, X=X):
    return model.fit(X, COUNTS, exposure=EXPOSURE)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_table_with_chosen_bases_and_an_offset_matches_statsmodels(family):
    X, y, _ = rows(family)
    offset = np.sin(X["x"]) * (30 if family == "normal" else 0.3)
    options = {"interactions": [("a", "b")], "base_levels": {"a": "p", "b": "p"}}
    glm = only("a", "b", family=family, **options).fit(X, y, offset=offset)
    peer = smf.glm("y ~ a * b", X.assign(y=y), family=FAMILIES[family], offset=offset).fit(
        tol=1e-13
    )
    free = glm.relativities_.dropna(subset="std_error")
    assert_allclose(np.r_[glm.intercept_, free["coefficient"]], peer.params, 1e-5)
    assert_allclose(free["std_error"], peer.bse[1:], 1e-5)
    assert_allclose(glm.predict(X, offset=offset), peer.mu, 1e-6)
    limits = glm.rating_table(0.9).dropna(subset="lower")[["lower", "upper"]][1:]
    expected = peer.conf_int(0.1)[1:]
    assert_allclose(limits, expected if family == "normal" else np.exp(expected), 1e-4)
    assert (glm.aliased_, glm.interactions_, glm.price_points_) == ([], [("a", "b")], 8)


def test_a_table_with_its_own_bands_adds_its_cuts_to_the_plan():
    glm = fit(only("age", "power", bins={"age": [50]}, linear="power", interactions=YOUNG_AND_FAST))
    formula = "y ~ I(age >= 50) + power + I(age < 35) * I(power >= 90)"
    peer = smf.glm(formula, X.assign(y=COUNTS), family=FAMILIES["poisson"], exposure=EXPOSURE).fit()
    assert_allclose(glm.predict(X) * EXPOSURE, peer.mu, 1e-6)
    assert glm.degrees_of_freedom_ == peer.df_model


def test_groups_give_cluster_robust_errors():
    groups = np.arange(len(X)) // 3
    glm = only("fuel").fit(fl.Data(X, COUNTS, exposure=EXPOSURE, groups=groups))
    design = sm.add_constant(1.0 * (X["fuel"] == "diesel"))
    peer = sm.GLM(COUNTS, design, FAMILIES["poisson"], exposure=EXPOSURE)
    errors = peer.fit(cov_type="cluster", cov_kwds={"groups": groups}).bse
    assert glm.relativities_["std_error"].max() == pytest.approx(errors["fuel"], 1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_monotone_fit_matches_a_constrained_optimiser(family):
    X, y, _ = rows(family, 600)
    cuts = [30, 33, 36, 38, 40, 42, 44, 47, 50]
    glm = only("x", "b", family=family, bins={"x": cuts}, monotonic={"x": 1}).fit(X, y)
    design = np.column_stack([np.ones(len(X)), X["b"] == "p", X[["x"]].to_numpy() >= cuts])
    peer = sm.GLM(y, design, FAMILIES[family])
    start = np.r_[peer.family.link(y.mean()), np.zeros(len(cuts) + 1)]
    best = optimize.minimize(
        lambda b: peer.family.deviance(y, peer.predict(b)) / glm.deviance_, start,
        bounds=[(None, None)] * 2 + [(0, None)] * len(cuts), method="SLSQP", tol=1e-15,
        options={"maxiter": 500},
    )  # fmt: skip
    assert best.fun == pytest.approx(1, abs=1e-7)
    assert_allclose(glm.predict(X), peer.predict(best.x), 2e-3)
    assert glm.degrees_of_freedom_ == 1 + np.count_nonzero(best.x[2:] > 1e-5) < len(cuts) + 1


def test_tied_bands_have_the_errors_of_the_merged_band():
    bins = {"age": [22, 26, 30, 35, 40, 45, 50, 55, 60, 65]}
    table = fit(
        only("age", bins=bins, monotonic={"age": -1}, base_levels={"age": 18})
    ).relativities_
    apart = table.drop_duplicates("coefficient")
    merged = fit(only("age", bins={"age": apart["start"][1:]}, base_levels={"age": 18}))
    assert len(apart) < len(table)
    columns = ["coefficient", "std_error"]
    assert_allclose(apart[columns], merged.relativities_[columns], 1e-6)


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([-1, 1]), st.sampled_from([None, "power"]))
def test_a_monotone_field_keeps_its_direction_in_every_table(seed, direction, linear):
    X, counts, exposure = fl.datasets.claims(1500, interaction=0.3, random_state=seed)
    tables = YOUNG_AND_FAST | {("fuel", "power"): {"power": [70, 100]}}
    glm = only("age", "power", "fuel", bins=5, linear=linear, interactions=tables)
    glm.set_params(monotonic={"power": direction}).fit(X, counts, exposure=exposure)
    grid = X[:40].drop(columns="power").merge(pd.Series(range(20, 200, 5), name="power"), "cross")
    assert (direction * np.diff(glm.predict(grid).reshape(40, -1))).min() > -1e-9


def test_an_ordered_category_can_be_monotone():
    order = pd.CategoricalDtype(["town", "country", "suburb", "city"], ordered=True)
    glm = fit(only("region", monotonic={"region": 1}), X.astype({"region": order}))
    town, country, suburb, city = glm.relativities_["relativity"]
    assert town == country < suburb < city


def test_fixed_relativities_are_an_offset_that_stays_in_the_table():
    glm = fit(only("region", fixed={"bonus": {0: 1.0, 3: 0.8, 6: 0.6, 50: 0.1}}))
    factors = np.select([X["bonus"] < 3, X["bonus"] < 6], [1.0, 0.8], 0.6)
    data = fl.Data(X, COUNTS, exposure=EXPOSURE, offset=np.log(EXPOSURE * factors))
    peer = smf.glm("y ~ region", X.assign(y=COUNTS), family=FAMILIES["poisson"], offset=data.offset)
    assert_allclose(glm.predict(X) * EXPOSURE, peer.fit().mu, 1e-7)
    assert_allclose(
        glm.rating_table().query("feature == 'bonus'")["relativity"], [1, 0.8, 0.6, 0.1]
    )
    by_offset = only("region").fit(data)
    assert_allclose(by_offset.predict(data), glm.predict(X))
    assert by_offset.score(data) == pytest.approx(glm.score(X, COUNTS, exposure=EXPOSURE))
    with pytest.raises(fl.NotApplicableError, match="fitted with an `offset`"):
        by_offset.predict(X)
    with pytest.raises(fl.NotApplicableError, match=r"np.log\(exposure \* relativity\)"):
        only("region").fit(X, COUNTS, exposure=EXPOSURE, offset=np.log(factors))


@pytest.mark.parametrize(
    "bands",
    [
        [(18, 25), (25, 40), (40, 99)],
        [(25, 39), (18, 24), (40, 99)],
        pd.IntervalIndex.from_breaks([18, 25, 40, 99], closed="left"),
    ],
)
def test_bands_can_be_given_by_their_ends(bands):
    assert fit(only("age", bins={"age": bands})).relativities_["start"][1:].tolist() == [25, 40]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic": {"agee": 1}}, "`monotonic` names an unknown field.*'agee'"),
        ({"monotonic": {"age": 2}}, "1 to rise"),
        ({"monotonic": {"region": 1}}, "no order"),
        ({"monotonic": ["age"]}, "dictionary"),
        ({"bins": {"age": [(18, 30), (25, 99)]}}, "overlap"),
        ({"bins": {"age": [(18, 30), (35, 99)]}}, "leave out"),
        ({"base_levels": {"region": "moon"}}, "'moon'.*levels"),
        ({"base_levels": {"age": 30}, "linear": "age"}, "no base level"),
        ({"interactions": ("age", "power")}, "pairs"),
        ({"interactions": [("age", "wheels")]}, "unknown field"),
        ({"interactions": [("age", "fuel"), ("fuel", "age")]}, "repeats"),
        ({"interactions": [("age", "fuel")], "linear": "age"}, "needs bands"),
        ({"interactions": {("age", "fuel"): {"power": 2}}}, "those two fields"),
        ({"fixed": {"fuel": {"diesel": 1.2}}}, "no relativity for 'petrol'"),
        ({"fixed": {"fuel": {"diesel": 0, "petrol": 1}}}, "positive"),
        ({"fixed": {"age": {0: 1}}, "monotonic": {"age": 1}}, "in `fixed`"),
    ],
)
def test_a_setting_that_cannot_apply_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        fit(fl.StepwiseGLM(**options))


def by_hand(table, policy):
    def matches(name, level, start, end):
        value = policy[name]
        if pd.isna(value):
            return level == "(missing)"
        if isinstance(value, str):
            return value == level
        is_band = pd.notna(start) or pd.notna(end)
        return is_band and not value < start and not value >= end

    rate = table["relativity"][0]
    for line in table[1:].itertuples():
        if pd.notna(getattr(line, "per_unit_above", None)):
            rate *= line.relativity ** (policy[line.feature] - line.per_unit_above)
        elif matches(line.feature, line.level, line.start, line.end) and (
            pd.isna(line.by) or matches(line.by, line.by_level, line.by_start, line.by_end)
        ):
            rate *= line.relativity
    return rate


@pytest.fixture(scope="module")
def awkward():
    names = {"city": "=A1", "suburb": "01", "town": "1", "country": "a, b"}
    policies = X.assign(region=X["region"].map(names), age=X["age"].mask(X.index % 17 == 0))
    glm = only(
        "age", "power", "region", "fuel", "vehicle_age", linear="vehicle_age",
        bins={"region": [["01", "a, b"]]}, fixed={"bonus": {0: 1.1, 4: 0.9}},
        interactions=YOUNG_AND_FAST | {("region", "fuel"): None},
    )  # fmt: skip
    return policies, fit(glm, policies)


def test_rating_by_hand_from_the_csv_gives_predict(awkward):
    policies, glm = awkward
    glm.to_csv(file := io.StringIO())
    assert '"\'=A1"' in file.getvalue()
    assert '"01"' in file.getvalue()
    text = file.getvalue().replace("'=", "=")
    table = pd.read_csv(io.StringIO(text), dtype={"level": str})
    rates = [by_hand(table, policy) for _, policy in policies[:60].iterrows()]
    assert_allclose(rates, glm.predict(policies[:60]), 1e-13)
    regions = table[(table["feature"] == "region") & table["by"].isna()].set_index("level")
    assert_allclose(regions["claims"].sort_index(), COUNTS.groupby(policies["region"]).sum())
    assert table["exposure"][0] == pytest.approx(EXPOSURE.sum())


def test_a_workbook_keeps_text_as_text_and_gives_predict(awkward):
    openpyxl = pytest.importorskip("openpyxl")
    policies, glm = awkward
    glm.to_excel(file := io.BytesIO())
    types = {cell.value: cell.data_type for cell in openpyxl.load_workbook(file).active["B"]}
    assert types["=A1"] == types["01"] == types["1"] == "s"
    table = pd.read_excel(file, dtype={"level": str})
    rates = [by_hand(table, policy) for _, policy in policies[:60].iterrows()]
    assert_allclose(rates, glm.predict(policies[:60]), 1e-13)


def test_a_plan_draws_each_field_and_table(awkward):
    glm = pickle.loads(pickle.dumps(awkward[1]))
    assert len(glm.plot()) == 8
    drawn = glm.plot("fuel").collections[0].get_segments()
    expected = glm.relativities_.query("feature == 'fuel'")["relativity"]
    assert_allclose([segment[0, 1] for segment in drawn], expected)


def test_the_picture_of_what_was_missed_holds_the_adjustment_after_credibility_and_the_cap():
    model = fit(fl.ResidualEnsemble(ensemble=fl.ForestRegressor(10, min_samples_leaf=200), cap=0.1))
    ax = model.plot_adjustment(fl.Data(X, exposure=EXPOSURE), "age", "fuel", bins={"age": [35]})
    cells = [X["age"] >= 35, X["fuel"]]
    means = (model.adjustment(X) * EXPOSURE).groupby(cells).sum() / EXPOSURE.groupby(cells).sum()
    assert_allclose(np.exp(ax.images[0].get_array()), means.unstack())
    assert np.ptp(means) > 0


COST = fl.datasets.claim_costs(X, COUNTS)


def test_frequency_times_severity_is_two_glms_on_common_bases_balanced_to_the_cost():
    frequency = only("region", "fuel", bins={"power": [100]}, base_levels={"region": "city"})
    plan = fl.FrequencySeverity(frequency, severity_fields=["region", "power"])
    plan = clone(plan).fit(X, COST, counts=COUNTS, exposure=EXPOSURE)
    data = X.assign(n=COUNTS, size=COST / COUNTS)
    claims = data[COUNTS > 0]
    counted = smf.glm(
        "n ~ region + fuel", data, family=FAMILIES["poisson"], exposure=EXPOSURE
    ).fit()
    sized = smf.glm(
        "size ~ region + I(power >= 100)", claims, family=FAMILIES["gamma"], var_weights=claims["n"]
    ).fit(tol=1e-12)
    product = counted.mu * sized.predict(data)
    assert_allclose(plan.predict(X) * EXPOSURE, product * COST.sum() / product.sum(), 1e-6)
    town = plan.relativities_.set_index("level").loc["town"]
    name = "region[T.town]"
    assert town["std_error"] == pytest.approx(np.hypot(counted.bse[name], sized.bse[name]), 1e-4)
    assert town["severity"] == pytest.approx(np.exp(sized.params[name]), 1e-5)
    totals = plan.rating_table().loc[0, ["exposure", "claims", "cost"]].tolist()
    assert_allclose(totals, [EXPOSURE.sum(), COUNTS.sum(), COST.sum()])


def test_a_combined_plan_rates_by_hand_even_where_a_level_has_no_claims(awkward):
    policies, glm = awkward
    policies = policies.assign(fuel=policies["fuel"].mask((COUNTS == 0) & (X.index < 20), "gas"))
    plan = fl.FrequencySeverity(glm, severity_fields=["fuel", "power"])
    plan = pickle.loads(pickle.dumps(plan.fit(policies, COST, counts=COUNTS, exposure=EXPOSURE)))
    table = plan.rating_table()
    rates = [by_hand(table, policy) for _, policy in policies[:40].iterrows()]
    assert_allclose(rates, plan.predict(policies[:40]), 1e-12)
    assert_allclose(table.query("feature == 'bonus'")["relativity"], [1.1, 0.9])


def test_plans_with_bands_of_their_own_multiply_into_one_table():
    frequency = only(
        "power", "region", "age", interactions=YOUNG_AND_FAST,
        bins={"power": [70, 120], "age": [50], "region": [["city", "suburb"]]},
    )  # fmt: skip
    severity = only(
        "power", "region", "age", family="gamma",
        bins={"power": [100], "age": [50], "region": [["suburb", "town", "country"]]},
        interactions={("age", "power"): {"age": [30, 60], "power": [100]}},
    )  # fmt: skip
    plan = fl.FrequencySeverity(frequency, severity).fit(X, COST, counts=COUNTS, exposure=EXPOSURE)
    plan, has = pickle.loads(pickle.dumps(plan)), COUNTS > 0
    sizes = clone(severity).fit(X[has], COST[has], exposure=COUNTS[has])
    product = fit(clone(frequency)).predict(X) * sizes.predict(X)
    assert_allclose(plan.predict(X), product * COST.sum() / (product @ EXPOSURE), 1e-6)
    table = plan.rating_table()
    rates = [by_hand(table, policy) for _, policy in X[:40].iterrows()]
    assert_allclose(rates, plan.predict(X[:40]), 1e-12)
    levels = plan.relativities_
    powers = levels.query("feature == 'power'")["level"].tolist()
    assert powers == ["under 70", "70 to 99", "100 to 119", "120 and over"]
    assert levels.groupby("feature")["is_base"].sum().eq(1).all()
    assert_allclose(table[1:].groupby(["feature", "by"], dropna=False)["cost"].sum(), COST.sum())


def test_a_severity_plan_keeps_the_direction_of_frequency():
    frequency = only("power", bins={"power": [80]}, monotonic={"power": -1})
    severity = only("power", family="gamma", bins={"power": [100]})
    plan = fl.FrequencySeverity(frequency, severity).fit(X, COST, counts=COUNTS, exposure=EXPOSURE)
    assert (np.diff(plan.relativities_["relativity"]) < 1e-9).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"severity": only("power")}, "gamma"),
        ({"severity": only("power", family="gamma"), "severity_fields": "age"}, "Leave out"),
        ({"severity": only("power", family="gamma", linear="power")}, "same form"),
    ],
)
def test_a_severity_plan_that_cannot_be_multiplied_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fl.FrequencySeverity(only("power"), **options).fit(X, COST, counts=COUNTS)


@pytest.mark.parametrize(("counts", "message"), [(None, "counts="), (COUNTS + 1, "without a cost")])
def test_counts_must_agree_with_the_costs(counts, message):
    with pytest.raises(ValueError, match=message):
        fl.FrequencySeverity().fit(X, COST, counts=counts)
