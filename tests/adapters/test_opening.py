"""scikit-learn's forests are read alike at any size and in any version."""

import tracemalloc

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

import forest_lens as fl
from tests import forests
from tests.families import rows


@pytest.mark.parametrize("depth", [3, None])
@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
def test_training_rows_with_gaps_replay_and_shuffled_ones_do_not(kind, depth):
    X, y = rows(1000, missing=True, array=True)
    model = kind(10, max_depth=depth, bootstrap=True, random_state=0).fit(X, y)
    assert fl.Lens(model, train=(X, y)).permutation_importance(1).about["rows"] == "out-of-bag"
    with pytest.raises(ValueError, match="not the model's training rows"):
        fl.Lens(model, train=(X[::-1], y[::-1])).permutation_importance(1)


def test_a_model_that_is_more_than_its_trees_points_to_them():
    X, y = rows(array=True)
    with pytest.raises(fl.NotApplicableError, match=r"Lens\(model.ensemble_\)"):
        fl.Lens(fl.ResidualEnsemble().fit(X, y), train=X).splits()


def test_a_large_forest_opens_in_little_more_memory_than_it_keeps():
    X, y = forests.table(8_000, categories=forests.HAS_CATEGORIES)
    settings = {"categorical_features": ["d"]} if forests.HAS_CATEGORIES else {}
    model = ExtraTreesRegressor(40, max_features=1, random_state=0, **settings).fit(X, y)
    np.testing.assert_allclose(fl.Lens(model).predict(X), model.predict(X))
    tracemalloc.start()
    lens = fl.Lens(model)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(lens.forest.trees.nodes) > 500_000
    assert peak < 1.5 * kept
