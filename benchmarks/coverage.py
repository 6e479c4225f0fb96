"""Measure the coverage and interval score of default intervals, beside quantile-forest and MAPIE.

Run `python -m benchmarks.coverage`. All three grow 100 trees with the same settings; MAPIE runs
the jackknife+ after bootstrap over them. Real data sets are skipped where they are absent.
"""

import warnings

import numpy as np
import pandas as pd
from mapie.regression import JackknifeAfterBootstrapRegressor
from quantile_forest import RandomForestQuantileRegressor
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

import forest_lens as fl
from tests import real_data

LEVELS = np.array([0.8, 0.9, 0.95])
TREES, SEEDS, ROWS = 100, 4, 2000
NOISES = {
    "even noise": lambda rng, X, mean: rng.normal(size=len(X)),
    "uneven noise": lambda rng, X, mean: rng.normal(size=len(X)) * (0.3 + 5 * X[:, 0]),
    "heavy tails": lambda rng, X, mean: 1.5 * rng.standard_t(2.5, len(X)),
    "skewed noise": lambda rng, X, mean: (rng.exponential(size=len(X)) - 1) * mean / 4,
    "weights": lambda rng, X, mean: rng.normal(size=len(X)) * (1 + 3 * X[:, 5]),
}


def simulated(name):
    """Pairs of training and test rows: Friedman's first function, plus noise."""

    def draw(seed):
        X, mean = make_friedman1(ROWS, 10, random_state=seed)
        y = mean + NOISES[name](np.random.default_rng(seed), X, mean)
        return fl.Data(X, y, 0.2 + X[:, 5] if name == "weights" else None)

    return [(draw(seed), draw(seed + SEEDS)) for seed in range(SEEDS)]


def folded(X, y):
    X, y = _numbers(X), np.asarray(y)
    folds = KFold(5, shuffle=True, random_state=0).split(X)
    return [(fl.Data(X[a], y[a]), fl.Data(X[b], y[b])) for a, b in folds]


def motor():
    X, claims, exposure = real_data.motor_claims()
    X, claims, exposure = _numbers(X), claims.to_numpy(), exposure.to_numpy()
    parts = np.random.default_rng(0).permutation(len(X))[:16_000].reshape(2, -1)
    return [tuple(fl.Data(X[rows], claims[rows], exposure=exposure[rows]) for rows in parts)]


def _numbers(X):
    return pd.get_dummies(pd.DataFrame(X)).fillna(0).to_numpy(float)


def _target_and_weights(data):
    if data.exposure is not None:
        return data.y / data.exposure, data.exposure
    return data.y, data.weights


def bounds(train, test):
    """For each tool, (rows, lower and upper, levels)."""
    y, weights = _target_and_weights(train)
    leaf = 5 if train.exposure is None else 200
    settings = {"max_features": 1 / 3, "min_samples_leaf": leaf, "random_state": 0}
    model = RandomForestRegressor(TREES, **settings).fit(train.X, y, weights)
    lens = fl.Lens(model, train=train, n_jobs=1)
    ours = [lens.prediction_intervals(test, level).table[["lower", "upper"]] for level in LEVELS]
    quantiles = RandomForestQuantileRegressor(TREES, **settings).fit(train.X, y, weights)
    tails = [*(1 - LEVELS) / 2, *(1 + LEVELS) / 2]
    mapie = JackknifeAfterBootstrapRegressor(
        DecisionTreeRegressor(**settings), LEVELS.tolist(), resampling=TREES, random_state=0
    )
    fit_params = None if weights is None else {"sample_weight": weights}
    mapie.fit_conformalize(train.X, y, fit_params=fit_params)
    blocks = np.array_split(test.X, -(-len(test.X) // 1000))
    return {
        "forest_lens": np.stack(ours, axis=-1),
        "quantile-forest": quantiles.predict(test.X, quantiles=tails).reshape(-1, 2, len(LEVELS)),
        "MAPIE": np.concatenate([mapie.predict_interval(block)[1] for block in blocks]),
    }


def measure(pairs):
    """For each tool, the coverage and the interval score at each level."""
    figures = {}
    for train, test in pairs:
        y, weights = _target_and_weights(test)
        for tool, ends in bounds(train, test).items():
            lower, upper = ends[:, 0], ends[:, 1]
            miss = np.maximum(np.maximum(lower - y[:, None], y[:, None] - upper), 0)
            each = [miss == 0, upper - lower + 2 / (1 - LEVELS) * miss]
            figures.setdefault(tool, []).append(np.average(each, axis=1, weights=weights))
    return {tool: np.mean(each, axis=0) for tool, each in figures.items()}


def main():
    warnings.simplefilter("ignore")
    cases = {name: simulated(name) for name in NOISES}
    cases["diabetes"] = folded(*load_diabetes(return_X_y=True))
    if real_data.FOLDER.exists():
        cases["alloys"] = folded(*real_data.alloys()[:2])
        cases["hitters"] = folded(*real_data.hitters())
        cases["motor claims"] = motor()
    peers = "quantile-forest: coverage | its score / ours | MAPIE: coverage | its score / ours"
    print(f"| Data | Test rows | Our coverage | {peers} |\n|{'---|' * 7}")
    for name, pairs in cases.items():
        figures = measure(pairs)
        cells = [name, f"{sum(len(test.X) for _, test in pairs):,}"]
        for tool, (coverage, score) in figures.items():
            cells.append(", ".join(f"{100 * share:.1f}" for share in coverage))
            if tool != "forest_lens":
                cells.append(", ".join(f"{x:.2f}" for x in score / figures["forest_lens"][1]))
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
