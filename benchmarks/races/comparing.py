"""Monotonicity, and the comparison of two models."""

import numpy as np
from scipy import stats
from sklearn.linear_model import LinearRegression

import forest_lens as fl
from benchmarks.timing import Peer, Race
from benchmarks.workloads import THREADS, forgetting

_THRESHOLDS_TRIED = 20


def races(work):
    if work.shape != "reference":
        return
    directions = dict.fromkeys(range(work.X.shape[1]), 1)
    yield Race(
        "monotonicity, all features",
        lambda: work.lens.monotonicity(directions, work.X_new),
        lambda: [_at_each_threshold(work)],
    )
    line = LinearRegression().fit(work.X, work.y)
    lenses = {
        "line": fl.Lens(line, test=(work.X_new, work.y_new), n_jobs=THREADS),
        "forest": work.lens,
    }
    yield Race(
        "compare, without explaining",
        lambda: fl.compare({k: forgetting(lens) for k, lens in lenses.items()}, explain=False),
        lambda: [_bootstrap(work, line)],
    )


def _at_each_threshold(work):
    """The peer tries a few thresholds of one feature, and so can only find less."""
    trees = [tree.tree_ for tree in work.model.estimators_]
    features, cuts = (
        np.concatenate([getattr(t, k) for t in trees]) for k in ("feature", "threshold")
    )
    each = [np.unique(cuts[features == j]) for j in range(work.X.shape[1])]

    def run():
        X, curves = work.X_new.copy(), []
        for cut in each[0][np.linspace(0, len(each[0]) - 1, _THRESHOLDS_TRIED).astype(int)]:
            X[:, 0] = cut
            curves.append(work.predict(X))
        return (np.maximum.accumulate(curves) - curves).max()

    return Peer(
        "predicting at each threshold",
        run,
        lambda ours, theirs: theirs <= ours.table["worst"][0] + 1e-9 < 2 * theirs,
        target=100,
        share=_THRESHOLDS_TRIED / sum(map(len, each)),
    )


def _bootstrap(work, line):
    """A paired bootstrap of one score, where we give four with the dislocation and segments."""

    def run():
        old, new = (np.abs(work.y_new - model.predict(work.X_new)) for model in (line, work.model))
        found = stats.bootstrap((new - old,), np.mean, n_resamples=2000, method="percentile")
        return np.array(found.confidence_interval)

    def agrees(ours, theirs):
        limits = ours.summary().set_index("metric").loc["mae", ["lower", "upper"]].to_numpy(float)
        return np.abs(limits - theirs).max() < 0.1 * np.ptp(theirs)

    return Peer("SciPy's bootstrap", run, agrees)
