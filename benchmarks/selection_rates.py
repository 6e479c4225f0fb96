"""How often `select` picks a feature of noise, and how often the one real feature."""

import argparse

import numpy as np
import pandas as pd

import forest_lens as fl

KINDS = ("numbers", "classes", "exposure", "clusters", "wide")


def draw(kind, seed, strength):
    """Rows in which "x0" has an effect of this `strength`, among noise of every type."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    n_rows, n_columns = (50, 200) if kind == "wide" else (200, 8)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
    X["x1"], X["x2"] = rng.integers(2, size=n_rows), rng.choice(list("abcdefghijkl"), n_rows)
    X["x3"] = X["x3"].mask(rng.random(n_rows) < 0.3)
    y, more = strength * X["x0"] + rng.normal(size=n_rows), {}
    if kind == "classes":
        y = pd.Series(np.digitize(y, [0, 1.5]))
    if kind == "exposure":
        more["exposure"] = rng.uniform(0.1, 1, n_rows)
        y = rng.poisson(more["exposure"] * np.exp(strength * X["x0"] / 2))
    if kind == "clusters":
        more["groups"] = groups = (40 * rng.random(n_rows) ** 2).astype(int)
        X[["x4", "x5", "x6"]] = rng.normal(size=(40, 3))[groups]
        y += rng.normal(size=40)[groups]
    return fl.Data(X, y, **more)


def trial(kind, seed):
    strength = 1.5 * (seed % 3 == 0)
    chosen = set(fl.select(draw(kind, seed, strength), n_jobs=1, random_state=seed).features)
    real = {"x0"} if strength else set()
    return {
        "kind": kind,
        "any noise": bool(chosen - real),
        "found": "x0" in chosen if real else np.nan,
    }


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.selection_rates", description=__doc__
    )
    parser.add_argument("--cases", type=int, default=24, help="data sets of each kind")
    cases = range(parser.parse_args().cases)
    table = pd.DataFrame(trial(kind, seed) for kind in KINDS for seed in cases)
    rates = table.set_index("kind").astype(float)
    print(rates.groupby("kind").mean().round(3), rates.mean().round(3), sep="\n\n")


if __name__ == "__main__":
    main()
