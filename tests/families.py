"""A small fitted model of every family that can be read, with rows and a lens for each."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

import forest_lens as fl
from tests import forests

LEVELS = list("zmaqbcdefgh")


class Family(NamedTuple):
    """`response(X)` is the model's own answer as (rows, response columns), good to `precision`."""

    model: Any
    train: fl.Data
    test: fl.Data
    lens: fl.Lens
    response: Callable[[Any], np.ndarray]
    precision: float


class Recipe(NamedTuple):
    """`fit(X, y)` gives the model. `labels` is the dtype of column "d", if it is not numeric."""

    fit: Callable[[Any, Any], Any]
    target: str = "number"
    missing: bool = False
    labels: str | None = None
    array: bool = False


def rows(n_rows=300, seed=0, target="number", missing=False, labels=None, array=False):
    """Columns "a" to "d" and a target of the given kind."""
    X, y = forests.table(n_rows, seed, missing, categories=labels is not None)
    if labels is not None:
        X["d"] = X["d"].astype(pd.CategoricalDtype(LEVELS) if labels == "category" else labels)
    counts = np.random.default_rng(seed).poisson(np.exp((y - 12) / 4))
    y = {
        "number": y,
        "positive": np.exp(y / 8),
        "count": pd.Series(counts, y.index, name="claims"),
        "binary": (y > 12.5).astype(int),
        "words": (y > 12.5).map({True: "high", False: "low"}),
        "three": (y > 10).astype(int) + (y > 14),
        "two numbers": pd.DataFrame({"first": y, "second": np.sin(y)}),
    }[target]
    return (X.to_numpy(), y.to_numpy()) if array else (X, y)


def xgboost(kind="XGBRegressor", **settings):
    defaults = {"n_estimators": 12, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
    return getattr(pytest.importorskip("xgboost"), kind)(**defaults | settings)


def lightgbm(kind="LGBMRegressor", **settings):
    defaults = {"n_estimators": 12, "num_leaves": 7, "min_child_samples": 5, "n_jobs": 1}
    defaults |= {"min_data_per_group": 5, "cat_smooth": 1, "verbose": -1}
    return getattr(pytest.importorskip("lightgbm"), kind)(**defaults | settings)


def catboost(kind="CatBoostRegressor", **settings):
    defaults = {"iterations": 12, "depth": 4, "thread_count": 1, "learning_rate": 0.3}
    defaults |= {"verbose": 0, "allow_writing_files": False}
    return getattr(pytest.importorskip("catboost"), kind)(**defaults | settings)


def scikit(kind, **settings):
    size = "max_iter" if kind.startswith("Hist") else "n_estimators"
    return getattr(ensemble, kind)(**{size: 12, "random_state": 0} | settings)


def _fitted(build, *args, **settings):
    return lambda X, y: build(*args, **settings).fit(X, y)


def _booster(build, *args, **settings):
    def fit(X, y):
        model = build(*args, **settings).fit(X, y)
        return model.get_booster() if build is xgboost else model.booster_

    return fit


def mixed(last, numbers=None, text=None, **settings):
    """The usual pipeline: imputed and scaled numbers beside one-hot levels."""
    numbers = numbers or make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    text = text or OneHotEncoder(handle_unknown="ignore")
    branches = [("numbers", numbers, ["a", "b", "c"]), ("text", text, ["d"])]
    return make_pipeline(ColumnTransformer(branches, **settings), last)


def forest():
    return scikit("RandomForestRegressor", min_samples_leaf=3)


def _columns(*branches, last=forest):
    named = [(f"part{number}", *branch) for number, branch in enumerate(branches)]
    return lambda X, y: make_pipeline(ColumnTransformer(named), last()).fit(X, y)


def _logged(X, y):
    return TransformedTargetRegressor(mixed(forest()), func=np.log, inverse_func=np.exp).fit(X, y)


def _searched(X, y):
    grid = {"randomforestclassifier__max_depth": [3, 5]}
    return GridSearchCV(mixed(scikit("RandomForestClassifier")), grid, cv=2).fit(X, y)


_TEXT = {"missing": True, "labels": "object"}
_IGNORE = {"handle_unknown": "ignore"}
_MESSY = {"missing": True, "labels": "category"}
_BAGGED = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}
RECIPES = {
    "forest": Recipe(_fitted(scikit, "RandomForestRegressor", min_samples_leaf=3)),
    "forest classifier": Recipe(_fitted(scikit, "RandomForestClassifier"), "three", missing=True),
    "our forest": Recipe(
        lambda X, y: fl.ForestRegressor(12).fit(X, y), missing=True, labels="object"
    ),
    "our forest in a pipeline": Recipe(
        lambda X, y: mixed(fl.ForestClassifier(12), sparse_threshold=0).fit(X, y), "words", **_TEXT
    ),
    "gradient boosting": Recipe(_fitted(scikit, "GradientBoostingRegressor", subsample=0.7)),
    "gradient boosting binary": Recipe(
        _fitted(scikit, "GradientBoostingClassifier", loss="exponential"), "words"
    ),
    "gradient boosting multiclass": Recipe(
        _fitted(scikit, "GradientBoostingClassifier"), "three", array=True
    ),
    "histogram": Recipe(_fitted(scikit, "HistGradientBoostingRegressor"), **_MESSY),
    "histogram poisson": Recipe(
        _fitted(scikit, "HistGradientBoostingRegressor", loss="poisson"), "count"
    ),
    "histogram multiclass": Recipe(
        _fitted(scikit, "HistGradientBoostingClassifier"), "three", **_MESSY
    ),
    "adaboost": Recipe(_fitted(scikit, "AdaBoostClassifier"), "words"),
    "adaboost multiclass": Recipe(_fitted(scikit, "AdaBoostClassifier"), "three"),
    "xgboost": Recipe(_fitted(xgboost), **_MESSY),
    "xgboost binary": Recipe(_fitted(xgboost, "XGBClassifier"), "binary", missing=True),
    "xgboost multiclass": Recipe(_booster(xgboost, "XGBClassifier"), "three", **_MESSY),
    "xgboost tweedie": Recipe(_fitted(xgboost, objective="reg:tweedie"), "count", array=True),
    "xgboost dart": Recipe(_fitted(xgboost, booster="dart", rate_drop=0.3)),
    "xgboost forest": Recipe(_fitted(xgboost, "XGBRFClassifier"), "three"),
    "xgboost vector leaves": Recipe(
        _fitted(xgboost, multi_strategy="multi_output_tree"), "two numbers"
    ),
    "lightgbm": Recipe(_fitted(lightgbm), **_MESSY),
    "lightgbm binary": Recipe(_booster(lightgbm, "LGBMClassifier"), "binary", **_MESSY),
    "lightgbm multiclass": Recipe(_fitted(lightgbm, "LGBMClassifier"), "three", missing=True),
    "lightgbm gamma": Recipe(_fitted(lightgbm, objective="gamma"), "positive", array=True),
    "lightgbm dart": Recipe(_fitted(lightgbm, boosting_type="dart", zero_as_missing=True)),
    "lightgbm forest": Recipe(_fitted(lightgbm, **_BAGGED)),
    "catboost": Recipe(_fitted(catboost), missing=True),
    "catboost multiclass": Recipe(
        _fitted(catboost, "CatBoostClassifier", cat_features=["d"], one_hot_max_size=20),
        "three",
        labels="object",
    ),
    "catboost poisson": Recipe(
        _fitted(catboost, loss_function="Poisson", grow_policy="Depthwise"), "count", array=True
    ),
    "pipeline": Recipe(lambda X, y: mixed(forest()).fit(X, y), **_TEXT),
    "pipeline of arrays": Recipe(
        lambda X, y: make_pipeline(MinMaxScaler(), SelectKBest(f_regression, k=3), forest()).fit(
            X, y
        ),
        array=True,
    ),
    "pipeline that reuses and drops": Recipe(
        _columns(
            (StandardScaler(), ["a", "c"]),
            (OneHotEncoder(**_IGNORE), ["c"]),
            ("passthrough", ["a"]),
        ),
        labels="object",
    ),
    "pipeline that bins": Recipe(
        _columns((KBinsDiscretizer(4, strategy="uniform"), ["a", "b"]), (TargetEncoder(), ["d"])),
        labels="object",
    ),
    "pipeline with PCA": Recipe(
        _columns((PCA(2), ["a", "b", "c"]), (OneHotEncoder(), ["d"])), labels="object"
    ),
    "pipeline to sparse xgboost": Recipe(
        lambda X, y: mixed(xgboost(), sparse_threshold=1).fit(X, y), **_TEXT
    ),
    "search": Recipe(_searched, "words", **_TEXT),
    "transformed target": Recipe(_logged, "positive", **_TEXT),
}
NAMES = list(RECIPES)


def own_response(model, X):
    """The answer of any fitted model or native booster, as (rows, response columns)."""
    if hasattr(model, "fit"):
        answer = model.predict_proba(X) if is_classifier(model) else model.predict(X)
        return np.asarray(answer, float).reshape(X.shape[0], -1)
    native = model.inplace_predict if hasattr(model, "inplace_predict") else model.predict
    answer = np.asarray(native(X), float)
    # The native boosters here are all classifiers.
    return np.column_stack([1 - answer, answer]) if answer.ndim == 1 else answer


@cache
def family(name):
    """The fitted model called `name`. Skips the test if its library is not installed."""
    fit, *traits = RECIPES[name]
    train, test = fl.Data(*rows(300, 0, *traits)), fl.Data(*rows(120, 1, *traits))
    model = fit(train.X, train.y)
    lens = fl.Lens(model, train=train, test=test)
    precision = 1e-5 if "xgboost" in name else 1e-9
    return Family(model, train, test, lens, lambda X: own_response(model, X), precision)
