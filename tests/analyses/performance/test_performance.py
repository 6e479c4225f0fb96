import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)

import forest_lens as fl
from tests import forests


def scores(result, on):
    return result.table[result.table["on"] == on].set_index("metric")["value"].to_dict()


def with_test_rows(name, weights=None):
    case = forests.case(name)
    X, y = forests.fresh_rows(name, 80)
    train = fl.Data(case.X, case.y, case.weights)
    return case.model, X, y, fl.Lens(case.model, train=train, test=fl.Data(X, y, weights))


@given(st.integers(0, 1000))
def test_weighted_regression_scores_are_scikit_learns(seed):
    weights = np.random.default_rng(seed).integers(0, 4, 80)
    model, X, y, lens = with_test_rows("poisson", weights)
    given = {"y_true": y, "y_pred": model.predict(X), "sample_weight": weights}
    assert scores(lens.performance(on="test"), "test") == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(**given),
            "mae": metrics.mean_absolute_error(**given),
            "r2": metrics.r2_score(**given),
            "deviance": metrics.mean_poisson_deviance(**given),
        }
    )


@pytest.mark.parametrize("name", ["binary", "multiclass"])
def test_weighted_class_scores_are_scikit_learns(name):
    weights = np.random.default_rng(0).uniform(0, 3, 80)
    model, X, y, lens = with_test_rows(name, weights)
    called, proba, by = model.predict(X), model.predict_proba(X), {"sample_weight": weights}
    mean = {"pos_label": "yes"} if name == "binary" else {"average": "macro"}
    ranked = proba[:, 1] if name == "binary" else proba
    result = lens.performance()
    expected = {
        "accuracy": metrics.accuracy_score(y, called, **by),
        "precision": metrics.precision_score(y, called, **mean, **by),
        "recall": metrics.recall_score(y, called, **mean, **by),
        "log_loss": metrics.log_loss(y, proba, **by),
        "auc": metrics.roc_auc_score(y, ranked, multi_class="ovr", **by),
    }
    assert {key: scores(result, "test")[key] for key in expected} == pytest.approx(expected)
    confusion = result.confusion.query("on == 'test'")["weight"]
    np.testing.assert_allclose(confusion, metrics.confusion_matrix(y, called, **by).ravel())


def test_out_of_bag_scores_are_the_forests_own():
    X, y = fl.datasets.additive(300)
    model = RandomForestRegressor(40, oob_score=True, random_state=0).fit(X, y)
    lens = fl.Lens(model, train=(X, y))
    assert scores(lens.performance(), "oob")["r2"] == pytest.approx(model.oob_score_)
    last = lens.error_curve().table["loss"].iloc[-1]
    assert last == pytest.approx(metrics.mean_squared_error(y, model.oob_prediction_))


def test_tied_votes_go_to_the_class_that_the_model_picks():
    X, y = fl.datasets.additive(400, response="logistic")
    model = RandomForestClassifier(30, oob_score=True, max_features=1, random_state=0).fit(X, y)
    assert (model.oob_decision_function_[:, 0] == 0.5).any()
    lens = fl.Lens(model, train=(X, y))
    assert scores(lens.performance(), "oob")["accuracy"] == pytest.approx(model.oob_score_)
    assert lens.error_curve().table["loss"].iloc[-1] == pytest.approx(1 - model.oob_score_)


def test_rates_are_scored_by_the_models_own_loss_weighted_by_exposure():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(400, 2)), rng.uniform(0.1, 1, 400)
    claims = rng.poisson(exposure * np.exp(X[:, 0] / 2))
    model = RandomForestRegressor(10, min_samples_leaf=30, random_state=0)
    model.fit(X, claims / exposure, sample_weight=exposure)
    result = fl.Lens(model, test=fl.Data(X, claims, exposure=exposure)).performance()
    deviance = metrics.mean_squared_error(
        claims / exposure, model.predict(X), sample_weight=exposure
    )
    assert scores(result, "test")["deviance"] == pytest.approx(deviance)
    groups = result.calibration
    assert groups["observed"] @ groups["weight"] == pytest.approx(claims.sum())
    assert groups["predicted"] @ groups["weight"] == pytest.approx(model.predict(X) @ exposure)


def test_a_class_absent_from_the_test_rows_is_left_out_of_the_means():
    case = forests.case("multiclass")
    X, y = forests.fresh_rows("multiclass")
    result = fl.Lens(case.model, test=(X[y < 2], y[y < 2])).performance()
    assert result.by_class["auc"].isna().tolist() == [False, False, True]
    assert result.table["value"].notna().all()


def test_error_curve_matches_the_first_trees_one_by_one():
    weights = np.random.default_rng(0).uniform(0, 3, 80)
    model, X, y, lens = with_test_rows("weighted", weights)
    case, table = forests.case("weighted"), lens.error_curve().table
    running = np.cumsum([tree.predict(X.to_numpy()) for tree in model.estimators_], axis=0)
    errors = (running / np.arange(1, 13)[:, None] - y.to_numpy()) ** 2
    np.testing.assert_allclose(
        table.query("on == 'test'")["loss"], np.average(errors, axis=1, weights=weights)
    )
    total, votes, expected = np.zeros(150), np.zeros(150), []
    for tree, drawn in zip(model.estimators_, model.estimators_samples_, strict=True):
        out = ~np.isin(np.arange(150), drawn)
        total, votes = total + out * tree.predict(case.X.to_numpy()), votes + out
        errors = (total[votes > 0] / votes[votes > 0] - case.y[votes > 0]) ** 2
        expected.append(np.average(errors, weights=case.weights[votes > 0]))
    np.testing.assert_allclose(table.query("on == 'oob'")["loss"], expected)


@pytest.mark.parametrize("name", forests.NAMES)
def test_every_forest_is_assessed_and_its_curve_ends_at_its_score(name):
    *_, lens = with_test_rows(name)
    loss, metric = ("brier",) * 2 if lens.forest.is_classifier else ("absolute_error", "mae")
    result, curve = pickle.loads(pickle.dumps(lens.performance())), lens.error_curve(loss=loss)
    means = result.table[result.table["metric"] == metric].groupby("on")["value"].mean()
    ends = curve.table.groupby("on")["loss"].last()
    pd.testing.assert_series_equal(means, ends, check_names=False)
    assert len(result.plot()) == 2
    assert len(curve.plot().lines) == len(ends)
    assert "test" in repr(result)
    assert "test" in repr(curve)


def test_scores_without_unseen_rows_say_what_to_pass():
    for call in (fl.Lens.performance, fl.Lens.error_curve):
        with pytest.raises(ValueError, match=r"test=\(X, y\)"):
            call(forests.case("tree").lens)
        with pytest.raises(ValueError, match="`on` must be one of"):
            call(forests.case("regression").lens, on="valid")


def test_a_claim_on_a_day_of_cover_does_not_flatten_the_residual_plot():
    X, counts, exposure = fl.datasets.claims(500)
    model = fl.ForestRegressor(5, criterion="poisson").fit(X, counts, exposure=exposure)
    counts[0], exposure[0] = 1, 1 / 365
    result = fl.Lens(model, test=fl.Data(X, counts, exposure=exposure)).performance()
    ax = result.plot("residuals")
    drawn = ax.collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(drawn, counts - exposure * model.predict(X))
    assert ax.get_xlabel() == "Predicted claims per unit of exposure"


def test_the_class_of_precision_and_recall_is_named_and_one_axes_gets_the_calibration():
    X, y = forests.table()
    labels = np.where(y > 11, "hard", "soft")
    model = RandomForestClassifier(5, random_state=0).fit(X[:100], labels[:100])
    result = fl.Lens(model, test=(X[100:], labels[100:])).performance()
    named = result.about["positive_class"]
    recall = metrics.recall_score(labels[100:], model.predict(X[100:]), pos_label=named)
    assert scores(result, "test")["recall"] == pytest.approx(recall)
    ax = Figure().add_subplot()
    assert result.plot(ax=ax) is ax
    assert ax.get_xlabel() == "Mean predicted probability of soft"


def test_calibration_of_ten_classes_keeps_groups_for_the_likely_rows():
    X, y = fl.datasets.additive(3000)
    classes = pd.qcut(y, 10, labels=False)
    lens = fl.Lens(fl.ForestClassifier(30, min_samples_leaf=5).fit(X, classes), train=(X, classes))
    for label, groups in lens.performance().calibration.groupby("class"):
        assert groups["weight"] @ groups["observed"] == pytest.approx((classes == label).sum())
        assert (groups["predicted"] > 0.1).sum() >= 4


def test_observed_is_drawn_against_predicted():
    model, X, y, lens = with_test_rows("poisson")
    drawn = lens.performance().plot("observed").collections[0].get_offsets()
    np.testing.assert_allclose(drawn, np.c_[model.predict(X), y])


def test_printed_scores_have_their_intervals_and_an_empty_result_says_so():
    X, y = np.split(np.random.default_rng(0).random((600, 4)), [3], axis=1)
    model = RandomForestRegressor(5, max_depth=1, random_state=0).fit(X[:300], y[:300, 0])
    lens = fl.Lens(model, test=(X[300:], y[300:, 0]))
    result = lens.performance()
    _, value, lower, upper = result.table[["metric", "value", "lower", "upper"]].iloc[0]
    assert f"{value:.4g} ({lower:.4g} to {upper:.4g})" in repr(result)
    assert result.summary()["test"].iloc[0] == value
    assert repr(lens.weak_segments()).endswith("None found.")


def test_one_class_can_be_predicted_alone():
    X, y = fl.datasets.credit(300)
    X = X.select_dtypes("number").fillna(0)
    model = GradientBoostingClassifier(n_estimators=5).fit(X, y)
    lens, (first, second) = fl.Lens(model), model.classes_
    np.testing.assert_allclose(lens.predict(X, output=first), model.predict_proba(X)[:, 0])
    np.testing.assert_allclose(lens.predict(X, "link", output=second), model.decision_function(X))
    with pytest.raises(ValueError, match="There is no output 'other'"):
        lens.predict(X, output="other")
