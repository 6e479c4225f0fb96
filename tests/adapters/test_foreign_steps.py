"""Steps of category_encoders, feature-engine and skrub, against the pipeline's own predictions."""

import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import forest_lens as fl
from forest_lens.adapters.pipeline import foreign
from tests.families import forest, rows, scikit

pytestmark = pytest.mark.filterwarnings("ignore")


def step(path, **settings):
    module, _, name = path.rpartition(".")
    pytest.importorskip(module.partition(".")[0])
    return getattr(import_module(module), name)(**settings)


def engine(path, **settings):
    return step(f"feature_engine.{path}", **settings)


def assert_folded(model, lens, X):
    assert lens.forest.schema.prepare is None
    assert list(lens.forest.schema.names) == list(X)
    np.testing.assert_allclose(lens.predict(X), model.predict(X), rtol=1e-12)


def with_odd_labels(X):
    return X.assign(d=X["d"].mask(X.index % 5 == 0, "new").mask(X.index % 7 == 0))


@pytest.mark.parametrize("name", sorted(foreign._CATEGORY_ENCODERS))
def test_each_of_category_encoders_is_folded_for_new_and_missing_labels_too(name):
    X, y = rows(target="binary", labels="object")
    X["d_too"] = np.resize(["p", "q", "r", None], len(X))
    model = make_pipeline(step(f"category_encoders.{name}"), forest()).fit(X, y)
    assert_folded(model, fl.Lens(model, test=X[:3]), with_odd_labels(X))


@pytest.mark.parametrize("name", ["CatBoostEncoder", "LeaveOneOutEncoder"])
def test_an_encoder_that_gave_training_rows_other_values_still_scores_test_rows(name):
    train, (X, y) = rows(labels="object"), rows(seed=1, labels="object")
    model = make_pipeline(step(f"category_encoders.{name}"), forest()).fit(*train)
    scores = fl.Lens(model, train=train, test=(X, y)).performance().table
    assert np.isclose(scores["value"], model.score(X, y)).any()
    with pytest.raises(fl.NotApplicableError, match=name):
        fl.Lens(model, train=train).performance()


def test_an_encoder_of_numbers_in_a_branch_is_folded_without_rows_and_keeps_its_refusals():
    X, y = rows()
    X["d"] = np.arange(len(X)) % 6
    encoder = step("category_encoders.TargetEncoder", cols=["d"], handle_unknown="error")
    branches = make_column_transformer((encoder, ["a", "d"]), remainder="passthrough")
    model = make_pipeline(branches, forest()).fit(X, y + X["d"] % 2)
    assert_folded(model, lens := fl.Lens(model), X)
    with pytest.raises(ValueError, match="'d' holds 9"):
        lens.predict(X.assign(d=9))


@pytest.mark.parametrize("name", sorted(foreign._ENCODERS - {"RareLabelEncoder"}))
def test_each_encoder_of_feature_engine_is_folded(name):
    X, y = rows(labels="object")
    y = pd.Series(np.arange(len(X)) % 2, X.index) if name == "WoEEncoder" else y
    model = make_pipeline(engine(f"encoding.{name}"), forest()).fit(X, y)
    assert_folded(model, fl.Lens(model, train=X), X.assign(d=X["d"].mask(X.index % 5 == 0, "new")))


@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("transformation.LogTransformer", {}),
        ("transformation.BoxCoxTransformer", {}),
        ("transformation.YeoJohnsonTransformer", {}),
        ("outliers.Winsorizer", {"tail": "both", "fold": 1}),
        ("outliers.ArbitraryOutlierCapper", {"max_capping_dict": {"a": 102}}),
        ("discretisation.EqualFrequencyDiscretiser", {}),
        ("discretisation.EqualWidthDiscretiser", {}),
        ("discretisation.GeometricWidthDiscretiser", {}),
    ],
)
def test_thresholds_come_back_through_feature_engine_in_the_users_units(path, settings):
    X, y = rows()
    X = X[["a", "b"]] + 100
    model = make_pipeline(engine(path, **settings), forest()).fit(X, y)
    assert_folded(model, lens := fl.Lens(model, train=(X, y)), rows(seed=1)[0][["a", "b"]] + 100)
    assert lens.splits()["threshold"].between(X.min().min(), X.max().max()).all()


@pytest.mark.parametrize(
    "imputer", ["MeanMedianImputer", "ArbitraryNumberImputer", "EndTailImputer"]
)
def test_a_whole_feature_engine_pipeline_is_folded_and_keeps_its_out_of_bag_rows(imputer):
    X, y = rows(missing=True, labels="object")
    X["d"] = X["d"].mask(X.index % 11 == 0)
    model = make_pipeline(
        engine("selection.DropFeatures", features_to_drop=["c"]),
        engine("imputation.AddMissingIndicator"),
        engine(f"imputation.{imputer}"),
        engine("imputation.CategoricalImputer"),
        engine("encoding.RareLabelEncoder", tol=0.085, n_categories=2),
        engine("encoding.OneHotEncoder", drop_last=True),
        scikit("RandomForestRegressor", n_estimators=30, oob_score=True),
    ).fit(X, y)
    assert_folded(model, lens := fl.Lens(model, train=(X, y)), with_odd_labels(X))
    assert set(X["d"].dropna()) <= set(lens.forest.schema.features[3].levels)
    assert np.isclose(lens.performance().table["value"], model[-1].oob_score_).any()


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("with_rows", [False, True])
def test_skrubs_vectorizer_is_folded_with_its_words_for_missing(typed, with_rows):
    X, y = rows(missing=True, labels="object")
    X["d"] = X["d"].mask(X.index % 11 == 0, "N/A")
    settings = {"low_cardinality": step("skrub.ToCategorical")} if typed else {}
    last = scikit("HistGradientBoostingRegressor") if typed else forest()
    model = make_pipeline(step("skrub.TableVectorizer", **settings), last).fit(
        X, y + 9 * (X["d"] == "N/A")
    )
    lens = pickle.loads(pickle.dumps(fl.Lens(model, train=X if with_rows else None)))
    X = with_odd_labels(X)
    assert_folded(model, lens, X.assign(d=X["d"].mask(X.index % 3 == 0, "?")))


def test_skrub_reads_a_category_of_numbers_as_text():
    X, y = rows()
    X["d"] = pd.Categorical(np.arange(len(X)) % 5)
    model = make_pipeline(step("skrub.TableVectorizer"), forest()).fit(X, y + 3 * (X["d"] == 2))
    assert_folded(model, fl.Lens(model, train=X), X)


def test_an_encoder_that_was_fitted_on_an_array_is_folded():
    X, y = rows(labels="object", array=True)
    encoder = step("category_encoders.OneHotEncoder", cols=[3], return_df=False)
    lens = fl.Lens(model := make_pipeline(encoder, forest()).fit(X, y), train=X)
    assert list(lens.forest.schema.names) == ["x0", "x1", "x2", "x3"]
    np.testing.assert_allclose(lens.predict(X), model.predict(X))


def test_skrub_runs_only_the_columns_that_it_expands():
    X, y = rows(labels="object")
    X["day"] = pd.date_range("2020-01-01", periods=len(X))
    model = make_pipeline(step("skrub.TableVectorizer"), forest()).fit(X, y + X["day"].dt.month)
    lens = fl.Lens(model, train=(X, y + X["day"].dt.month))
    assert lens.forest.schema.prepare.untouched == ("a", "b", "c", "d")
    np.testing.assert_allclose(lens.predict(X), model.predict(X))
    assert set(lens.permutation_importance().table["feature"]) == set(X)
