"""What-ifs change the user's own column, and run whatever steps come after it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import forest_lens as fl
from tests.one_cause import numbers, top


def _behind(step, X, y):
    step = FunctionTransformer(step) if callable(step) else step
    return make_pipeline(step, RandomForestRegressor(20, min_samples_leaf=3, random_state=0)).fit(
        X, y
    )


def loans(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": rng.integers(1, 50, 400),
            "income": rng.uniform(20, 100, 400),
            "kind": rng.choice(["car", "home"], 400),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, 400), "D"),
        }
    )
    return X, 10 * X["debt"] / X["income"] + X["day"].dt.month / 2 + rng.normal(size=400) / 2


def _derived(X):
    made = {
        "ratio": X["debt"] / X["income"],
        "month": X["day"].dt.month,
        "kind": X["kind"] == "car",
    }
    return X.drop(columns="day").assign(**made)


@pytest.fixture(scope="module")
def derived():
    model = _behind(_derived, *loans(0))
    return model, fl.Lens(model, train=loans(0), test=loans(1))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("debt", [1, 20.5, 49]),
        ("kind", ["car", "home"]),
        ("day", [pd.Timestamp("2021-02-01"), pd.Timestamp("2021-11-30 12:00")]),
    ],
)
def test_dependence_is_the_pipelines_own_mean(derived, name, values):
    (model, lens), (X, _) = derived, loans(0)
    expected = np.array([model.predict(X.assign(**{name: value})) for value in values])
    result = lens.partial_dependence(name, grid=values, ice=True)
    np.testing.assert_allclose(result.table["prediction"], expected.mean(axis=1))
    np.testing.assert_allclose(result.curves[name][:, :, 0], expected.T)
    pair = lens.pair_dependence(name, "income", grid=(values, [30.0]))
    both = [model.predict(X.assign(**{name: value}, income=30.0)).mean() for value in values]
    np.testing.assert_allclose(pair.table["prediction"], both)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_date_keeps_its_own_values_in_tables_and_plots(zone):
    X, y = loans(0)
    X["day"] = X["day"].dt.tz_localize(zone)
    result = fl.Lens(_behind(_derived, X, y), train=(X, y)).partial_dependence("day", grid=5)
    assert result.table["date"].isin(X["day"]).all()
    assert "2022" in str(result.plot().get_xticklabels())


def test_stability_and_one_way_charts_run_the_step(derived):
    (model, lens), (X, _) = derived, loans(1)
    changes = {"debt": X["debt"] * 2, "day": X["day"] + pd.DateOffset(months=1)}
    for name, how in {"debt": {"factor": 2}, "day": {"shift": pd.DateOffset(months=1)}}.items():
        expected = model.predict(X.assign(**{name: changes[name]})) - model.predict(X)
        np.testing.assert_allclose(lens.stability(name, **how).rows["change"], expected, atol=1e-9)
    chart = lens.observed_vs_modelled("debt", bins=3).table
    expected = [model.predict(X.assign(debt=value)).mean() for value in chart["value"]]
    np.testing.assert_allclose(chart["partial_dependence"], expected)


@pytest.mark.parametrize("on", ["test", "oob"])
def test_shuffling_a_column_shuffles_all_that_is_made_from_it(derived, on):
    importance = derived[1].permutation_importance(on=on).table.set_index("feature")["importance"]
    X, y = loans(1)
    shuffled = [
        X.assign(debt=X["debt"].sample(frac=1, random_state=k).to_numpy()) for k in range(9)
    ]
    errors = [np.mean((derived[0].predict(rows) - y) ** 2) for rows in (X, *shuffled)]
    assert set(importance.index) == set(X)
    assert importance["debt"] == pytest.approx(np.mean(errors[1:]) - errors[0], rel=0.2)


def test_an_output_of_a_step_is_changed_only_under_its_own_name(derived):
    model, lens = derived
    made = _derived(loans(0)[0])
    expected = model[-1].predict(made.assign(ratio=0.5)).mean()
    assert lens.partial_dependence("ratio", grid=[0.5]).table["prediction"][0] == pytest.approx(
        expected
    )
    assert set(lens.forest.schema.names) == {
        "debt",
        "income",
        "ratio",
        "month",
        "functiontransformer__kind",
    }
    assert "functiontransformer__debt" in fl.Lens(model).forest.schema.names


def test_a_logarithm_that_keeps_the_columns_name_is_read_in_the_users_units():
    X, y = loans(0)
    X = X[["debt", "income"]]
    model = _behind(lambda X: X.assign(income=np.log(X["income"])), X, y)
    lens = fl.Lens(model, train=(X, y))
    curve = lens.partial_dependence("income", grid=4).table
    assert curve["value"].isin(X["income"]).all()
    expected = [model.predict(X.assign(income=value)).mean() for value in curve["value"]]
    np.testing.assert_allclose(curve["prediction"], expected)
    assert "income" not in lens.split_map().totals["feature"].tolist()


@pytest.mark.parametrize(
    ("step", "form"), [(PCA(3), np.asarray), (TruncatedSVD(3, random_state=0), sparse.csr_matrix)]
)
def test_an_array_is_changed_in_its_own_columns(step, form):
    X, y = numbers(0, 300)
    X = X.to_numpy() * [1, 1, 3, 1]
    model = _behind(step, form(X), y)
    lens = fl.Lens(model, test=(form(X), y))
    assert top(lens.permutation_importance(1)) == "x2"
    expected = model.predict(form(np.where([0, 0, 1, 0], 1.0, X))).mean()
    assert lens.partial_dependence(2, grid=[1.0]).table["prediction"][0] == pytest.approx(expected)


def test_a_column_of_texts_is_never_tried_at_every_text():
    X, y = numbers(0, 300)
    X["note"] = [f"word{row % 7} item{row}" for row in range(300)]
    columns = make_column_transformer((CountVectorizer(min_df=2), "note"), remainder="passthrough")
    lens = fl.Lens(_behind(columns, X, y), train=(X, y))
    assert len(lens.partial_dependence("note", grid=5).table) == 5
    assert top(lens.permutation_importance(1)) == "cause"


def test_the_report_shows_effects_in_the_users_columns(derived):
    sections = derived[1].report(["effects", "pairs", "pricing"]).sections
    assert not any(section.notes for section in sections)
    shown = str(sections[0].figures[0].tables[0])
    assert "day" in shown
    assert "ratio" not in shown
