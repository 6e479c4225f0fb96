"""A result that would pass the stated limit is refused before any work."""

import numpy as np
import pytest

import forest_lens as fl


@pytest.mark.parametrize("call", ["predict", "spread", "prediction_sets"])
def test_many_classes_count_towards_the_limit(call, monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    y = np.arange(1000) % 100
    lens = fl.Lens(fl.ForestClassifier(10, max_depth=3).fit(X, y), train=(X, y))
    monkeypatch.setenv("FOREST_LENS_MAX_GB", "0.01")
    with pytest.raises(ValueError, match="100 outputs for 20,000 rows"):
        getattr(lens, call)(np.tile(X, (20, 1)))
