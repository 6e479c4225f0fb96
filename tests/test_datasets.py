"""The simulations hold the truth that they state."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression

import forest_lens as fl


def test_defaults_have_the_stated_log_odds():
    X, outcome = fl.datasets.credit(60_000)
    terms = [np.log(X["income"] / 40), (X["amount"] - 12) / 10, X["arrears"], X["age"] / 20]
    terms += [X["housing"] == "rented", X["utilisation"] >= 0.8]
    design = pd.concat(terms, axis=1).dropna().astype(float)
    fitted = LogisticRegression().fit(design, outcome[design.index] == "default")
    assert_allclose(fitted.coef_[0], [-0.8, 0.3, 0.5, 0, 0.5, 1.6], atol=0.08)


def test_inflation_moves_only_the_amounts():
    (X, _), (later, _) = fl.datasets.credit(200), fl.datasets.credit(200, inflation=2)
    pd.testing.assert_frame_equal(X.drop(columns="amount"), later.drop(columns="amount"))
    assert_allclose(later["amount"], 2 * X["amount"], atol=0.16)
    with pytest.raises(ValueError, match="positive factor"):
        fl.datasets.credit(inflation=0)


def test_alloys_have_the_stated_effects_and_share_half_their_error_by_paper():
    X, hardness, paper = fl.datasets.alloys(3000)
    design = np.column_stack([X["Al"] >= 12, X["Mo"]])
    fitted = LinearRegression().fit(design, hardness)
    assert_allclose(fitted.coef_, [200, 18], rtol=0.03)
    error = hardness - fitted.predict(design)
    assert error.groupby(paper).var().mean() / error.var() == pytest.approx(0.5, abs=0.04)
