"""The model that `thin` returns."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from forest_lens.arrays import Floats, Ints
from forest_lens.core.forest import Forest
from forest_lens.estimators.fitted import HoldsForest, Scored
from forest_lens.kernels.layout import take_nodes


def _classifies(model: "ThinnedForest") -> bool:
    return hasattr(model, "forest_") and model.forest_.is_classifier


class ThinnedForest(Scored, HoldsForest):
    """A weighted average of a few of a forest's trees, as made by `thin`.

    Attributes:
        forest_: The kept trees, as `Lens` reads them.
        trees_: Their numbers in the original forest, ascending.
        weights_: Their weights, which are positive and sum to one.
    """

    trees_: Ints
    weights_: Floats

    def __init__(self, *, n_jobs: int | None = -1) -> None:
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """Refuse: the trees come from another model."""
        raise TypeError("A ThinnedForest cannot be refitted. Fit a forest and pass it to fl.thin.")

    @property
    def n_features_in_(self) -> int:
        return len(self.forest_.schema)

    @property
    def classes_(self) -> NDArray[Any]:
        """The class labels, in the order of `predict_proba`."""
        if not _classifies(self):
            raise AttributeError("Only a classifier has classes.")
        return np.array(self.forest_.targets[0].classes)

    def predict(self, X: Any) -> NDArray[Any]:
        """The weighted mean of the trees, or the class that the original model's rule picks."""
        if _classifies(self):
            return self._classes(X)
        return np.asarray(self.forest_.as_predicted(self._response(X)))

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """(rows, classes) the weighted mean of the trees' probabilities."""
        return self._probabilities(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if _classifies(self):
            return replace(tags, estimator_type="classifier", classifier_tags=ClassifierTags())
        return replace(tags, estimator_type="regressor", regressor_tags=RegressorTags())


def keep_trees(forest: Forest, kept: Ints, weights: Floats, n_jobs: int | None) -> ThinnedForest:
    """The `kept` trees of an averaged forest, under new `weights`."""
    trees = forest.trees
    sizes = np.diff(trees.starts)[kept].astype(np.int64)
    old = np.concatenate([np.arange(*trees.starts[tree : tree + 2], dtype=int) for tree in kept])
    nodes = take_nodes(trees.nodes, old)
    factors = np.repeat(weights / forest.tree_weights[kept], sizes)
    fewer = replace(
        trees,
        starts=np.cumsum([0, *sizes]).astype(np.uint32),
        nodes=nodes,
        sets=_sets_used(forest, nodes),
        value=trees.value[old] * factors[:, None],
        cover=trees.cover[old],
        gain=trees.gain[old],
        shown=None if trees.shown is None else trees.shown[old],
        source_id=None if trees.source_id is None else trees.source_id[old],
        size=None,
    )
    model = ThinnedForest(n_jobs=n_jobs)
    model.trees_, model.weights_ = kept, weights
    model.forest_ = replace(
        forest,
        source=f"thinned {forest.source}",
        trees=fewer,
        tree_weights=weights.copy(),
        first_output=np.zeros(len(kept), np.uint32),
        rounds=np.arange(len(kept), dtype=np.uint32),
        leaves_are_means=False,
        bags=None,
        draws=None,
        why_no_bags="thinning keeps no bags: trees chosen on those rows would flatter themselves",
    )
    return model


def _sets_used(forest: Forest, nodes: NDArray[Any]) -> NDArray[np.uint8]:
    """Copy out the sets of levels that `nodes` use, and point them at the copies."""
    splits = np.flatnonzero(nodes["level_set"])
    set_bytes = np.array([-(-feature.n_codes // 8) for feature in forest.schema.features])
    lengths = set_bytes[nodes["feature"][splits]]
    starts = 1 + np.cumsum(lengths) - lengths
    moved = np.repeat(nodes["level_set"][splits] - starts, lengths)
    nodes["level_set"][splits] = starts
    return np.asarray(forest.trees.sets[np.arange(1 + len(moved)) + np.append(0, moved)])
