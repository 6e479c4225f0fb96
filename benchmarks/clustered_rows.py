"""How often standard errors, bands and intervals mislead on clustered rows."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import forest_lens as fl
from benchmarks.heavy_tails import holds

NOISE = [f"noise {number}" for number in range(5)]


def clustered(rng, n_clusters):
    """Clusters of 2 to 30 rows. `x` is the one cause, and half the rest is the cluster's own."""
    groups = np.arange(n_clusters).repeat(rng.integers(2, 31, n_clusters))
    shared, own = rng.normal(size=(2, n_clusters))[:, groups], rng.normal(size=(2, len(groups)))
    x = shared[0] + 0.3 * own[0]
    return pd.DataFrame({"x": x}), x + shared[1] + own[1], groups


def with_noise(X, groups, rng):
    """`X` with columns of noise that are constant within a cluster."""
    codes = pd.factorize(groups)[0]
    return X.assign(**{name: rng.normal(size=codes.max() + 1)[codes] for name in NOISE})


def false_alarms(lens, **options):
    """The share of the noise columns that lie over two standard errors above zero."""
    table = lens.permutation_importance(**options).table.set_index("feature").loc[NOISE]
    return np.mean(table["importance"] > 2 * table["std_error"])


def importance_trial(X, y, groups, seed):
    X = with_noise(X, groups, np.random.default_rng([seed, 1]))
    settings = {"random_state": seed, "n_jobs": 1}
    high = y > np.quantile(y, 0.75)
    forest = fl.ForestRegressor(60, **settings).fit(X, y, groups=groups)
    balanced = fl.ForestClassifier(60, class_weight="balanced", **settings)
    balanced.fit(X, high, groups=groups)
    lens = fl.Lens(forest, train=(X, y), n_jobs=1)
    return {
        "plain": false_alarms(lens),
        "per tree": false_alarms(lens, per_tree=True),
        "conditional": false_alarms(lens, conditional=True),
        "class-weighted": false_alarms(fl.Lens(balanced, train=(X, high), n_jobs=1)),
    }


def chart_trial(n_clusters, seed, named):
    X, y, groups = clustered(np.random.default_rng(seed), n_clusters)
    options = {"groups": groups if named else None, "bins": 5}
    lift = fl.lift(y, X["x"], **options)
    one_way = fl.observed_vs_modelled(y, X["x"], X, **options).table
    spread = lift.table["modelled"].iloc[-1] - lift.table["modelled"].iloc[0]
    error = np.random.default_rng([seed, 1]).normal(size=n_clusters)[groups] / 2
    equals = {"a": 20 + X["x"] + error, "b": 20 + X["x"] - error}
    return {
        "lift bins": holds(lift.table, lift.table["modelled"]),
        "spread": holds(lift.measures.loc["spread"], spread),
        "one-way": holds(one_way, one_way["modelled"]),
        "double lift undecided": not fl.double_lift(20 + y, equals, **options).decisive,
    }


def interval_trial(n_clusters, seed):
    rng = np.random.default_rng(seed)
    (X, y, groups), new = clustered(rng, n_clusters), clustered(rng, 100)
    forest = fl.ForestRegressor(60, random_state=seed, n_jobs=1).fit(X, y, groups=groups)
    lens = fl.Lens(forest, train=(X, y), n_jobs=1)
    return {"coverage": lens.prediction_intervals(new[:2], level=0.9).coverage}


def show(title, trials):
    rates = pd.DataFrame({name: pd.DataFrame(own).mean() for name, own in trials.items()})
    print(title, (100 * rates.T).round(1).to_string(), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.clustered_rows", description=__doc__
    )
    parser.add_argument("--cases", type=int, default=200, help="data sets for each line")
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--alloys", type=Path, default="../shared/data/alloys.csv")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.cases)
    charts = {
        f"{n} clusters, {'with' if named else 'no'} groups": [
            chart_trial(n, s, named) for s in seeds
        ]
        for n in (15, 100)
        for named in (False, True)
    }
    show("Coverage of 95% bands", charts)
    intervals = {f"{n} clusters": [interval_trial(n, seed) for seed in seeds] for n in (30, 100)}
    show("90% prediction intervals, on new clusters", intervals)
    alarms = {
        "30 clusters": [
            importance_trial(*clustered(np.random.default_rng(s), 30), s) for s in seeds
        ]
    }
    if given.alloys.exists():
        X = pd.read_csv(given.alloys).fillna(0)
        y, paper = X.pop("HV"), X.pop("paper")
        alarms["alloys"] = [importance_trial(X, y, paper, seed) for seed in seeds]
    show("Noise columns over two standard errors above zero", alarms)


if __name__ == "__main__":
    main()
