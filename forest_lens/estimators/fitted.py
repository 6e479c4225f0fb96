"""What every estimator can do, and what those that hold a `Forest` add to it."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from forest_lens import stored
from forest_lens.arrays import Floats, Floats2, Ints2
from forest_lens.core.forest import Forest
from forest_lens.core.parallel import join_blocks
from forest_lens.core.rows import Rows
from forest_lens.core.schema import Schema
from forest_lens.estimators import storage
from forest_lens.estimators.given import as_data, as_rates, checked_table, with_target


class Stored(BaseEstimator):  # type: ignore[misc]
    """An estimator that reads any table, and pickles in the numbered format of `storage`."""

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _replace_fit(self, schema: Schema, **fitted: Any) -> None:
        """Replace the fitted state at once, so that a fit which fails leaves the last one whole."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if schema.named and all(isinstance(name, str) for name in schema.names):
            fitted["feature_names_in_"] = schema.names.to_numpy(object)
        self.__dict__.update(fitted, n_features_in_=len(schema))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduced(self, "forest_lens", self.__getstate__())

    def __getstate__(self) -> dict[str, Any]:
        return storage.store(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A parameter that is newer than the pickle takes its default.
        self.__dict__.update(vars(type(self)()), **storage.restore(state))


class Scored:
    """Goes before scikit-learn's mixins, whose `score` knows no exposure."""

    predict: Any

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, exposure: Any = None
    ) -> float:
        """Accuracy for a classifier, and otherwise R².

        With `exposure`, `y` is a total, and its rate is scored with the exposure as a weight.
        """
        data = as_rates(self, with_target(X, y, sample_weight, exposure))
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(data.y, self.predict(data.X), sample_weight=data.weights))


class HoldsForest(Stored):
    """An estimator whose fitted state is `forest_`."""

    forest_: Forest
    n_jobs: int | None

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the in-bag gain. `Lens.impurity_importance` has a fairer one."""
        check_is_fitted(self)
        trees = self.forest_.trees
        gain = np.bincount(trees.nodes["feature"], trees.gain, len(self.forest_.schema))
        shares: Floats = gain / (gain.sum() or 1.0)
        return shares

    def apply(self, X: Any) -> Ints2:
        """(rows, trees) the number, within its tree, of the leaf that each row reaches."""
        rows = self._read(X)
        parts = self.forest_.map_rows(_leaf_numbers, rows, n_jobs=self.n_jobs, label="Routing")
        return join_blocks(parts, len(rows))

    def _read(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self.forest_.read(table_for(self, self.forest_.schema, X))

    def _response(self, X: Any) -> Floats2:
        rows = self._read(X)
        return self.forest_.predict(rows, self.n_jobs)

    def _probabilities(self, X: Any) -> Floats2:
        # A sum of a hundred hundredths can round to just above one.
        return np.minimum(self._response(X), 1.0)

    def _classes(self, X: Any) -> NDArray[Any]:
        response = self._response(X)
        classes: NDArray[Any] = self.classes_
        return classes.take(self.forest_.objective.own_decision()(response))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")


def table_for(model: Any, schema: Schema, X: Any) -> Any:
    """`X` for a fitted model to read, with scikit-learn's own error for the wrong width."""
    X = as_data(X).X
    if schema.prepare is not None or isinstance(X, pd.DataFrame):
        return X
    table = checked_table(X)
    if not isinstance(table, pd.DataFrame) and table.shape[1] != len(schema):
        raise ValueError(
            f"X has {table.shape[1]} features, but {type(model).__name__} is expecting "
            f"{len(schema)} features as input. Pass the columns that it was fitted on."
        )
    return table


def _leaf_numbers(forest: Forest, rows: Rows) -> Ints2:
    return forest.trees.number_of(forest.leaves(rows)).T
