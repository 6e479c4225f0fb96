import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import forest_lens as fl
from forest_lens.analyses.common.familiarity import unfamiliar


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(100 * rng.dirichlet([2, 3, 5], n), columns=["al", "cu", "fe"])
    X["age"] = rng.uniform(18, 70, n)
    X["bend"] = (X["age"] - 44) ** 2 + rng.normal(0, 20, n)
    X["income"] = np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 1, n))
    X["region"] = pd.Categorical(rng.choice(["North", "South", "East"], n))
    return X, X["al"] + X["age"] + 9 * (X["region"] == "East") + rng.normal(0, 9, n)


def lens_of(X, y, **data):
    model = HistGradientBoostingRegressor(max_iter=20).fit(X, y)
    return fl.Lens(model, train=fl.Data(X, y, **data), n_jobs=1)


@pytest.fixture(scope="module")
def lens():
    return lens_of(*table(2000, 0))


def test_ordinary_rows_have_uniform_p_values(lens):
    p = lens.novelty(table(4000, 1)[0]).table["p_value"]
    assert np.mean(p <= 0.05) == pytest.approx(0.05, abs=0.015)
    assert np.mean(p <= 0.5) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        ({"al": 100.0, "cu": 0.0, "fe": 0.0}, {"al"}),
        ({"al": 35.0, "cu": 45.0, "fe": 60.0}, {"al", "cu", "fe"}),
        ({"age": 44.0, "bend": 600.0}, {"age", "bend"}),
        ({"age": np.nan}, {"age"}),
        ({"region": pd.Categorical(["NORTH"] * 100)}, {"region"}),
    ],
)
def test_impossible_rows_are_flagged_and_their_cause_named(lens, change, blamed):
    found = lens.novelty(table(100, 2)[0].assign(**change)).table
    assert (found["p_value"] <= 0.05).all()
    assert found["feature"].isin(blamed).mean() > 0.9


def test_rows_of_new_clusters_are_ordinary_when_the_clusters_are_declared():
    def clustered(n, seed):
        X, y = (part.iloc[np.arange(n).repeat(5)] for part in table(n, seed))
        return X.reset_index(drop=True), y.to_numpy()

    lens = lens_of(*clustered(400, 3), groups=np.arange(400).repeat(5))
    assert 0.015 < np.mean(lens.novelty(table(2000, 4)[0]).table["p_value"] <= 0.05) < 0.08


def test_a_rows_p_value_depends_on_no_other_row_nor_on_column_order(lens):
    X = table(1200, 5)[0]
    whole = pickle.loads(pickle.dumps(lens.novelty(X))).table["p_value"]
    assert lens.novelty(X.iloc[[1100], ::-1]).table["p_value"].item() == whole[1100]
    assert (unfamiliar(lens, lens.model.read(X)) == whole).all()


def test_novelty_needs_training_rows():
    X, y = table(100, 6)
    lens = fl.Lens(HistGradientBoostingRegressor(max_iter=2).fit(X, y), test=X)
    assert unfamiliar(lens, lens.test) is None
    with pytest.raises(fl.NotApplicableError, match="train="):
        lens.novelty()
