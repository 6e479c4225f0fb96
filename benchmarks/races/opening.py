"""Opening boosters and wide pipelines, beside their own predictions of the training rows."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest_lens as fl
from benchmarks.timing import Peer, Race
from benchmarks.workloads import THREADS, _fitted

N_TREES = N_LEVELS = 500
#: Opening may take as long as five predictions.
TARGET = 1 / 5


def _model(name):
    if name == "XGBoost":
        from xgboost import XGBRegressor

        return XGBRegressor(n_estimators=N_TREES, learning_rate=0.1, n_jobs=THREADS)
    if name == "LightGBM":
        from lightgbm import LGBMRegressor

        return LGBMRegressor(n_estimators=N_TREES, n_jobs=THREADS, verbose=-1)
    if name == "CatBoost":
        from catboost import CatBoostRegressor

        return CatBoostRegressor(
            N_TREES, thread_count=THREADS, verbose=0, allow_writing_files=False
        )
    if name == "HistGradientBoosting":
        return HistGradientBoostingRegressor(max_iter=N_TREES, early_stopping=False)
    columns = make_column_transformer(
        (OneHotEncoder(), ["place"]), remainder=StandardScaler(), sparse_threshold=0
    )
    forest = RandomForestRegressor(
        100, max_features=0.1, min_samples_leaf=5, n_jobs=THREADS, random_state=0
    )
    return make_pipeline(columns, forest)


def _with_places(X, y):
    rng = np.random.default_rng(0)
    place = rng.integers(N_LEVELS, size=len(X))
    frame = pd.DataFrame(X).add_prefix("x").assign(place=[f"place {code}" for code in place])
    return frame, y + 2 * rng.normal(size=N_LEVELS)[place]


@_fitted.cache
def _fit(name, X, y):
    return _model(name).fit(X, y)


def _race(name, X, y):
    model = cache(lambda: _fit(name, X, y))
    target = 0 if name == "CatBoost" else TARGET  # Its own export takes longer than that.
    return Race(
        f"open {name}",
        lambda: fl.Lens(model(), train=(X, y), n_jobs=THREADS),
        lambda: [
            Peer("one prediction of the training rows", lambda: model().predict(X), None, target)
        ],
    )


def _statistics_races(X, y):
    """CatBoost on a table with a category, beside its fit and its own Shapley values."""
    from catboost import CatBoostRegressor, Pool

    def fit():
        settings = {"thread_count": THREADS, "verbose": 0, "allow_writing_files": False}
        # At 200 trees it starts to combine columns, as it does by default.
        return CatBoostRegressor(200, cat_features=["place"], **settings).fit(X, y)

    def own_values():
        pool = Pool(X[:2000], cat_features=["place"])
        return model().get_feature_importance(pool, type="ShapValues", thread_count=THREADS)

    def opened():
        return fl.Lens(model(), train=(X, y), n_jobs=THREADS)

    model, lens = cache(fit), cache(opened)
    yield Race("open CatBoost with statistics", opened, lambda: [Peer("its fit", fit, None, 10)])
    yield Race(
        "SHAP of CatBoost with statistics",
        lambda: lens().shap_values(X[:2000]),
        lambda: [Peer("CatBoost", own_values, None, 2)],
    )


def races(work):
    if work.shape == "booster":
        for name in ("XGBoost", "LightGBM", "CatBoost", "HistGradientBoosting"):
            yield _race(name, work.X, work.y)
    if work.shape == "pipeline":
        numbers = work.X.select_dtypes("number").to_numpy()
        yield _race(f"a pipeline with {N_LEVELS} one-hot levels", *_with_places(numbers, work.y))
        yield from _statistics_races(*_with_places(numbers, work.y))
