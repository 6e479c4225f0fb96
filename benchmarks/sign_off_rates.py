"""How often weak segments are found or invented, and how often the scores' intervals hold.

Run as `python -m benchmarks.sign_off_rates [runs] [first seed]`.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import forest_lens as fl
from forest_lens.analyses.performance import estimates, metrics

N_ROWS = 4000
KINDS = ("number", "class", "rare class, balanced", "claims", "clusters")
FURTHER_FAULTS = {"number": ("noise", "misfit"), "class": ("noise",)}


def draw(kind, seed, fault=None, n_rows=N_ROWS):
    """Rows with a `fault` in 9% of them: where `b` is above 0.7 and `c` is below 0.3."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n_rows, 8)), columns=list("abcdefgh"))
    groups = np.arange(n_rows) // 10 if kind == "clusters" else None
    noise = rng.normal(size=n_rows)
    if groups is not None:
        X[["a", "b", "d"]] = X[["a", "b", "d"]].to_numpy()[groups]
        noise = (noise + rng.normal(size=n_rows)[groups]) / np.sqrt(2)
    inside = ((X["b"] > 0.7) & (X["c"] < 0.3)).to_numpy()
    signal = (3 * X["a"] + X["b"] - 2).to_numpy() + inside * (fault == "bias")
    if kind == "claims":
        exposure = rng.uniform(0.1, 1, n_rows)
        return fl.Data(X, rng.poisson(0.3 * np.exp(signal) * exposure), exposure=exposure)
    if "class" in kind:
        chance = expit(1.5 * signal - 4 * ("rare" in kind))
        return fl.Data(
            X, 1 * (rng.random(n_rows) < np.where(inside & (fault == "noise"), 0.5, chance))
        )
    signal += inside * (fault == "misfit") * 8 * (X["e"].to_numpy() - 0.5)
    return fl.Data(X, signal + noise * np.where(inside & (fault == "noise"), 2, 1), groups=groups)


def fitted(kind):
    data = draw(kind, 10**6)
    shared = {"n_estimators": 40, "min_samples_leaf": 20, "max_features": 0.5, "random_state": 0}
    if kind == "claims":
        model = fl.ForestRegressor(
            criterion="poisson", n_jobs=1, **shared | {"min_samples_leaf": 60}
        )
        return model.fit(data.X, data.y, exposure=data.exposure)
    if "class" in kind:
        balance = "balanced" if "balanced" in kind else None
        return RandomForestClassifier(class_weight=balance, **shared).fit(data.X, data.y)
    return RandomForestRegressor(**shared).fit(data.X, data.y)


def segments(seeds):
    for kind in KINDS:
        model = fitted(kind)
        for fault in (None, "bias", *FURTHER_FAULTS.get(kind, ())):
            lenses = (fl.Lens(model, test=draw(kind, seed, fault), n_jobs=1) for seed in seeds)
            tables = [lens.weak_segments().table for lens in lenses]
            top = [t["kind"][0] for t in tables if len(t) and t["features"][0] == ["b", "c"]]
            print(
                f"{kind}, {fault or 'sound'}: any rule {sum(len(t) > 0 for t in tables)}, several "
                f"{sum(len(t) > 1 for t in tables)}, the planted one on top {len(top)}, of its own "
                f"kind {top.count(fault)}, of {len(tables)}"
            )


def coverage(seeds):
    """For 1,000 rows, a fifth of them positive, alone and in clusters of ten."""
    data = draw("class", 0, n_rows=100)
    model = fl.Lens(RandomForestClassifier(1).fit(data.X, data.y)).model

    def scores(seed, n_rows, size):
        rng, clusters = np.random.default_rng(seed), np.arange(n_rows) // size
        known, hidden = (rng.normal(size=n_rows)[clusters] + rng.normal(size=n_rows) for _ in "ab")
        y, p = 1.0 * (rng.random(n_rows) < expit(known + hidden / 2 - 2)), expit(known - 2)
        given = np.ones(n_rows), None if size == 1 else clusters
        scored = metrics.Scored(np.c_[1 - y, y], np.c_[1 - p, p], *given)
        return metrics.scores(scored, model.targets[0], model.objective), given

    truth = scores(10**6, 1_000_000, 1)[0]
    for size in (1, 10):
        held = dict.fromkeys(truth, 0)
        for found, given in (scores(seed, 1000, size) for seed in seeds):
            for name, estimate in found.items():
                lower, upper = estimates.interval(estimate, *given, 0.95)
                held[name] += lower <= truth[name].value <= upper
        print(f"clusters of {size}:", {k: round(int(n) / len(seeds), 3) for k, n in held.items()})


if __name__ == "__main__":
    runs, first = [*map(int, sys.argv[1:]), *(50, 9000)[len(sys.argv) - 1 :]]
    segments(range(first, first + runs))
    coverage(range(first, first + 20 * runs))
