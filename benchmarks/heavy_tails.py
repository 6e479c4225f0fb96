"""How often the bands of the pricing charts hold the true mean, with heavy-tailed claims."""

import argparse

import numpy as np
import pandas as pd

import forest_lens as fl

#: Each draws claim sizes with a mean of one.
SEVERITIES = {
    "counts": lambda rng, n: np.ones(n),
    "gamma, shape 2": lambda rng, n: rng.gamma(2, 1 / 2, n),
    "lognormal, sigma 1": lambda rng, n: rng.lognormal(-1 / 2, 1, n),
    "lognormal, sigma 1.5": lambda rng, n: rng.lognormal(-9 / 8, 1.5, n),
    "lognormal, sigma 2": lambda rng, n: rng.lognormal(-2, 2, n),
    "Pareto, shape 2.5": lambda rng, n: rng.pareto(2.5, n) * 1.5,
    "Pareto, shape 1.5": lambda rng, n: rng.pareto(1.5, n) * 0.5,
}


def holds(table, truth):
    """The share of a table's bands that hold the truth."""
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def trial(severity, seed, n_bins=10, claims_a_bin=30):
    """One portfolio, whose true rate rises threefold from the first bin to the last."""
    rng = np.random.default_rng(seed)
    rates = np.linspace(0.05, 0.15, n_bins)
    rate = rates.repeat(10 * claims_a_bin)
    policy = np.arange(len(rate)).repeat(rng.poisson(rate))
    y = np.bincount(policy, SEVERITIES[severity](rng, len(policy)), len(rate))
    lift = fl.lift(y, rate, bins=n_bins, random_state=seed)
    gini = np.abs(rates[:, None] - rates).mean() / (2 * rates.mean())
    return {
        "lift bins": holds(lift.table, rates),
        "one-way": holds(fl.observed_vs_modelled(y, rate, rate).table, rates),
        "lift": holds(lift.measures.loc["lift"], 3.0),
        "spread": holds(lift.measures.loc["spread"], 0.1),
        "gini": holds(lift.measures.loc["gini"], gini),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.heavy_tails", description=__doc__)
    parser.add_argument("--cases", type=int, default=300, help="portfolios for each severity")
    parser.add_argument("--bins", type=int, default=10)
    parser.add_argument("--claims", type=int, default=30, help="expected claims in a bin")
    parser.add_argument("--first-seed", type=int, default=10_000)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.cases)
    rates = {
        name: pd.DataFrame([trial(name, seed, given.bins, given.claims) for seed in seeds]).mean()
        for name in SEVERITIES
    }
    print((100 * pd.DataFrame(rates).T).round(1).to_string())


if __name__ == "__main__":
    main()
