"""Seeded simulations whose truth is known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from forest_lens.limits import require_choice, require_count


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
