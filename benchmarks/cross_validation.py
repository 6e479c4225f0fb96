"""Coverage of 90% intervals that are calibrated by `cv=5`, on fresh rows and on fresh papers."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.datasets import make_friedman1

import forest_lens as fl


def coverage(train, fresh):
    model = LGBMRegressor(n_estimators=60, min_child_samples=10, verbose=-1, n_jobs=1)
    lens = fl.Lens(model.fit(train.X, train.y), train=train, cv=5, n_jobs=1)
    table = lens.prediction_intervals(fresh.X).table
    y = np.asarray(fresh.y)
    return (table["lower"].to_numpy() <= y) & (y <= table["upper"].to_numpy())


def on_fresh_rows(seed):
    X, y = make_friedman1(2500, noise=1.0, random_state=seed)
    return coverage(fl.Data(X[:500], y[:500]), fl.Data(X[500:], y[500:])).mean()


def on_fresh_papers(alloys, seed):
    """Each paper is fresh once, to a lens on the other four fifths."""
    X, y, paper = alloys.drop(columns=["HV", "paper"]), alloys["HV"], alloys["paper"]
    paper = np.random.default_rng(seed).permutation(paper.nunique())[pd.factorize(paper)[0]]
    covered = [
        coverage(fl.Data(X[~fresh], y[~fresh], groups=paper[~fresh]), fl.Data(X[fresh], y[fresh]))
        for fresh in (paper % 5 == fifth for fifth in range(5))
    ]
    return np.concatenate(covered).mean()


def show(name, shares):
    error = np.std(shares, ddof=1) / np.sqrt(len(shares))
    print(f"{name}: {np.mean(shares):.1%} (standard error {error:.1%}, {len(shares)} runs)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--alloys", type=Path, default="../shared/data/alloys.csv")
    given = parser.parse_args()
    show("500 rows", [on_fresh_rows(seed) for seed in range(given.cases)])
    if given.alloys.exists():
        alloys = pd.read_csv(given.alloys).fillna(0)
        show("Alloys", [on_fresh_papers(alloys, seed) for seed in range(given.cases // 5)])


if __name__ == "__main__":
    main()
