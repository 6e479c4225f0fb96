import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier

import forest_lens as fl
from tests import forests


def opened(name="binary", model=None):
    X, y = forests.fresh_rows(name, 80)
    weights, model = np.random.default_rng(0).uniform(0.1, 3, 80), model or forests.case(name).model
    return fl.Lens(model, test=fl.Data(X, y, weights)), model, X, np.asarray(y), weights


def test_the_curves_are_scikit_learns():
    lens, model, X, y, weights = opened()
    result = pickle.loads(pickle.dumps(lens.operating_points()))
    table, risk = result.table, model.predict_proba(X)[:, 1]
    given = {"sample_weight": weights, "drop_intermediate": False}
    curve = metrics.roc_curve(y == "yes", risk.round(12), **given)
    ours = table[["false_positive_rate", "recall", "threshold"]]
    np.testing.assert_allclose(ours, np.transpose(curve)[1:], atol=1e-9)
    precision = metrics.precision_recall_curve(y == "yes", risk.round(12), **given)[0]
    np.testing.assert_allclose(table["precision"], precision[-2::-1])
    shares = [np.average(risk >= cut, weights=weights) for cut in table["threshold"]]
    np.testing.assert_allclose(table["selected"], shares)
    assert len(result.plot()) == 3
    assert "model" in repr(result)


@pytest.mark.parametrize("output", ["yes", "no"])
def test_the_marked_point_is_what_the_models_predict_does(output):
    forest = FrozenEstimator(forests.case("binary").model)
    lens, model, X, y, weights = opened(model=FixedThresholdClassifier(forest, threshold=0.2))
    result = lens.operating_points(output=output)
    recall = metrics.recall_score(y, model.predict(X), pos_label=output, sample_weight=weights)
    assert result.points["threshold"].tolist() == [0.2 if output == "yes" else 0.8]
    assert result.points["recall"].tolist() == pytest.approx([recall])
    assert result.table.query("own")["recall"].tolist() == pytest.approx([recall])


@pytest.mark.parametrize("missed", [1e-9, 1, 7])
def test_the_best_point_has_the_least_cost_of_any_threshold(missed):
    lens, model, X, y, weights = opened("multiclass")
    risk, member = model.predict_proba(X)[:, 2], y == 2

    def cost(cut):
        return np.average(np.where(risk >= cut, ~member, missed * member), weights=weights)

    costs = {"false_negative": missed, "false_positive": 1}
    best = lens.operating_points(costs=costs, output=2).points.set_index("point").loc["best"]
    assert best["cost"] == pytest.approx(min(map(cost, [np.inf, *risk])))
    assert best["cost"] == pytest.approx(cost(best["threshold"]))


def test_what_has_no_operating_points_is_declined():
    lens, model, X, y, _ = opened()
    with pytest.raises(fl.NotApplicableError, match="None of the test rows"):
        fl.Lens(model, test=(X[y == "no"], y[y == "no"])).operating_points()
    with pytest.raises(fl.NotApplicableError, match="lift"):
        forests.case("regression").lens.operating_points()
    for costs in (3, (1, -1), {"fp": 1, "fn": 2}, "ab"):
        with pytest.raises(ValueError, match="positive cost for each error"):
            lens.operating_points(costs=costs)
