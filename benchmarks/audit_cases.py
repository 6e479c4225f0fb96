"""Seeded data sets for the audit: clean ones of many kinds, and the same with a planted fault."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

TARGETS = ("normal", "skewed", "count", "classes")
#: A wrong label among so many features that one of them always isolates it about as well.
WIDE_LABEL = "label, wide"
FAULTS = ("clean", "outlier", "sentinel", WIDE_LABEL)


@dataclass
class Case:
    """An unfitted model with its rows, and where the fault is, if there is one."""

    model: Any
    X: pd.DataFrame
    y: np.ndarray
    target: str
    feature: str | None = None
    row: int | None = None
    code: float | None = None


def draw(fault, seed):
    """One case. The first three columns bear on the target, and the rest are noise."""
    rng = np.random.default_rng([seed, FAULTS.index(fault)])
    target = "classes" if fault == WIDE_LABEL else TARGETS[seed % len(TARGETS)]
    n_rows = rng.choice([100, 300, 1000, 3000, 20_000], p=[0.3, 0.3, 0.25, 0.11, 0.04])
    # One wrong label is a small part of the gain unless the rows are few and the classes clear.
    lone_label = fault in ("outlier", WIDE_LABEL) and target == "classes"
    n_rows = min(n_rows, 300) if lone_label else n_rows
    n_features = rng.choice([4, 10, 30, 100] if n_rows <= 3000 else [4, 10, 30])
    if lone_label:
        n_features = rng.choice([30, 100] if fault == WIDE_LABEL else [4, 10])
    kinds = (
        rng.choice(list(_COLUMNS), n_features) if rng.random() < 0.5 else ["normal"] * n_features
    )
    kinds = [rng.choice(["normal", "uniform"]), *kinds[1:-1], rng.choice(["normal", "uniform"])]
    X = pd.DataFrame({f"x{j}": _COLUMNS[kind](rng, n_rows) for j, kind in enumerate(kinds)})
    a, b, c = ((X[name] - X[name].mean()) / (X[name].std() or 1) for name in X.columns[:3])
    signal = (a + b + c / 2 if rng.random() < 0.5 else a + np.sin(2 * b) + a * c / 2).to_numpy()
    y = _target(target, signal / signal.std(), rng, clear=lone_label)
    kind = RandomForestClassifier if target == "classes" else RandomForestRegressor
    model = kind(
        100 if n_rows <= 300 else 50,
        max_depth=[4, None][rng.integers(2)],
        min_samples_leaf=1 if lone_label or rng.random() < 0.7 else 5,
        max_features=[1.0, 1 / 3][rng.integers(2) if n_rows * n_features <= 30_000 else 1],
        random_state=seed,
    )
    case = Case(model, X.astype(float), y, target)
    if fault != "clean":
        case.feature = X.columns[-1 if lone_label else rng.choice([0, -1])]
        (_plant_sentinel if fault == "sentinel" else _plant_outlier)(case, signal, rng)
    return case


_COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.uniform(18, 90, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "count": lambda rng, n: rng.poisson(3, n),
    "mostly zero": lambda rng, n: rng.poisson(4, n) * (rng.random(n) < 0.2),
    "amount or zero": lambda rng, n: rng.lognormal(6, 0.5, n) * (rng.random(n) < 0.3),
    "flag": lambda rng, n: (rng.random(n) < 0.3) * 1,
}


def _target(target, signal, rng, clear):
    noise, mean = rng.normal(size=len(signal)), np.exp(0.5 * signal.clip(-3, 3))
    if target == "normal":
        return signal + rng.choice([0.3, 1.0]) * noise
    if target == "skewed":
        skew = (
            np.exp(rng.choice([0.5, 1.0]) * noise)
            if rng.random() < 0.7
            else rng.exponential(size=len(signal))
        )
        return mean * skew
    if target == "count":
        overdispersion = rng.gamma(2, 0.5, len(signal)) if rng.random() < 0.5 else 1
        return rng.poisson(rng.choice([0.2, 3]) * mean * overdispersion).astype(float)
    slope = 12 if clear else rng.choice([1, 4, 12])
    return (rng.random(len(signal)) < expit(slope * (signal - np.median(signal)))).astype(int)


def _plant_outlier(case, signal, rng):
    """One value 12 standard deviations out, with a target that is far out too, or a wrong label."""
    column, y = case.X[case.feature], case.y
    if case.target == "classes":
        case.row = int(np.argsort(signal)[rng.integers(len(y) // 10)])
        y[case.row] = 1
    else:
        case.row = int(rng.integers(len(y)))
        y[case.row] = np.round(y.max() + max(10, np.sqrt(len(y)) / 3) * y.std())
    case.X.loc[case.row, case.feature] = column.mean() + rng.choice([-12, 12]) * column.std()


def _plant_sentinel(case, signal, rng):
    """A code in 3 to 15% of the rows, whose targets run high, as those of unknowns often differ."""
    n_rows = len(case.y)
    case.code = rng.choice([-999.0, 9999.0, 0.0])
    if case.code == 0:
        column = case.X[case.feature]
        case.X[case.feature] = 72 + 10 * (column - column.mean()) / column.std()
    chance = pd.Series(case.y).rank(pct=True) ** 6
    size = max(4, int(rng.uniform(0.03, 0.15) * n_rows))
    case.X.loc[rng.choice(n_rows, size, replace=False, p=chance / chance.sum()), case.feature] = (
        case.code
    )
