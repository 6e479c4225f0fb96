"""Models that are known only by their predictions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble, linear_model, metrics, svm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import forest_lens as fl
from tests import families

_RNG = np.random.default_rng(0)
X = pd.DataFrame(_RNG.normal(size=(400, 3)), columns=["a", "b", "noise"])
Y = 2 * X["a"] + X["b"] + _RNG.normal(size=400)


def score(lens, metric):
    return lens.performance().table.set_index("metric").loc[metric, "value"]


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (linear_model.Lasso(0.1), metrics.mean_squared_error),
        (linear_model.GammaRegressor(), metrics.mean_gamma_deviance),
        (linear_model.PoissonRegressor(), metrics.mean_poisson_deviance),
        (
            linear_model.QuantileRegressor(quantile=0.8),
            lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.8),
        ),
        (svm.SVR(), lambda y, p: np.maximum(np.abs(y - p) - 0.1, 0).mean()),
        (
            TransformedTargetRegressor(linear_model.Ridge(), func=np.log, inverse_func=np.exp),
            lambda y, p: np.mean(np.log(y / p) ** 2),
        ),
    ],
)
def test_a_known_loss_is_read(model, truth):
    y = np.exp(Y / 4)
    lens = fl.Lens(model.fit(X, y), test=(X, y))
    assert score(lens, "deviance") == pytest.approx(truth(y, model.predict(X)))


def test_an_unknown_loss_blocks_only_what_needs_it():
    model = KNeighborsRegressor().fit(X[:200], Y[:200])
    lens = fl.Lens(model, test=(X[200:], Y[200:]))
    assert score(lens, "r2") == pytest.approx(model.score(X[200:], Y[200:]))
    assert lens.prediction_intervals().coverage == pytest.approx(0.9, abs=0.05)
    with pytest.raises(fl.NotApplicableError, match=r"`loss=`, or declare"):
        lens.permutation_importance()
    assert lens.permutation_importance(loss="squared_error").table["feature"][0] == "a"


def test_a_threshold_and_its_positive_class_are_followed():
    y = np.where(Y > 2, "bad", "good")
    inner = linear_model.LogisticRegression(class_weight="balanced")
    model = FixedThresholdClassifier(inner, threshold=0.8, pos_label="bad").fit(X, y)
    lens = fl.Lens(model, test=(X, y))
    recall = metrics.recall_score(y, model.predict(X), pos_label="bad")
    assert score(lens, "recall") == pytest.approx(recall)
    np.testing.assert_allclose(lens.predict(X, "link"), -model.decision_function(X), atol=1e-6)
    assert lens.permutation_importance().about["class_weights"] == "as in fitting"


def test_a_margin_is_not_taken_for_a_probability():
    model = svm.SVC().fit(X, Y > 0)
    lens = fl.Lens(model, test=(X, Y > 0))
    np.testing.assert_allclose(lens.predict(X), model.decision_function(X))
    assert lens.permutation_importance().table["feature"][0] == "a"
    with pytest.raises(fl.NotApplicableError, match="only margins"):
        lens.prediction_sets()


def test_a_hard_vote_is_scored_by_its_decisions():
    members = [("a", linear_model.LogisticRegression()), ("b", svm.SVC())]
    model = ensemble.VotingClassifier(members).fit(X, Y > 0)
    assert score(fl.Lens(model, test=(X, Y > 0)), "accuracy") == model.score(X, Y > 0)


@pytest.mark.parametrize("with_rows", [True, False])
def test_a_label_that_the_lens_has_not_seen_reaches_the_model(with_rows):
    rows = X.assign(kind=np.repeat(list("pqrs"), 100), n=np.arange(400))
    steps = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(steps, linear_model.Ridge()).fit(rows, Y + 5 * (rows["kind"] == "s"))
    lens = fl.Lens(model, test=rows[:200] if with_rows else None)
    np.testing.assert_allclose(lens.predict(rows[rows.columns[::-1]]), model.predict(rows))
    curve = lens.partial_dependence("a", rows, [0.0, 1.0]).table["prediction"]
    np.testing.assert_allclose(curve, [model.predict(rows.assign(a=a)).mean() for a in (0, 1)])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    st.sampled_from([np.asarray, sparse.csr_matrix, pd.DataFrame, np.float32]), st.integers(1, 3)
)
def test_dependence_of_a_line_is_its_slope_in_any_container(container, n_targets):
    rows = container(X.to_numpy())
    model = linear_model.Ridge().fit(rows, np.outer(Y, np.arange(1, n_targets + 1)))
    curve = fl.Lens(model, train=rows).partial_dependence(0, grid=[0.0, 1.0]).table["prediction"]
    rise = np.diff(curve.to_numpy().reshape(2, -1), axis=0).ravel()
    np.testing.assert_allclose(rise, model.coef_.reshape(n_targets, -1)[:, 0], rtol=1e-5)


def test_neither_the_model_nor_its_steps_can_change_the_lens():
    def in_place(frame):
        frame["a"] *= 2
        return frame

    model = make_pipeline(FunctionTransformer(in_place), linear_model.Ridge()).fit(X.copy(), Y)
    lens, expected = fl.Lens(model, test=(X, Y)), model.predict(X.copy())
    model.fit(X.copy(), -Y)
    np.testing.assert_allclose(lens.predict(X), expected)
    for _ in range(2):
        moved = lens.stability("b", shift=1.0)
        np.testing.assert_allclose(moved.rows["before"], expected)


def test_trees_that_are_no_sum_keep_their_true_reason():
    lightgbm = pytest.importorskip("lightgbm")
    linear = lightgbm.LGBMRegressor(n_estimators=5, linear_tree=True, verbose=-1)
    for model, reason in [(linear, "linear"), (ensemble.AdaBoostRegressor(), "weighted median")]:
        lens = fl.Lens(model.fit(X, Y), test=(X, Y))
        assert score(lens, "r2") == pytest.approx(model.score(X, Y))
        with pytest.raises(fl.NotApplicableError, match=reason):
            lens.split_map()


def test_a_binomial_plan_takes_labels_or_shares():
    labels = np.where(Y > 0, "yes", "no")
    plan = fl.StepwiseGLM("binomial").fit(X, labels)
    expected = metrics.log_loss(labels, plan.predict_proba(X))
    assert score(fl.Lens(plan, test=(X, labels)), "log_loss") == pytest.approx(expected)
    shares = 1 / (1 + np.exp(-Y))
    plan = fl.StepwiseGLM("binomial").fit(X, shares)
    assert score(fl.Lens(plan, test=(X, shares)), "r2") == pytest.approx(plan.score(X, shares))


@pytest.mark.parametrize("kind", ["text", "several targets", "several labels"])
def test_a_catboost_whose_trees_cannot_be_read_still_predicts(kind):
    X, y = families.rows(labels="object")
    if kind == "text":
        model = families.catboost(text_features=["d"]).fit(X := X.assign(d=X["d"] + " word"), y)
    elif kind == "several targets":
        model = families.catboost(loss_function="MultiRMSE", cat_features=["d"])
        model.fit(X, y := np.column_stack([y, np.sin(y)]))
    else:
        model = families.catboost(
            "CatBoostClassifier", loss_function="MultiLogloss", cat_features=["d"]
        )
        model.fit(X, y := np.column_stack([y > 12, np.sin(y) > 0]).astype(int))
    theirs = model.predict_proba(X) if kind == "several labels" else model.predict(X)
    np.testing.assert_allclose(fl.Lens(model, test=(X, y)).predict(X), theirs)
