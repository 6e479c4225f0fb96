"""Pipelines and wrappers are read in the user's own columns, or not folded at all."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import preprocessing as pp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE, SelectFromModel, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union

import forest_lens as fl
from tests import real_data
from tests.families import catboost, family, forest, lightgbm, mixed, rows, scikit, xgboost

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:sklearn", "ignore::FutureWarning:sklearn"
)

Function, OneHot = pp.FunctionTransformer, pp.OneHotEncoder
NUMBERS = ["a", "b", "c"]
LAST = {
    "forest": forest,
    "histogram": lambda: scikit("HistGradientBoostingRegressor"),
    "xgboost": xgboost,
    "lightgbm": lightgbm,
    "catboost": catboost,
}


def opened(model, X, y, fresh=None):
    """A lens on the fitted model, once it is seen to predict as the model does."""
    lens = fl.Lens(model.fit(X, y), train=(X, y))
    for table in (X, fresh) if fresh is not None else (X,):
        np.testing.assert_allclose(lens.predict(table), model.predict(table), rtol=1e-5)
    return lens


def is_folded(lens):
    return "features" not in lens.forest.notes


def thresholds(lens, name):
    splits = lens.splits()
    own = splits.loc[splits["feature"] == name, "threshold"].to_numpy(float)
    return own[np.isfinite(own)]


MONOTONE = {
    "standard": pp.StandardScaler,
    "min-max": lambda: pp.MinMaxScaler(clip=True),
    "max-abs": pp.MaxAbsScaler,
    "robust": pp.RobustScaler,
    "yeo-johnson": pp.PowerTransformer,
    "box-cox": lambda: pp.PowerTransformer("box-cox"),
    "quantile": lambda: pp.QuantileTransformer(n_quantiles=50, output_distribution="normal"),
    "ordinal bins": lambda: pp.KBinsDiscretizer(6, encode="ordinal"),
    "binarizer": lambda: pp.Binarizer(threshold=1.5),
    "log": lambda: Function(np.log),
    "negative": lambda: Function(np.negative),
    "clip": lambda: Function(np.clip, kw_args={"a_min": 0.5, "a_max": 3}),
    "chain": lambda: make_pipeline(Function(np.log1p), Function(np.negative), pp.StandardScaler()),
}


@pytest.mark.parametrize("last", ["forest", "histogram", "xgboost"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("step", MONOTONE)
def test_monotone_steps_are_folded_to_the_last_bit(step, dtype, last):
    (X, y), (fresh, _) = rows(), rows(seed=1)
    X, fresh = np.exp(X).astype(dtype), np.exp(fresh).astype(dtype)
    lens = opened(make_pipeline(MONOTONE[step](), LAST[last]()), X, y, fresh)
    assert is_folded(lens)
    assert (
        X["a"].min() <= thresholds(lens, "a").min() <= thresholds(lens, "a").max() <= X["a"].max()
    )


def test_float32_rows_are_refused_where_their_rounding_could_not_be_foreseen():
    X, y = rows()
    model = make_pipeline(pp.StandardScaler(), xgboost()).fit(X.astype(np.float32), y)
    with pytest.raises(ValueError, match="float32"):
        fl.Lens(model).predict(X.astype(np.float32))


def test_the_models_limit_on_size_applies_after_scaling():
    X, y = rows()
    opened(make_pipeline(pp.StandardScaler(), forest()), X * 1e40, y)
    X = rows(labels="object")[0].assign(b=np.inf)
    opened(mixed(lightgbm(), "passthrough", sparse_threshold=0), X, y)


@pytest.mark.parametrize("numbers", [SimpleImputer(), make_pipeline(SimpleImputer(), PCA(2))])
@pytest.mark.parametrize(
    "text", [OneHot(), make_pipeline(SimpleImputer(strategy="constant"), OneHot())]
)
@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="it cannot fit on polars 2")
def test_a_pipeline_fitted_on_polars_reads_its_nulls_as_it_did_then(numbers, text):
    X, y = rows(missing=True, labels="string")
    opened(mixed(forest(), numbers, text), pl.from_pandas(X), y.to_numpy())


def test_thresholds_are_round_numbers_in_original_units():
    X, y = rows()
    X["c"] = 20 + 10 * X["c"]
    lens = opened(make_pipeline(pp.StandardScaler(), forest()), X, y)
    assert set(thresholds(lens, "c")) <= {25, 30, 35, 40, 45, 50, 55}


@given(
    st.floats(-1e6, 1e6), st.floats(1e-3, 1e6), st.sampled_from(["standard", "robust", "min-max"])
)
def test_scaling_changes_no_threshold(shift, scale, step):
    x = shift + scale * np.arange(20.0)[:, None]
    model = make_pipeline(MONOTONE[step](), RandomForestRegressor(1, bootstrap=False))
    found = np.sort(thresholds(opened(model, x, np.arange(20.0) + 1), "x0"))
    np.testing.assert_allclose((found - shift) / scale, np.arange(19) + 0.5, atol=1e-4)


ENCODERS = {
    "one-hot": lambda: OneHot(handle_unknown="ignore"),
    "dropped level": lambda: OneHot(drop="first", handle_unknown="ignore", sparse_output=False),
    "infrequent": lambda: OneHot(max_categories=5, handle_unknown="infrequent_if_exist"),
    "ordinal": lambda: pp.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
    ),
    "target": pp.TargetEncoder,
    "filled": lambda: make_pipeline(
        SimpleImputer(strategy="most_frequent", add_indicator=True), OneHot(handle_unknown="ignore")
    ),
    "scaled": lambda: make_pipeline(
        OneHot(handle_unknown="ignore", dtype=np.float32), pp.StandardScaler(with_mean=False)
    ),
}


@pytest.mark.parametrize("last", LAST)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_encoded_column_is_one_feature_with_its_labels(encoder, last):
    X, y = rows(missing=True, labels="object")
    fresh, _ = rows(seed=1, missing=True, labels="object")
    fresh.iloc[:10, 3] = "never seen"
    model = mixed(
        LAST[last](), text=ENCODERS[encoder](), sparse_threshold=float(last != "histogram")
    )
    schema = opened(model, X, y, fresh).forest.schema
    assert list(schema.names) == list(X)
    assert set(schema.features[3].levels) == set(X["d"].dropna())


def test_a_strict_encoder_refuses_unseen_levels_by_name():
    X, y = rows(labels="object")
    lens = opened(mixed(forest(), text=OneHot()), X, y)
    with pytest.raises(ValueError, match="'d' holds 'new'"):
        lens.predict(X.assign(d="new"))
    with pytest.raises(ValueError, match="'d' has missing values"):
        lens.predict(X.assign(d=np.nan))


@pytest.mark.parametrize(
    "column",
    [
        lambda X: X["c"],
        lambda X: X["c"] > 1,
        lambda X: X["c"].astype(object),
        lambda X: (X["c"] / 10).astype(np.float32),
        lambda X: X["c"].astype("category"),
        lambda X: X["c"].where(X["c"] > 0),
        lambda X: X["c"].astype(str).astype(object).where(X["c"] > 0, None),
        lambda X: (
            X["c"].astype(str).astype(object).where(X["c"] > 0, None).where(X["c"] < 4, np.nan)
        ),
    ],
)
@pytest.mark.parametrize("unknown", ["error", "ignore"])
def test_levels_of_any_type_are_read(column, unknown):
    X, y = rows()
    X["d"] = column(X)
    opened(mixed(forest(), text=OneHot(handle_unknown=unknown)), X.assign(c=0), y)


@pytest.mark.parametrize("code", [-999, 0])
def test_an_imputers_own_code_is_the_missing_value(code):
    X, y = rows(missing=True)
    X = X.fillna(code).assign(c=X["b"] ** 2)
    imputer = SimpleImputer(missing_values=code, add_indicator=True)
    lens = opened(make_pipeline(imputer, pp.StandardScaler(), forest()), X, y)
    assert np.isnan(lens.train.matrix[:, 0]).sum() == (X["a"] == code).sum()
    assert lens.forest.notes["read as missing"] == str(code)


def test_a_text_code_for_missing_is_imputed():
    X, y = rows(missing=True, labels="object")
    text = make_pipeline(SimpleImputer(missing_values="?", strategy="most_frequent"), OneHot())
    opened(mixed(forest(), text=text), X.fillna({"d": "?"}), y)


def test_a_logarithm_of_a_negative_number_is_missing_as_in_the_pipeline():
    X, y = rows()
    lens = opened(make_pipeline(Function(np.log1p), SimpleImputer(), forest()), X, y)
    assert np.isnan(lens.train.matrix[:, 0]).sum() == (X["a"] < -1).sum() > 0


def test_numbers_that_the_pipeline_refuses_are_refused():
    X, y = rows()
    lens = opened(make_pipeline(pp.PowerTransformer("box-cox"), forest()), np.exp(X), y)
    with pytest.raises(ValueError, match=r"'a' holds -1\.0"):
        lens.predict(np.exp(X).assign(a=-1.0))


SHAPES = {
    "nested": lambda: make_column_transformer(
        (make_column_transformer((pp.StandardScaler(), [1]), remainder="passthrough"), ["b", "a"]),
        remainder=pp.MinMaxScaler(),
    ),
    "frames throughout": lambda: make_pipeline(
        make_column_transformer(
            (SimpleImputer(), ["b", "a"]), remainder="passthrough", verbose_feature_names_out=False
        ),
        make_column_transformer((pp.RobustScaler(), ["a"]), (OneHot(sparse_output=False), ["c"])),
    ).set_output(transform="pandas"),
    "union": lambda: make_union(SimpleImputer(), MissingIndicator(), pp.StandardScaler()),
    "empty branch": lambda: make_column_transformer(
        (PCA(), []), ("drop", ["b"]), remainder="passthrough"
    ),
    "mask and slice": lambda: make_column_transformer(
        ("passthrough", [True, False, False, True]), (pp.StandardScaler(), slice(1, 3))
    ),
    "variance": lambda: VarianceThreshold(1.1),
    "from model": lambda: make_pipeline(SimpleImputer(), SelectFromModel(Ridge())),
    "recursive": lambda: make_pipeline(SimpleImputer(), RFE(Ridge(), n_features_to_select=2)),
    "frozen step": lambda: FrozenEstimator(pp.StandardScaler().fit(rows()[0])),
    "passthrough": lambda: "passthrough",
    "binned and plain": lambda: make_column_transformer(
        (pp.KBinsDiscretizer(4), ["b", "c"]), (pp.StandardScaler(), ["a", "b"])
    ),
    "bins, then one-hot": lambda: make_pipeline(
        SimpleImputer(), pp.KBinsDiscretizer(30, encode="ordinal", strategy="uniform"), OneHot()
    ),
    "levels and plain": lambda: make_column_transformer(
        (OneHot(), ["c"]), ("passthrough", ["a", "c"])
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_arrangement_of_steps_keeps_the_original_columns(shape):
    X, y = rows(missing=True)
    lens = opened(Pipeline([("prepare", SHAPES[shape]()), ("model", forest())]), X, y)
    assert list(lens.forest.schema.names) == list(X)
    assert is_folded(lens)
    if shape in ("from model", "recursive"):
        with pytest.raises(fl.NotApplicableError, match="seen every training row's target"):
            lens.performance(on="oob")
        return
    # The bags replay only if every training row still reaches its own leaf.
    assert lens.performance(on="oob").about["rows"] == "out-of-bag"


def test_one_hot_bins_are_levels_named_by_their_edges():
    x = np.arange(101.0)[:, None]
    lens = opened(
        make_pipeline(pp.KBinsDiscretizer(4, strategy="uniform"), forest()), x, x[:, 0] + 1
    )
    levels = lens.partial_dependence().table["level"].tolist()
    assert levels == ["(-inf, 25)", "[25, 50)", "[50, 75)", "[75, inf)"]


def test_a_number_between_the_levels_of_a_column_used_twice_is_routed_exactly():
    case = family("pipeline that reuses and drops")
    X = case.test.X.assign(c=np.linspace(-1, 6, 120))
    np.testing.assert_allclose(case.lens.predict(X), case.model.predict(X))


def test_a_dropped_column_may_hold_anything_or_be_absent():
    X, y = rows(labels="object")
    X["when"] = pd.date_range("2020", periods=len(X))
    lens = opened(
        make_pipeline(make_column_transformer((pp.StandardScaler(), ["a", "c"])), forest()), X, y
    )
    for other in (X[["c", "a"]], X.assign(b="text", d=7, when=None)):
        np.testing.assert_array_equal(lens.predict(other), lens.predict(X))
    assert not lens.contributions(X).values[:, [1, 3, 4]].any()


@pytest.mark.parametrize(
    "form", [lambda X: X.to_numpy(), lambda X: X.set_axis([7, 5, 3, 1], axis=1)]
)
def test_unnamed_and_integer_named_columns_are_read_by_position(form):
    X, y = rows(labels="object")
    columns = make_column_transformer(
        (OneHot(handle_unknown="ignore"), [3]), (pp.StandardScaler(), [2, 0])
    )
    lens = opened(make_pipeline(columns, forest()), form(X), y)
    assert lens.forest.schema.features[3].levels == tuple(sorted(set(X["d"])))


@pytest.mark.parametrize("last", ["histogram", "xgboost", "lightgbm", "catboost"])
def test_native_categories_pass_through_a_pipeline(last):
    X, y = rows(labels="category")
    columns = make_column_transformer((pp.StandardScaler(), NUMBERS), remainder="passthrough")
    settings = {"cat_features": ["remainder__d"], "one_hot_max_size": 20}
    model = catboost(**settings) if last == "catboost" else LAST[last]()
    lens = opened(make_pipeline(columns.set_output(transform="pandas"), model), X, y)
    assert set(lens.forest.schema.features[3].levels) == set(X["d"])


def test_ordinal_codes_become_a_boosters_native_categories():
    X, y = rows(missing=True, labels="object")
    encoder = pp.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    last = scikit("HistGradientBoostingRegressor", categorical_features=[3])
    opened(mixed(last, pp.StandardScaler(), encoder), X, y, X.assign(d="new"))


@pytest.mark.parametrize("numbers", ["passthrough", SimpleImputer(), pp.MinMaxScaler()])
def test_xgboost_behind_a_sparse_step_reads_zeros_as_missing(numbers):
    X, y = rows(missing=True, labels="object")
    model = mixed(xgboost(), numbers, sparse_threshold=1.0)
    opened(model, X, y, rows(seed=1, missing=True, labels="object")[0])
    dense = model[-1].predict(model[0].transform(X).toarray())
    assert np.abs(dense - model.predict(X)).max() > 0.1


@pytest.mark.parametrize("last", ["forest", "xgboost", "lightgbm"])
def test_a_pipeline_on_a_sparse_matrix_is_folded(last):
    X, y = rows(array=True)
    X = sparse.csr_matrix(X * (X > 0))
    assert is_folded(opened(make_pipeline(pp.StandardScaler(with_mean=False), LAST[last]()), X, y))


class Ratio(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X.assign(ratio=X["a"] / (1 + X["c"]))


class Folded(pp.StandardScaler):
    def transform(self, X):
        return np.abs(super().transform(X))


@pytest.mark.parametrize(
    "step",
    [
        PCA(3),
        pp.PolynomialFeatures(),
        pp.Normalizer(),
        pp.SplineTransformer(),
        KNNImputer(),
        Function(np.sin),
        Function(np.abs),
        Function(lambda X: np.where(np.abs(X - 0.3) < 0.05, 9, X)),
        Ratio(),
        Folded(),
        make_pipeline(pp.StandardScaler(), pp.PolynomialFeatures(), PCA(4), pp.MinMaxScaler()),
        ColumnTransformer([("own", "passthrough", NUMBERS)], transformer_weights={"own": -2}),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_cannot_be_folded_is_run_and_named(step):
    (X, y), (fresh, _) = rows(), rows(seed=1)
    model = make_pipeline(step, forest())
    lens = opened(model, X, y, fresh)
    assert "outputs of the pipeline's step" in lens.split_map().about["features"]
    assert set(lens.partial_dependence(grid=3).table["feature"]) == set(X)
    np.testing.assert_allclose(fl.Lens(model).predict(fresh), model.predict(fresh))


def test_branches_beside_a_pca_are_still_folded():
    case = family("pipeline with PCA")
    lens = pickle.loads(pickle.dumps(case.lens))
    assert list(lens.forest.schema.names) == ["d", "pca0", "pca1"]
    X = case.test.X
    result = lens.contributions(X[X.columns[::-1]])
    np.testing.assert_allclose(result.prediction, case.model.predict(X))
    assert set(result.table["row"]) == set(X.index)


def test_steps_after_feature_engineering_are_folded():
    X, y = rows(labels="object")
    columns = make_column_transformer((pp.StandardScaler(), ["ratio", "b"]), (OneHot(), ["d"]))
    lens = opened(make_pipeline(Ratio(), columns, forest()), X, y)
    assert list(lens.forest.schema.names) == ["b", "d", "ratio"]


@pytest.mark.parametrize("last", ["forest", "xgboost"])
def test_documents_become_their_words(last):
    X, y = rows(labels="object")
    documents = ("word" + X["d"] + " number" + X["c"].astype(str)).tolist()
    lens = opened(make_pipeline(CountVectorizer(), LAST[last]()), documents, y)
    assert "wordm" in lens.forest.schema.names
    opened(make_pipeline(CountVectorizer(), TruncatedSVD(3), LAST[last]()), documents, y)


@pytest.mark.parametrize("step", [pp.StandardScaler, PCA])
def test_the_import_check_runs_the_whole_pipeline(step):
    class Altered(Pipeline):
        def predict(self, X):
            return super().predict(X + 0.5)

    X, y = rows()
    with pytest.warns(UserWarning, match="could not be read faithfully"):
        fl.Lens(Altered([("step", step()), ("model", forest())]).fit(X, y), train=X)


@pytest.mark.parametrize("step", [pp.StandardScaler, PCA])
def test_refitting_the_pipeline_does_not_reach_the_lens(step):
    X, y = rows()
    model = make_pipeline(step(), forest())
    lens = opened(model, X, y)
    before = lens.predict(X)
    model.fit(3 * X + 1, -y)
    np.testing.assert_array_equal(lens.predict(X), before)


def test_a_target_encoder_leaves_no_honest_out_of_bag_rows():
    with pytest.raises(ValueError, match="TargetEncoder"):
        family("pipeline that bins").lens.performance(on="oob")


def test_wrappers_nest_in_any_order():
    X, y = rows(labels="object", target="positive")
    search = GridSearchCV(make_pipeline(pp.MaxAbsScaler(), forest()), {}, cv=2)
    model = mixed(TransformedTargetRegressor(search, transformer=pp.PowerTransformer()))
    expected = opened(model, X, y).predict(X)
    np.testing.assert_array_equal(fl.Lens(FrozenEstimator(model)).predict(X), expected)


def test_a_moved_decision_threshold_leaves_the_probabilities():
    X, y = rows(target="words")
    model = FixedThresholdClassifier(scikit("RandomForestClassifier"), threshold=0.2).fit(X, y)
    np.testing.assert_allclose(fl.Lens(model).predict(X), model.predict_proba(X))


def test_the_inverse_of_a_target_transform_is_the_link():
    case = family("transformed target")
    X = case.test.X
    np.testing.assert_allclose(case.lens.predict(X, scale="link"), np.log(case.model.predict(X)))
    assert case.lens.contributions(X).about["scale"] == "log of the target"


def test_a_search_without_refit_is_refused():
    search = GridSearchCV(forest(), {}, cv=2, refit=False).fit(*rows())
    with pytest.raises(ValueError, match="refit=False"):
        fl.Lens(search)


@pytest.mark.parametrize(
    "build",
    [lambda: mixed(forest()), lambda: GridSearchCV(forest(), {}), TransformedTargetRegressor],
)
def test_an_unfitted_wrapper_is_refused(build):
    with pytest.raises(ValueError, match="not fitted"):
        fl.Lens(build())


def test_our_own_forest_folds_inside_a_pipeline():
    X, y = rows(missing=True, labels="object")
    lens = opened(mixed(fl.ForestRegressor(12, random_state=0), sparse_threshold=0), X, y)
    assert list(lens.forest.schema.names) == list(X)
    assert lens.performance().about["rows"] == "out-of-bag"


def test_motor_claims_are_mapped_in_years_and_a_planted_code_is_reported_as_written():
    X, claims, exposure = (part.iloc[:20_000].copy() for part in real_data.motor_claims())
    planted = claims.index[claims > 0][:150]
    X.loc[planted, "power"] = -999
    text = [name for name in X if X[name].dtype.kind not in "if"]
    columns = make_column_transformer((OneHot(), text), remainder=pp.StandardScaler())
    model = make_pipeline(
        columns, RandomForestRegressor(20, min_samples_leaf=50, max_features=0.4, random_state=0)
    )
    lens = fl.Lens(model.fit(X, claims / exposure), train=(X, claims / exposure))
    table = lens.split_map().table
    ages = table.loc[table["feature"] == "ageph", "value"].dropna()
    assert ages.between(18, 95).all() and (ages % 0.5 == 0).all()
    assert set(table.loc[table["feature"] == "fuel", "level"].dropna()) >= {"diesel"}
    worst = lens.audit().table.iloc[0]
    assert (worst["feature"], worst["value"]) == ("power", -999)
