"""Small fitted forests that between them have every trait of the model form."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree
from sklearn.base import is_classifier

import forest_lens as fl

HAS_CATEGORIES = "categorical_features" in tree.DecisionTreeRegressor().get_params()


class Case(NamedTuple):
    model: Any
    X: pd.DataFrame
    y: Any
    weights: Any
    lens: fl.Lens


def table(n_rows=150, seed=0, missing=False, categories=False):
    """Four columns and a continuous target that has an interaction."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["a", "b", "c", "d"])
    X["c"] = rng.integers(0, 5, n_rows)
    y = 10 + 2 * X["a"] + X["a"] * (X["b"] > 0) + X["c"] / 2 + rng.normal(size=n_rows) / 2
    if categories:
        X["d"] = rng.choice(list("zmaqbcdefgh"), n_rows)
        y += 3 * X["d"].isin(["m", "b", "g"])
    if missing:
        for name in ("a", "d"):
            X[name] = X[name].mask(rng.random(n_rows) < 0.15)
        y += 2 * X["a"].isna()
    X.index = y.index = pd.Index(np.arange(n_rows)[::-1] * 10)
    return X, y.rename("target")


def _binary(y):
    return (y > y.median()).map({True: "yes", False: "no"})


def _three(y):
    return pd.qcut(y, 3, labels=False)


def _two_numbers(y):
    return pd.DataFrame({"first": y, "second": np.sin(y)})


def _two_labels(y):
    return pd.DataFrame({"first": _three(y), "second": (y > 11).astype(int)})


def _same(y):
    return y


_Regressor, _Classifier = ensemble.RandomForestRegressor, ensemble.RandomForestClassifier
_BY_SETS = {"categorical_features": ["d"]}
_RECIPES = {
    "tree": (lambda: tree.DecisionTreeRegressor(max_leaf_nodes=20), _same, {}),
    "tree classifier": (lambda: tree.DecisionTreeClassifier(criterion="entropy"), _three, {}),
    "regression": (lambda: _Regressor(12, max_features=2), _same, {}),
    "weighted": (lambda: _Regressor(12, min_samples_leaf=3), _same, {}),
    "poisson": (lambda: _Regressor(12, criterion="poisson", max_samples=0.5), _same, {}),
    "medians": (lambda: _Regressor(6, criterion="absolute_error", max_depth=4), _same, {}),
    "missing": (lambda: _Regressor(12, min_samples_leaf=2), _same, {"missing": True}),
    "binary": (lambda: _Classifier(12, class_weight="balanced_subsample"), _binary, {}),
    "multiclass": (lambda: _Classifier(12), _three, {"missing": True}),
    "two targets": (lambda: _Regressor(12, max_depth=5), _two_numbers, {}),
    "two labels": (lambda: _Classifier(12, max_depth=5), _two_labels, {}),
    "extra trees": (lambda: ensemble.ExtraTreesRegressor(8), _same, {"missing": True}),
    "bagging": (
        lambda: ensemble.BaggingRegressor(max_features=3, bootstrap_features=True),
        _same,
        {},
    ),
    "bagging classifier": (lambda: ensemble.BaggingClassifier(max_samples=0.6), _three, {}),
    "categories": (
        lambda: _Regressor(12, **_BY_SETS),
        _same,
        {"missing": True, "categories": True},
    ),
    "hashed categories": (
        lambda: ensemble.ExtraTreesClassifier(12, bootstrap=True, **_BY_SETS),
        _three,
        {"missing": True, "categories": True},
    ),
}
NAMES = list(_RECIPES)


@cache
def case(name):
    """The fitted forest called `name`, with its training rows and a lens on them."""
    build, make_target, traits = _RECIPES[name]
    if traits.get("categories") and not HAS_CATEGORIES:
        pytest.skip("categorical splits need scikit-learn 1.10")
    X, y = table(**traits)
    y = make_target(y)
    weights = np.random.default_rng(1).uniform(0.2, 3, len(X)) if name == "weighted" else None
    model = build().set_params(random_state=0).fit(X, y, sample_weight=weights)
    return Case(model, X, y, weights, fl.Lens(model, train=fl.Data(X, y, weights)))


def fresh_rows(name, n_rows=40):
    """Rows like the training rows of `name`, which the model has not seen."""
    _, make_target, traits = _RECIPES[name]
    X, y = table(n_rows, seed=1, **traits)
    return X, make_target(y)


def response(model, X):
    """The model's own answer as (rows, response columns)."""
    answer = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    return np.hstack(answer) if isinstance(answer, list) else answer.reshape(len(X), -1)
