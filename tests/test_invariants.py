"""What must hold for any forest and any frame."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

import forest_lens as fl
from forest_lens.core import parallel
from tests.forests import response

MODELS = [
    RandomForestRegressor,
    RandomForestClassifier,
    ExtraTreesRegressor,
    fl.ForestRegressor,
    fl.ForestClassifier,
]


@st.composite
def fitted(draw):
    """A small forest, and the frame of ties, gaps, constants and labels that it was fitted on."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    kind, n_rows = draw(st.sampled_from(MODELS)), draw(st.integers(12, 60))
    makers = [
        lambda: rng.normal(size=n_rows) * 10.0 ** rng.integers(-3, 6),
        lambda: rng.integers(3, size=n_rows),
        lambda: np.where(rng.random(n_rows) < 0.3, np.nan, rng.random(n_rows)),
        lambda: np.ones(n_rows),
        lambda: rng.choice(np.array(["p", "q", "r", None]), n_rows),
    ][: 5 if kind.__module__ == "forest_lens" else 4]
    columns = draw(st.lists(st.sampled_from(makers), min_size=2, max_size=5))
    X = pd.DataFrame({f"c{j}": make() for j, make in enumerate(columns)}, rng.permutation(n_rows))
    classes = "Classifier" in kind.__name__
    y = pd.Series(
        np.arange(n_rows) % draw(st.integers(2, 4)) if classes else rng.normal(size=n_rows), X.index
    )
    depth, leaf = draw(st.sampled_from([1, 3, None])), draw(st.sampled_from([1, 3]))
    model = kind(draw(st.integers(1, 6)), max_depth=depth, min_samples_leaf=leaf, random_state=0)
    return model.fit(X, y), X, y


@given(fitted())
def test_breakdowns_add_up_to_the_models_prediction(case):
    model, X, _ = case
    lens, expected = fl.Lens(model), response(model, X)
    for result in (lens.contributions(X), lens.shap_values(X), lens.shap_values(X, X[:7])):
        total = result.baseline + result.values.sum(axis=1)
        assert_allclose(total.reshape(expected.shape), expected, atol=1e-9)


@given(fitted())
def test_gain_is_conserved_in_every_view(case):
    model, X, y = case
    lens = fl.Lens(model, test=(X, y))
    per_tree = lens.splits().groupby("feature")["gain"].sum() / len(lens.forest.trees)
    ranked = lens.impurity_importance().table.set_index("feature")
    mapped = lens.split_map().table.groupby("feature")[["gain", "unseen_gain"]].sum()
    paired = lens.pair_map(0, 1).table.groupby("feature")["gain"].sum()
    assert ranked["gain"].sum() == pytest.approx(per_tree.sum())
    assert_allclose(mapped, ranked.loc[mapped.index, mapped.columns], atol=1e-12)
    assert_allclose(mapped["gain"], per_tree, atol=1e-12)
    assert_allclose(paired, per_tree[per_tree.index.isin(["c0", "c1"])], atol=1e-12)


def averages(lens):
    return [
        lens.partial_dependence(grid=5).table,
        lens.pair_dependence(0, 1, grid=3).table,
        lens.impurity_importance().table.sort_values("feature", ignore_index=True),
        lens.performance().table.drop(columns=["lower", "upper"]),  # A weight is not more rows.
        lens.error_curve(loss="brier" if lens.forest.is_classifier else None).table,
    ]


@given(fitted(), st.integers(0, 100))
def test_whole_weights_equal_repeated_rows_in_any_order(case, seed):
    model, X, y = case
    rng = np.random.default_rng(seed)
    weights = np.r_[np.ones(4, int), rng.integers(4, size=len(X) - 4)]
    repeats = rng.permutation(np.repeat(np.arange(len(X)), weights))
    weighted = fl.Lens(model, test=fl.Data(X, y, weights))
    repeated = fl.Lens(model, test=(X.iloc[repeats], y.iloc[repeats]))
    for ours, theirs in zip(averages(weighted), averages(repeated), strict=True):
        assert_frame_equal(ours, theirs, atol=1e-9)


@given(fitted())
def test_a_rows_answer_does_not_depend_on_the_other_rows_or_the_order_of_columns(case):
    model, X, _ = case
    lens = fl.Lens(model)
    for call in (lens.contributions, lens.shap_values):
        assert_allclose(call(X.iloc[::-2, ::-1]).values, call(X).values[::-2], atol=1e-12)


@given(fitted())
def test_the_users_model_and_rows_are_left_untouched(case):
    model, X, y = case
    before = X.copy(deep=True), y.copy(deep=True), response(model, X)
    lens = fl.Lens(model, train=(X, y), test=(X, y))
    (
        lens.audit(),
        lens.permutation_importance(on="train"),
        lens.partial_dependence(ice=True),
        lens.explain(X[:1]),
    )
    assert_frame_equal(X, before[0])
    pd.testing.assert_series_equal(y, before[1])
    assert_array_equal(response(model, X), before[2])


@pytest.fixture(scope="module")
def larger():
    X, y = fl.datasets.with_outlier(1200)
    return RandomForestRegressor(40, min_samples_leaf=3, random_state=0).fit(X, y), X, y


CALLS = {
    "split_map": lambda lens, X: lens.split_map(),
    "audit": lambda lens, X: lens.audit(),
    "permutation": lambda lens, X: lens.permutation_importance(),
    "per tree": lambda lens, X: lens.permutation_importance(per_tree=True),
    "dependence": lambda lens, X: lens.partial_dependence(),
    "pair dependence": lambda lens, X: lens.pair_dependence(0, 1),
    "accumulated": lambda lens, X: lens.accumulated_effects(),
    "interactions": lambda lens, X: lens.interactions(X=X[:200]),
    "contributions": lambda lens, X: lens.contributions(X),
    "shap": lambda lens, X: lens.shap_values(X[:300]),
    "interventional": lambda lens, X: lens.shap_values(X[:100], X[:50]),
    "spread": lambda lens, X: lens.spread(X),
    "intervals": lambda lens, X: lens.prediction_intervals(X),
    "confidence": lambda lens, X: lens.confidence_intervals(X),
    "error curve": lambda lens, X: lens.error_curve(),
    "neighbours": lambda lens, X: lens.neighbours(X),
    "lift": lambda lens, X: lens.lift(),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_result_depends_on_the_number_of_threads(larger, name, monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_STEPS", 1e3)
    model, X, y = larger
    one, three = (CALLS[name](fl.Lens(model, train=(X, y), n_jobs=n), X) for n in (1, 3))
    assert_frame_equal(one.table, three.table, check_exact=True)


@pytest.mark.parametrize("name", CALLS)
def test_results_are_frozen_and_pickle_without_the_model(larger, name):
    model, X, y = larger
    result = CALLS[name](fl.Lens(model, train=(X, y)), X)
    stored = pickle.dumps(result)
    assert not any(
        word in stored
        for word in (b"sklearn", b"forest_lens.core.forest", b"forest_lens.core.trees")
    )
    assert_frame_equal(pickle.loads(stored).table, result.table)
    with pytest.raises(AttributeError):
        result.about = {}


def test_one_lens_serves_several_threads_at_once(larger):
    model, X, y = larger
    expected = [call(fl.Lens(model, train=(X, y)), X).table for call in CALLS.values()]
    shared = fl.Lens(model, train=(X, y))
    with ThreadPoolExecutor(6) as pool:
        tables = pool.map(lambda call: call(shared, X).table, [*CALLS.values()] * 2)
        for table, wanted in zip(tables, expected * 2, strict=True):
            assert_frame_equal(table, wanted)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_lens_that_has_used_threads_still_works_after_a_fork(larger):
    model, X, y = larger
    lens, context = fl.Lens(model, train=(X, y), n_jobs=2), multiprocessing.get_context("fork")
    expected, (reader, writer) = lens.partial_dependence().table, context.Pipe()
    child = context.Process(target=lambda: writer.send(lens.partial_dependence().table))
    child.start()
    assert reader.poll(120)
    assert_frame_equal(reader.recv(), expected)
    child.join()


def test_outputs_too_large_for_memory_are_refused_with_their_size(larger, monkeypatch):
    model, X, y = larger
    lens = fl.Lens(model, train=(X, y))
    monkeypatch.setenv("FOREST_LENS_MAX_GB", "0.00001")
    calls = [lens.contributions, lens.shap_values, lens.shap_interactions]
    calls += [
        lambda X: lens.partial_dependence(ice=True),
        lambda X: lens.split_map(),
        lambda X: lens.splits(),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"would take .* GB.*FOREST_LENS_MAX_GB"):
            call(X)
