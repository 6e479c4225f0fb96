"""How often `fl.compare`'s 95% intervals hold the true difference between two fitted models.

The truth is the difference on a large population, from which each trial draws its test rows.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import forest_lens as fl
from forest_lens.analyses.performance.compared_rows import entries_for
from forest_lens.analyses.performance.comparison import _score_table

#: The number of clusters in a trial, and of rows in each.
DESIGNS = {"1,000 rows": (1000, 1), "100 clusters of 10": (100, 10), "40 clusters of 25": (40, 25)}
_POPULATION = 300_000


def draw(rng, n_rows, size, classes):
    """Weighted rows that share half of their features' variance and of their noise in a cluster."""
    groups = np.arange(n_rows) // size
    parts = (rng.normal(size=(n_rows, 4))[groups] + rng.normal(size=(n_rows, 4))) / np.sqrt(2)
    X, noise = parts[:, :3], parts[:, 3]
    y = X[:, 0] + X[:, 1] * (X[:, 2] > 0) + noise
    y = rng.random(n_rows) < special.expit(1.5 * y - 1) if classes else y
    return fl.Data(X, y, weights=rng.uniform(0.5, 1.5, n_rows), groups=groups if size > 1 else None)


def coverage(classes, n_clusters, size, n_trials, seed):
    rng = np.random.default_rng(seed)
    train, population = draw(rng, 1000, 1, classes), draw(rng, _POPULATION, size, classes)
    linear = LogisticRegression() if classes else LinearRegression()
    booster = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    models = {"linear": linear, "booster": booster(max_iter=40, max_depth=3)}
    lenses = {
        name: fl.Lens(model.fit(train.X, train.y), test=population, n_jobs=1)
        for name, model in models.items()
    }
    entries, loss = entries_for(lenses, None, None)[0], lenses["booster"].model.objective.loss

    def scores(entries):
        table = _score_table(entries, loss, 0.95)
        return table[table["model"] == "booster"].set_index("metric")

    truth, held = scores(entries)["difference"], []
    for _ in range(n_trials):
        clusters = rng.choice(_POPULATION // size, n_clusters, replace=False)
        at = (size * clusters[:, None] + np.arange(size)).ravel()
        found = scores(
            {k: replace(e, rows=e.rows[at], predicted=e.predicted[at]) for k, e in entries.items()}
        )
        held.append(truth.between(found["lower"], found["upper"]))
    return pd.DataFrame(held).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for classes in (False, True):
        rates = {k: coverage(classes, *d, args.trials, args.seed) for k, d in DESIGNS.items()}
        print(pd.DataFrame(rates).to_string(float_format="{:.1%}".format), flush=True)
