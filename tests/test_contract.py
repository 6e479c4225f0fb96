"""Every family of model through every analysis."""

import pickle

import numpy as np
import pandas as pd
import pytest

from tests.families import NAMES, family

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:xgboost", "ignore::FutureWarning:xgboost"
)


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


#: Analyses that every model answers, each given the lens and a few rows.
ALWAYS = {
    "split_map": lambda lens, X: lens.split_map(),
    "pair_map": lambda lens, X: lens.pair_map(0, 2),
    "audit": lambda lens, X: lens.audit(),
    "tree": lambda lens, X: lens.tree(0),
    "impurity_importance": lambda lens, X: lens.impurity_importance(),
    "permutation_importance": lambda lens, X: lens.permutation_importance(n_repeats=2),
    "conditional importance": lambda lens, X: lens.permutation_importance(1, conditional=True),
    "accumulated_effects": lambda lens, X: lens.accumulated_effects(),
    "pair_dependence": lambda lens, X: lens.pair_dependence(0, len(lens.forest.schema) - 1, grid=4),
    "interactions": lambda lens, X: lens.interactions(),
    "explain": lambda lens, X: lens.explain(X[:1]),
    "performance": lambda lens, X: lens.performance(),
    "error_curve": lambda lens, X: lens.error_curve(),
    "observed_vs_modelled": lambda lens, X: lens.observed_vs_modelled(),
}
#: Analyses that need bags, averaged trees or one kind of target, and otherwise say so.
SOMETIMES = {
    "spread": lambda lens, X: lens.spread(X),
    "confidence_intervals": lambda lens, X: lens.confidence_intervals(X),
    "prediction_intervals": lambda lens, X: lens.prediction_intervals(X),
    "prediction_sets": lambda lens, X: lens.prediction_sets(X),
    "neighbours": lambda lens, X: lens.neighbours(X),
    "proximities": lambda lens, X: lens.proximities(),
    "per-tree importance": lambda lens, X: lens.permutation_importance(per_tree=True),
    "lift": lambda lens, X: lens.lift(),
    "stability": lambda lens, X: lens.stability(_a_number(lens), shift=1.0),
}


def _a_number(lens):
    features = lens.forest.schema.features
    return next((feature for feature in features if feature.levels is None), features[0]).name


def assert_close(ours, theirs, precision):
    theirs = np.asarray(theirs, float)
    atol = precision * max(np.abs(theirs).max(), 1.0)
    np.testing.assert_allclose(np.reshape(ours, theirs.shape), theirs, rtol=0, atol=atol)


def assert_is_result(result, lens):
    assert isinstance(result.table, pd.DataFrame)
    assert result.about["model"] == lens.forest.source
    assert lens.forest.notes.keys() <= result.about.keys()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_predictions_are_the_models_own(name):
    case = family(name)
    assert_close(case.lens.predict(case.test.X), case.response(case.test.X), case.precision)
    copy = pickle.loads(pickle.dumps(case.lens))
    assert_close(copy.predict(case.test.X[:1]), case.response(case.test.X[:1]), case.precision)


def _with_value(X, position, value):
    X = X.copy()
    if isinstance(X, np.ndarray):
        X[:, position] = value
    else:
        dtype = X.dtypes.iloc[position]
        X.isetitem(position, pd.Series(value, X.index, float if dtype.kind in "if" else dtype))
    return X


def test_dependence_is_brute_force_through_the_models_own_predict(name):
    case = family(name)
    X = case.test.X[:30]
    columns = list(getattr(X, "columns", ["x0", "x1", "x2", "x3"]))
    compared = 0
    for feature in case.lens.forest.schema.features:
        if feature.name not in columns:
            continue
        values = [-1.3, 0.0, 2.0] if feature.edges or not feature.levels else feature.levels[:3]
        for value in [*values, *[np.nan] * feature.allows_missing]:
            ours = case.lens.partial_dependence(feature.name, X, grid=[value]).table["prediction"]
            theirs = case.response(_with_value(X, columns.index(feature.name), value))
            assert_close(ours, theirs.mean(axis=0), case.precision)
            compared += 1
    assert compared >= 3


@pytest.mark.parametrize("method", ["contributions", "shap_values", "background", "interactions"])
def test_attributions_add_up_to_the_raw_output(name, method):
    case = family(name)
    lens, X = case.lens, case.test.X[:15]
    if method == "background":
        result = lens.shap_values(X, background=case.train.X[:20])
    else:
        result = getattr(lens, "shap_interactions" if method == "interactions" else method)(X)
    total = result.values.sum(axis=(1, 2) if method == "interactions" else 1)
    assert_close(result.baseline + total, lens.predict(X, scale="link"), 1e-9)
    assert_is_result(result, lens)


def test_gain_is_conserved_from_the_splits_to_the_map_and_the_importances(name):
    lens = family(name).lens
    total = lens.splits()["gain"].sum()
    assert total > 0
    assert lens.split_map().table["gain"].sum() == pytest.approx(
        lens.impurity_importance().table["gain"].sum()
    )
    assert lens.split_map().table["share"].notna().all()


@pytest.mark.parametrize("analysis", ALWAYS)
def test_every_analysis_answers(name, analysis):
    case = family(name)
    result = ALWAYS[analysis](case.lens, case.test.X[:5])
    assert_is_result(result, case.lens)
    assert len(result.table) or analysis in ("audit", "pair_map")


@pytest.mark.parametrize("analysis", SOMETIMES)
def test_an_analysis_that_does_not_apply_says_why(name, analysis):
    case = family(name)
    try:
        result = SOMETIMES[analysis](case.lens, case.test.X[:5])
    except ValueError as refusal:
        # A refusal of ours is written in sentences; a library's stray error is not.
        assert str(refusal).endswith(".") and len(str(refusal)) > 60
        assert name != "pipeline" or analysis == "prediction_sets"
    else:
        assert_is_result(result, case.lens)


# A report takes seconds to draw, so these stand for the rest.
@pytest.mark.parametrize("chosen", ["xgboost multiclass", "catboost poisson", "pipeline with PCA"])
def test_the_report_names_the_model_and_its_features(chosen, tmp_path):
    lens = family(chosen).lens
    lens.report().save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert lens.forest.source in page
    assert lens.impurity_importance().table["feature"].iloc[0] in page
