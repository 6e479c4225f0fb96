"""Settings for the tests, and the names that docstring examples take for granted."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.ensemble import RandomForestRegressor

import forest_lens as fl

mpl.use("Agg")
settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _example_names(doctest_namespace):
    X, y = fl.datasets.additive()
    model = RandomForestRegressor(50, min_samples_leaf=3, random_state=0).fit(X, y)
    lens = fl.Lens(model, train=(X, y))
    doctest_namespace.update(fl=fl, np=np, X=X, y=y, model=model, lens=lens)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
