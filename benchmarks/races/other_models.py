"""A model without trees, and cross-validation, beside scikit-learn's own tools."""

import numpy as np
from sklearn import inspection
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

import forest_lens as fl
from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import THREADS


def races(work):
    if work.shape != "reference":
        return
    line = Ridge().fit(work.X, work.y)
    lens = fl.Lens(line, test=(work.X_new, work.y_new), n_jobs=THREADS)

    def shuffled():
        scoring = "neg_mean_squared_error"
        return inspection.permutation_importance(line, work.X_new, work.y_new, scoring=scoring)

    # Both sides spend their time in the model's own `predict` or `fit`, so there is no target.
    yield Race(
        "permutation_importance without trees",
        lens.permutation_importance,
        lambda: [Peer("scikit-learn", shuffled, None, 0)],
    )
    X, y = work.X[:5000], work.y[:5000]
    booster = HistGradientBoostingRegressor(max_iter=50).fit(X, y)

    def agree(ours, theirs):
        return close(ours.table["value"][0], np.sqrt(np.mean((y - theirs) ** 2)))

    def refitted():
        return cross_val_predict(booster, X, y, cv=5, n_jobs=THREADS)

    yield Race(
        "open with cv=5, and score",
        lambda: fl.Lens(booster, train=(X, y), cv=5, n_jobs=THREADS).performance(),
        lambda: [Peer("cross_val_predict", refitted, agree, 0)],
    )
