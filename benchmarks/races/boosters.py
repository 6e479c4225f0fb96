"""Prediction and what-ifs on the three boosting libraries, beside the fastest tools for each."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from sklearn.inspection import permutation_importance

import forest_lens as fl
from benchmarks.timing import Peer, Race
from benchmarks.workloads import THREADS

_TARGETS = {"XGBoost": 2, "LightGBM": 4, "CatBoost": 0}


@cache
def _rows(n_rows, seed):
    return make_friedman1(n_rows, 20, noise=1, random_state=seed)


@cache
def _model(name):
    import catboost
    import lightgbm
    import xgboost

    quiet = {"verbose": 0, "allow_writing_files": False}
    return {
        "XGBoost": xgboost.XGBRegressor(n_estimators=300, learning_rate=0.05, n_jobs=THREADS),
        "LightGBM": lightgbm.LGBMRegressor(n_estimators=300, verbose=-1, n_jobs=THREADS),
        "CatBoost": catboost.CatBoostRegressor(iterations=500, thread_count=THREADS, **quiet),
    }[name].fit(*_rows(20_000, 0))


@cache
def _lens(name):
    return fl.Lens(_model(name), test=_rows(10_000, 2), n_jobs=THREADS)


def _close(ours, theirs):
    # daal4py rounds rows and thresholds in its own way, which sends a few rows down other branches.
    return np.isclose(ours, np.ravel(theirs), atol=1e-3).mean() > 0.99


def _lignum(name):
    import lignum

    model = _model(name)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "model")
        if name == "CatBoost":
            model.save_model(path, format="json")
        else:
            getattr(model, "booster_", model).save_model(path := f"{path}.json")
        return lignum.load(path)


def _predictors(name, X):
    import daal4py

    daal4py.daalinit(THREADS)
    model, converted, compiled = _model(name), daal4py.mb.convert_model(_model(name)), _lignum(name)
    return [
        Peer(name, lambda: model.predict(X), _close, 2),
        Peer("daal4py", lambda: converted.predict(X), _close, _TARGETS[name]),
        Peer("pylignum", lambda: compiled.predict(X), _close, 0),
    ]


def _woodelf(X):
    from woodelf.pdp import woodelf_pdp

    frame = pd.DataFrame(X, columns=[f"f{j}" for j in range(X.shape[1])])
    return [
        Peer("woodelf", lambda: woodelf_pdp(_model("XGBoost"), frame, 50, verbose=False), None, 20)
    ]


def _shuffles(name):
    settings = {"scoring": "neg_mean_squared_error", "random_state": 0}

    def agree(ours, theirs):
        importance = ours.table.set_index("feature")["importance"].sort_values()
        return np.allclose(importance, np.sort(theirs.importances_mean), rtol=0.05, atol=0.01)

    rows = _rows(10_000, 2)
    return [
        Peer(
            "scikit-learn",
            lambda: permutation_importance(_model(name), *rows, **settings),
            agree,
            20,
        )
    ]


def races(work):
    if work.shape != "booster":
        return
    X, many = _rows(100_000, 1)[0], _rows(400_000, 3)[0]
    for name in _TARGETS:
        yield Race(
            f"predict 100,000 rows, {name}",
            lambda name=name: _lens(name).predict(X),
            lambda name=name: _predictors(name, X),
        )
    for name in ("XGBoost", "LightGBM"):
        yield Race(
            f"permutation importance, {name}",
            lambda name=name: _lens(name).permutation_importance(),
            lambda name=name: _shuffles(name),
        )
    yield Race(
        "dependence on 400,000 rows, XGBoost",
        lambda: _lens("XGBoost").partial_dependence(X=many),
        lambda: _woodelf(many),
    )
