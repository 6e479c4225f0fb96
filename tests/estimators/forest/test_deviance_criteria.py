"""Gamma and Tweedie forests split where their deviance falls most."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mean_tweedie_deviance

import forest_lens as fl


def costs(seed, n_rows, power):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    y = rng.gamma(2, 500 * np.exp(X[:, 0] / 2))
    return X, y if power == 2 else y * (rng.random(n_rows) < 0.3), rng.uniform(0.2, 2, n_rows)


def settings(power):
    return {"criterion": "gamma"} if power == 2 else {"criterion": "tweedie", "power": power}


@given(st.integers(0, 10**6), st.sampled_from([30, 200, 500]), st.sampled_from([1.2, 1.8, 2]))
def test_a_stump_takes_the_best_of_all_cuts(seed, n_rows, power):
    X, y, weights = costs(seed, n_rows, power)
    stump = fl.ForestRegressor(
        1, max_depth=1, bootstrap=False, max_features=1.0, min_samples_leaf=1, credibility=0
    )
    stump.set_params(**settings(power)).fit(X, y, weights)

    def fall(left):
        means = [np.average(y[side], weights=weights[side]) for side in (left, ~left)]
        if min(means) <= 0:
            return 0.0
        # Terms in y alone cancel, and this is the rest.
        parts = zip((weights @ left, weights @ ~left), means, strict=True)
        overall = np.average(y, weights=weights)
        return sum(w * _deviance(mean, overall, power) for w, mean in parts) / weights.sum() / 2

    best = max(fall(column <= cut) for column in X.T for cut in np.sort(column)[:-1])
    assert fl.Lens(stump).splits()["gain"].sum() == pytest.approx(best, rel=1e-7)


def _deviance(observed, mean, power):
    if power == 2:
        return 2 * (np.log(mean / observed) + observed / mean - 1)
    one, two = 1 - power, 2 - power
    return 2 * (observed**two / (one * two) - observed * mean**one / one + mean**two / two)


@pytest.mark.parametrize("power", [1.6, 2])
def test_a_stored_forest_is_positive_and_scored_by_its_own_deviance(power):
    (X, y, _), (fresh, observed, _) = costs(0, 3000, power), costs(1, 3000, power)
    model = fl.ForestRegressor(30, min_samples_leaf=50, **settings(power)).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    scores = fl.Lens(model, test=(fresh, observed)).performance().table.set_index("metric")["value"]
    expected = mean_tweedie_deviance(observed, model.predict(fresh), power=power)
    assert scores["deviance"] == pytest.approx(expected)
    assert expected < mean_tweedie_deviance(observed, np.full(3000, y.mean()), power=power)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"criterion": "gamma"}, "zero or negative"),
        ({"criterion": "tweedie", "power": 2.5}, "between 1 and 2"),
        ({"power": 1.5}, "tweedie"),
    ],
)
def test_what_a_deviance_cannot_fit_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        fl.ForestRegressor(2, **given).fit(*costs(0, 50, 1.5)[:2])
