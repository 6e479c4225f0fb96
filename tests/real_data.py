"""Other people's data sets, read from a folder beside the checkout. Tests skip without it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"


def _read(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"{name} is not at hand")
    return pd.read_csv(FOLDER / name)


def motor_claims():
    """Predictors (some of them text), claim counts and exposure."""
    table = _read("motor_claims.csv.gz")
    X = table.drop(columns=["id", "expo", "claim", "nclaims", "amount", "average"])
    return X, table["nclaims"], table["expo"]


def alloys():
    """Compositions (missing where an element is absent), hardness, and the paper of each row."""
    table = _read("alloys.csv")
    return table.drop(columns=["paper", "HV"]), table["HV"], table["paper"]


def spam():
    table = _read("spam.csv.gz")
    return table.drop(columns="type"), table["type"]


def hitters():
    """Predictors (some of them text) and log salary, for the players who have one."""
    table = _read("hitters.csv").dropna(subset="Salary")
    return table.drop(columns="Salary"), np.log(table["Salary"]).rename("log salary")
