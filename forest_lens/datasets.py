"""Seeded simulations whose truth is known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from forest_lens.core.limits import require_choice, require_count

_REGIONS = {"city": 1.5, "suburb": 1.15, "town": 1.0, "country": 0.75}


def additive(
    n_rows: int = 500, *, response: str = "continuous", random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """Two variables that add up, `A` and `B`, and four of noise, `C` to `F`.

    All six are independent and standard normal. This is the clean case in Harbron's account of
    SURF: the split maps are diffuse, and the pair map of `A` and `B` is a plaid.

    Args:
        n_rows: How many rows to draw.
        response: `"continuous"` gives `A + B` plus normal noise with a standard deviation of 0.5.
            `"logistic"` gives 0 or 1, with log odds of `4 * (A + B)`.
        random_state: The seed.

    Examples:
        >>> X, y = fl.datasets.additive(100)
        >>> X.shape
        (100, 6)
    """
    require_choice("response", response, ("continuous", "logistic"))
    rng = np.random.default_rng(random_state)
    shape = (require_count("n_rows", n_rows), 6)
    X = pd.DataFrame(rng.normal(size=shape), columns=list("ABCDEF"))
    signal = X["A"] + X["B"]
    if response == "logistic":
        return X, (rng.random(n_rows) < expit(4 * signal)).astype(int).rename("y")
    return X, (signal + rng.normal(scale=0.5, size=n_rows)).rename("y")


def with_outlier(
    n_rows: int = 200, *, response: str = "continuous", random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """The `additive` simulation with one outlying row, the first.

    Its noise variable `C` is 12. A continuous response is 15 there; a logistic one is 1, while `A`
    and `B` are both -1.5 and so say 0. The split map of `C` shows a single spike.

    Args:
        n_rows: How many rows to draw.
        response: `"continuous"` or `"logistic"`.
        random_state: The seed.

    Examples:
        >>> X, y = fl.datasets.with_outlier()
        >>> float(X.loc[0, "C"]), float(y[0])
        (12.0, 15.0)
    """
    X, y = additive(n_rows, response=response, random_state=random_state)
    X.loc[0, "C"] = 12.0
    if response == "logistic":
        X.loc[0, ["A", "B"]] = -1.5
    y[0] = 1 if response == "logistic" else 15.0
    return X, y


def claims(
    n_rows: int = 20_000, *, interaction: float = 2.5, random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Motor policies with Poisson claim counts, at the yearly rates that `claim_rates` gives.

    The fields are `age`, `bonus` (years without a claim, which goes with age), `power`, `region`
    and `fuel`, and two that have no effect, `vehicle_age` and `colour`.

    Args:
        n_rows: How many policies to draw.
        interaction: The extra factor for young drivers of powerful cars; 1 for none.
        random_state: The seed.

    Returns:
        The fields, the number of claims, and the exposure in years.

    Examples:
        >>> policies, counts, exposure = fl.datasets.claims(1000)
        >>> policies.shape
        (1000, 7)
    """
    rng = np.random.default_rng(random_state)
    age = np.round(18 + 67 * rng.beta(1.5, 2.5, require_count("n_rows", n_rows))).astype(int)
    X = pd.DataFrame(
        {
            "age": age,
            "bonus": rng.binomial(np.minimum(age - 18, 9), rng.beta(2, 1, n_rows)),
            "power": 5 * np.round(rng.lognormal(np.log(16), 0.35, n_rows)).astype(int),
            "region": rng.choice(list(_REGIONS), n_rows, p=[0.2, 0.3, 0.35, 0.15]),
            "fuel": rng.choice(["diesel", "petrol"], n_rows, p=[0.4, 0.6]),
            "vehicle_age": rng.poisson(rng.gamma(3, 2, n_rows)),
            "colour": rng.choice(["black", "blue", "grey", "red", "white"], n_rows),
        }
    )
    exposure = pd.Series(np.minimum(rng.uniform(0.05, 3, n_rows), 1), name="exposure")
    counts = rng.poisson(exposure * claim_rates(X, interaction=interaction))
    return X, pd.Series(counts, name="claims"), exposure


def claim_rates(X: pd.DataFrame, *, interaction: float = 2.5) -> pd.Series:
    """The true yearly claim rate of each policy from `claims`.

    The log-linear part is 0.15, times 0.99 for each year of age over 45, 0.94 for each year of
    bonus, 1.002 for each unit of power over 80, 1.2 for diesel, and 1.5, 1.15, 1 or 0.75 for the
    city, suburb, town or country. Drivers under 35 with a power of 90 or more have `interaction`
    times that.

    Args:
        X: The fields of the policies.
        interaction: The extra factor; 1 gives the log-linear part alone.

    Examples:
        >>> policies, counts, exposure = fl.datasets.claims()
        >>> round(float(counts.sum() / (exposure @ fl.datasets.claim_rates(policies))), 1)
        1.0
    """
    if not 0 < interaction < np.inf:
        raise ValueError(f"`interaction` must be a positive factor, not {interaction!r}.")
    rate = 0.15 * 0.99 ** (X["age"] - 45) * 0.94 ** X["bonus"] * 1.002 ** (X["power"] - 80)
    rate *= X["region"].map(_REGIONS).astype(float) * np.where(X["fuel"] == "diesel", 1.2, 1.0)
    return (rate * np.where((X["age"] < 35) & (X["power"] >= 90), interaction, 1.0)).rename("rate")


def claim_costs(X: pd.DataFrame, counts: pd.Series, *, random_state: int | None = 0) -> pd.Series:
    """The total cost of each policy's claims, for the fields and the counts from `claims`.

    A claim is gamma distributed with a shape of 2. Its mean is 2,000, times 1.4 for a power of 100
    or more, and 0.8 in the city.

    Args:
        X: The fields of the policies.
        counts: The number of claims of each.
        random_state: The seed.

    Examples:
        >>> policies, counts, exposure = fl.datasets.claims(1000)
        >>> bool(((fl.datasets.claim_costs(policies, counts) > 0) == (counts > 0)).all())
        True
    """
    mean = 2000 * np.where(X["power"] >= 100, 1.4, 1.0) * np.where(X["region"] == "city", 0.8, 1.0)
    costs = np.random.default_rng(random_state).gamma(2 * np.asarray(counts), mean / 2)
    return pd.Series(costs, X.index, name="cost")


def credit(
    n_rows: int = 5000, *, inflation: float = 1.0, random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """Loans, about a tenth of which end in `"default"` and the rest in `"paid"`.

    The log odds of default are -3.1, less 0.8 times the log of `income` over 40, plus 0.03 for each
    unit of `amount` over 12, 0.5 for each of the `arrears`, 0.5 if `housing` is rented, and 1.6 if
    `utilisation` is 0.8 or more. `age` goes with income and housing, and has no effect of its own.
    Nor has `channel`. One income in twenty is missing, at random.

    Args:
        n_rows: How many loans to draw.
        inflation: A factor on the amounts, as for a later quarter.
        random_state: The seed.

    Examples:
        >>> loans, outcome = fl.datasets.credit()
        >>> round(float((outcome == "default").mean()), 1)
        0.1
    """
    if not 0 < inflation < np.inf:
        raise ValueError(f"`inflation` must be a positive factor, not {inflation!r}.")
    rng = np.random.default_rng(random_state)
    age = np.round(20 + 55 * rng.beta(2, 3, require_count("n_rows", n_rows))).astype(int)
    X = pd.DataFrame(
        {
            "age": age,
            "income": rng.lognormal(np.log(40) + (age - 42) / 100, 0.45).round(1),
            "amount": (inflation * rng.lognormal(np.log(12), 0.5, n_rows)).round(1),
            "utilisation": rng.beta(1.2, 1.5, n_rows).round(2),
            "arrears": rng.poisson(0.3, n_rows),
            "housing": np.where(rng.random(n_rows) < expit((38 - age) / 10), "rented", "owned"),
            "channel": rng.choice(["branch", "broker", "online"], n_rows, p=[0.3, 0.2, 0.5]),
        }
    )
    log_odds = -3.1 - 0.8 * np.log(X["income"] / 40) + 0.03 * (X["amount"] - 12)
    log_odds += 0.5 * (X["arrears"] + (X["housing"] == "rented")) + 1.6 * (X["utilisation"] >= 0.8)
    outcome = np.where(rng.random(n_rows) < expit(log_odds), "default", "paid")
    X["income"] = X["income"].mask(rng.random(n_rows) < 0.05)
    return X, pd.Series(outcome, name="outcome")


def alloys(
    n_papers: int = 120, *, random_state: int | None = 0
) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Invented alloys, two to six from each paper, with a hardness that is no real metallurgy.

    Six elements add up to 100 atomic per cent. The hardness is 300, plus 200 from 12% of `Al`, plus
    18 for each per cent of `Mo`. A paper's alloys are alike, and share an error with a standard
    deviation of 40; each has another of its own, as large. The paper's test `load` has no effect.

    Args:
        n_papers: How many papers to draw.
        random_state: The seed.

    Returns:
        The compositions with the load, the hardness, and each row's paper.

    Examples:
        >>> X, hardness, paper = fl.datasets.alloys(30)
        >>> paper.nunique(), round(float(X.drop(columns="load").sum(axis=1).mean()))
        (30, 100)
    """
    rng = np.random.default_rng(random_state)
    sizes = rng.integers(2, 7, require_count("n_papers", n_papers))
    paper = np.repeat(np.arange(n_papers), sizes)
    usual = {"Al": 3, "Co": 5, "Cr": 5, "Fe": 6, "Mo": 1.5, "Ni": 5}
    parts = rng.gamma(list(usual.values()), size=(n_papers, len(usual)))[paper]
    parts *= rng.lognormal(0, 0.25, parts.shape)
    X = pd.DataFrame(100 * parts / parts.sum(axis=1, keepdims=True), columns=list(usual)).round(2)
    X["load"] = rng.choice([0.1, 0.2, 0.3, 0.5, 1.0], n_papers)[paper]
    error = rng.normal(0, 40, n_papers)[paper] + rng.normal(0, 40, len(paper))
    hardness = 300 + 200 * (X["Al"] >= 12) + 18 * X["Mo"] + error
    return X, hardness.round().rename("hardness"), pd.Series(paper, name="paper")
