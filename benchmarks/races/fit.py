"""Growing our own forest, tuning it and thinning it."""

from functools import partial

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import lars_path
from sklearn.model_selection import ParameterGrid

import forest_lens as fl
from benchmarks import ranger
from benchmarks.timing import Peer, Race
from benchmarks.workloads import THREADS

# These shapes differ from another only in the fresh rows or in the model.
_NOTHING_NEW = ("1 row", "pipeline", "booster")
_SETTINGS = ("max_features", "min_samples_leaf", "n_jobs", "random_state")


def races(work):
    if work.shape in _NOTHING_NEW:
        return
    X, y, fresh = work.X, work.y, (work.X_new, work.y_new)
    n_trees = {"2,000 columns": 20, "1,000,000 rows": 4}.get(work.shape, 100)
    if work.shape == "1,000,000 rows":
        (X, y), fresh = fresh, (X, y)
    # Loading the compiler is no part of a fit's memory.
    fl.ForestRegressor(1).fit([[0], [1]], [0, 1])
    yield _fit_race("fit", work, n_trees, X, y, fresh)
    if work.shape != "reference":
        return
    yield _fit_race("fit, four values a column", work, 100, X * 4 // 1, y, _few_valued(*fresh))
    X, y = make_friedman1(2_000, 20, noise=1, random_state=0)
    yield _tune_race(X, y)
    yield _thin_race(work)


def _few_valued(X, y):
    return X * 4 // 1, y


def _fit_race(job, work, n_trees, X, y, fresh):
    """Every forest has the same settings, and ours must score as well on fresh rows."""
    classes = is_classifier(work.model)
    settings = {name: getattr(work.model, name) for name in _SETTINGS}
    ours = (fl.ForestClassifier if classes else fl.ForestRegressor)(n_trees, **settings)
    X_new, y_new = fresh[0], fresh[1]

    def as_accurate(our_model, theirs):
        noise = 0.02 + 0.5 / np.sqrt(len(y_new))
        return our_model.score(X_new, y_new) >= theirs.score(X_new, y_new) - noise

    def peers():
        reference = (work.shape, job) == ("reference", "fit")
        scikit_learn = clone(work.model).set_params(n_estimators=n_trees)
        found = [
            Peer(
                "scikit-learn", partial(scikit_learn.fit, X, y), as_accurate, 8 if reference else 3
            )
        ]
        if isinstance(X, np.ndarray) and not np.isnan(X).any():
            from sklearnex import ensemble

            kind = ensemble.RandomForestClassifier if classes else ensemble.RandomForestRegressor
            binned = kind(n_trees, **settings)
            found.append(
                Peer("scikit-learn-intelex (256 bins)", partial(binned.fit, X, y), as_accurate)
            )
        if reference and ranger.can_race(work):
            found.append(Peer("ranger", ranger.ranger(work), None))
        return found

    return Race(f"{job} ({n_trees} trees)", lambda: clone(ours).fit(X, y), peers)


def _tune_race(X, y):
    grid = {"max_features": [2, 14], "min_samples_leaf": [5, 20], "max_depth": [None]}

    def by_hand():
        forest = RandomForestRegressor(oob_score=True, n_jobs=THREADS, random_state=0)
        best = max(
            ParameterGrid(grid), key=lambda own: forest.set_params(**own).fit(X, y).oob_score_
        )
        forest.set_params(**best).fit(X, y)
        return best

    return Race(
        "tune (4 forests of 2,000 rows)",
        partial(fl.tune, fl.ForestRegressor(n_jobs=THREADS), X, y, **grid),
        lambda: [Peer("a scikit-learn loop", by_hand, lambda ours, best: ours.best_params == best)],
    )


def _thin_race(work):
    """No other tool thins on out-of-bag rows, so the peer is the same method in plain NumPy."""
    model, X, y = work.model, work.X, work.y

    def by_hand():
        each = np.array([tree.predict(X) for tree in model.estimators_])
        unseen = np.array(
            [np.bincount(bag, None, len(y)) == 0 for bag in model.estimators_samples_]
        )
        mean = (each * unseen).sum(axis=0) / unseen.sum(axis=0)
        each = mean + (each - mean) * unseen / unseen.mean(axis=1, keepdims=True) - y.mean()
        return lars_path(each.T, y - y.mean(), max_iter=25, method="lasso", positive=True)[1]

    def agrees(ours, theirs):
        return len(set(ours.trees_) ^ set(theirs)) <= 2

    return Race(
        "thin",
        partial(fl.thin, model, X, y, n_jobs=THREADS),
        lambda: [Peer("scikit-learn, tree by tree", by_hand, agrees)],
    )
