"""`X`, `output`, `features` and `row` mean the same in every chapter."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import forest_lens as fl

pytestmark = pytest.mark.filterwarnings("ignore:Too few trees")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
TARGETS = pd.DataFrame({"first": X["a"], "second": X["b"] + X["c"]})
CLASSES = pd.cut(X["a"], [-9, -0.5, 0.5, 9], labels=["first", "second", "third"]).astype(str)
PER_ROW = ["contributions", "shap_values", "shap_interactions", "spread", "confidence_intervals"]
CURVES = ["partial_dependence", "accumulated_effects"]


def fitted(y, X=X):
    kind = RandomForestRegressor if y is TARGETS else RandomForestClassifier
    return fl.Lens(kind(20, max_depth=4, random_state=0).fit(X, y), train=(X, y))


def assert_keeps_one_output(call):
    whole, one = call().table, call(output="second")
    expected = whole[whole["output"] == "second"].reset_index(drop=True)
    pd.testing.assert_frame_equal(one.table.reset_index(drop=True), expected)
    assert "second" in repr(one)
    assert one.plot() is not None
    with pytest.raises(ValueError, match="no output 'fourth'"):
        call(output="fourth")


@pytest.mark.parametrize("method", PER_ROW)
def test_no_rows_mean_the_training_rows_and_it_says_so(method):
    lens = fitted(CLASSES)
    call = getattr(lens, method)
    pd.testing.assert_frame_equal(call().table, call(X).table)
    assert call().about["rows"] == lens.train.name


@pytest.mark.parametrize("y", [CLASSES, TARGETS], ids=["classes", "targets"])
@pytest.mark.parametrize("method", [*PER_ROW, *CURVES, "pair_dependence"])
def test_output_keeps_one_class_or_target(method, y):
    call = getattr(fitted(y), method)
    pair = ("a", "b") if method == "pair_dependence" else ()
    assert_keeps_one_output(lambda **options: call(*pair, **options))


@pytest.mark.parametrize(
    ("method", "y"), [("prediction_intervals", TARGETS), ("prediction_sets", TARGETS > 0)]
)
def test_output_keeps_one_targets_answers_and_its_coverage(method, y):
    call = getattr(fitted(y), method)
    assert_keeps_one_output(call)
    each = [call(output=name).coverage for name in y]
    assert np.mean(each) == pytest.approx(call().coverage)


@pytest.mark.parametrize("method", [*CURVES, "observed_vs_modelled"])
def test_plots_take_positions_in_the_models_columns_in_the_order_given(method):
    result = getattr(fitted(CLASSES), method)(["b", "c"])
    for features, expected in (([2, "b"], ["c", "b"]), ([1, 2], ["b", "c"])):
        assert [ax.get_xlabel() for ax in np.ravel(result.plot(features))] == expected
    with pytest.raises(ValueError, match="Choose among"):
        result.plot(0)


@pytest.mark.parametrize(
    "index",
    [pd.date_range("2020", periods=200), pd.MultiIndex.from_product([["x", "y"], range(100)])],
)
def test_any_index_label_names_a_row_to_explain(index):
    lens = fitted(CLASSES.set_axis(index), X.set_axis(index))
    assert lens.explain(index[7]).prediction == lens.explain(X.iloc[[7]]).prediction
