import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import forest_lens as fl
from forest_lens.analyses.effects import interactions
from forest_lens.core import parallel


def test_one_tree_is_taken_in_parts_between_which_an_interrupt_is_heard(monkeypatch):
    X, y = fl.datasets.additive()
    lens = fl.Lens(DecisionTreeRegressor(random_state=0).fit(X, y), train=X)
    whole, kernel, calls = lens.interactions(), interactions.dependence_at_rows, []
    monkeypatch.setattr(parallel, "_MAX_STEPS", 1e4)
    monkeypatch.setattr(interactions, "dependence_at_rows", lambda *a: calls.append(kernel(*a)))
    in_parts = lens.interactions()
    assert len(calls) > 50
    pd.testing.assert_frame_equal(in_parts.table, whole.table, check_exact=True)
    pd.testing.assert_frame_equal(in_parts.overall, whole.overall, check_exact=True)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_pair_dependence_of_many_classes_keeps_to_the_limit_or_is_refused(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1500, 3))
    lens = fl.Lens(DecisionTreeClassifier(max_depth=6).fit(X, np.arange(1500) % 500), train=X)
    lens.pair_dependence(0, 1, grid=2)
    monkeypatch.setenv("FOREST_LENS_MAX_GB", "0.1")
    tracemalloc.start()
    n_lines = len(lens.pair_dependence(0, 1, grid=42).table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert n_lines == 42 * 42 * 500 and peak < 0.1e9
    with pytest.raises(fl.NotApplicableError, match="smaller `grid`"):
        lens.pair_dependence(0, 1, grid=43)
    assert len(lens.pair_dependence(0, 1, grid=43, output=7).table) == 43 * 43
