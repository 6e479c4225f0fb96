"""Simulations in which the column "cause" drives the target, and the others do nothing."""

import numpy as np
import pandas as pd
from scipy import special


def _columns(seed, n_rows):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["noise", "other", "cause", "more"])
    return rng, X


def numbers(seed, n_rows=1000):
    rng, X = _columns(seed, n_rows)
    return X, 2 * X["cause"].to_numpy() + rng.normal(size=n_rows)


def counts(seed, n_rows=1000):
    rng, X = _columns(seed, n_rows)
    return X, rng.poisson(np.exp(0.5 + 0.7 * X["cause"]))


def cases(seed, n_rows=3000):
    """About one row in twenty is of class 1."""
    rng, X = _columns(seed, n_rows)
    return X, (rng.random(n_rows) < special.expit(-3.8 + 1.4 * X["cause"].to_numpy())).astype(int)


def policies(seed, n_rows=5000):
    """Rows, claims and exposure. The riskiest policies are the shortest."""
    rng, X = _columns(seed, n_rows)
    exposure = special.expit(-1.5 * X["cause"].to_numpy() + rng.normal(size=n_rows))
    return X, rng.poisson(0.15 * exposure * np.exp(0.7 * X["cause"])), exposure


def top(result):
    return result.table["feature"].iloc[0]


def score(lens, metric, on="test"):
    return lens.performance(on=on).table.set_index("metric")["value"][metric]
