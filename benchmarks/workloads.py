"""The fitted models and rows that races run on."""

import copy
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import sklearn
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest_lens as fl

THREADS = 2
#: "reference" is the shape that targets are stated for. Each of the others changes one thing.
SHAPES = (
    "reference", "1 row", "300 rows", "1,000,000 rows", "2,000 columns", "fully grown",
    "10 classes", "missing values", "categories", "pipeline", "booster", "pandas", "polars",
)  # fmt: skip

_fitted = joblib.Memory(
    Path(tempfile.gettempdir()) / f"forest_lens_{sklearn.__version__}", verbose=0
)


@dataclass
class Workload:
    """A fitted model, its training rows, and fresh rows from the same source."""

    shape: str
    model: Any
    X: Any
    y: np.ndarray
    X_new: Any
    y_new: np.ndarray

    @cached_property
    def lens(self):
        """A lens with the training rows, and the fresh rows as test rows."""
        train, test = (self.X, self.y), (self.X_new, self.y_new)
        return fl.Lens(self.model, train=train, test=test, n_jobs=THREADS)

    @property
    def is_forest(self):
        """Whether the model is a bare scikit-learn forest, as most peers require."""
        return isinstance(self.model, RandomForestRegressor | RandomForestClassifier)

    def predict(self, X):
        """The model's own predictions, or probabilities."""
        return self.model.predict_proba(X) if is_classifier(self.model) else self.model.predict(X)


def forgetting(lens):
    """A copy of a lens that has done none of its one-off work."""
    blank = copy.copy(lens)
    blank._cache = {}
    return blank


def load(shape):
    """The workload of one of `SHAPES`. Fitted models are kept in the temporary folder."""
    same_model = {"1 row": "reference", "1,000,000 rows": "reference", "polars": "pandas"}
    fitted_as = same_model.get(shape, shape)
    n_new = {"1 row": 1, "300 rows": 300, "1,000,000 rows": 1_000_000, "2,000 columns": 2_000}
    X, y = _training_rows(fitted_as)
    X_new, y_new = _rows(fitted_as, n_new.get(shape, 10_000), seed=1)
    if shape == "polars":
        import polars as pl

        X, X_new = pl.from_pandas(X), pl.from_pandas(X_new)
    return Workload(shape, _fit(fitted_as), X, y, X_new, y_new)


def _training_rows(shape):
    return _rows(shape, {"300 rows": 300, "2,000 columns": 2_000}.get(shape, 20_000), seed=0)


def _rows(shape, n_rows, seed):
    n_columns = 2_000 if shape == "2,000 columns" else 20
    X, y = make_friedman1(n_rows, n_columns, noise=1, random_state=seed)
    X, rng = X.astype(np.float32), np.random.default_rng(seed)
    if shape == "10 classes":
        y = np.digitize(y, np.linspace(8, 21, 9))
    if shape == "missing values":
        X[rng.random(X.shape) < 0.1] = np.nan
    if shape in ("categories", "pipeline", "pandas"):
        X = pd.DataFrame(X, columns=[f"x{j}" for j in range(n_columns)])
    if shape in ("categories", "pipeline"):
        for name in ("x3", "x4", "x10", "x11"):
            X[name] = "level " + (X[name] * 12).astype(int).astype(str)
    return X, y


@_fitted.cache
def _fit(shape):
    X, y = _training_rows(shape)
    shared = {"n_jobs": THREADS, "random_state": 0}
    model = RandomForestRegressor(100, max_features=1 / 3, min_samples_leaf=5, **shared)
    text = ["x3", "x4", "x10", "x11"]
    if shape == "fully grown":
        model.set_params(min_samples_leaf=1)
    if shape == "10 classes":
        model = RandomForestClassifier(100, min_samples_leaf=5, **shared)
    if shape == "categories":
        model.set_params(categorical_features=text)
    if shape == "pipeline":
        columns = ColumnTransformer([("levels", OneHotEncoder(), text)], remainder=StandardScaler())
        model = make_pipeline(columns, model)
    if shape == "booster":
        from xgboost import XGBRegressor

        model = XGBRegressor(n_estimators=300, max_depth=6, learning_rate=0.1, **shared)
    return model.fit(X, y)
