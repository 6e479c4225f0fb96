"""Estimators that hold another: pipelines, searches, frozen models and transformed targets."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from forest_lens.adapters.source import require_fitted
from forest_lens.forest import Forest
from forest_lens.losses import IDENTITY, LOSSES, Columns, Link


class Unwrapped(NamedTuple):
    """The model at the core, the named steps before it, and the wrappers that change its target."""

    core: Any
    steps: list[tuple[str, Any]]
    retargeters: list[Any]


def unwrap(model: Any) -> Unwrapped:
    steps, retargeters = [], []
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            steps += model.steps[:-1]
            model = model.steps[-1][1]
        elif isinstance(model, BaseSearchCV):
            model = _best(model)
        elif isinstance(model, TransformedTargetRegressor):
            require_fitted(model, hasattr(model, "regressor_"))
            retargeters.append(model)
            model = model.regressor_
        elif isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
            # These move the cut between the classes, and leave the probabilities alone.
            model = getattr(model, "estimator_", model.estimator)
        else:
            return Unwrapped(model, steps, retargeters)


def _best(search: Any) -> Any:
    require_fitted(search, hasattr(search, "cv_results_"))
    if not hasattr(search, "best_estimator_"):
        raise ValueError(
            f"This {type(search).__name__} was run with refit=False, so it holds no fitted model. "
            "Fit one with its `best_params_`, or search again with refit=True."
        )
    return search.best_estimator_


@dataclass(frozen=True, eq=False)
class _OnTargets:
    """A transformer's method, applied after a link's inverse to arrays of any shape."""

    method: Any
    first: Link = IDENTITY

    def __call__(self, raw: Columns) -> Columns:
        table = np.array(self.first.inverse(raw)).reshape(-1, raw.shape[-1])
        # A row that every tree drew has no out-of-bag prediction, and transformers refuse NaN.
        known = ~np.isnan(table).any(axis=1)
        if known.any():
            table[known] = np.reshape(self.method(table[known]), (-1, raw.shape[-1]))
        return table.reshape(raw.shape)


def with_target_link(forest: Forest, wrapper: Any) -> Forest:
    """The forest of a TransformedTargetRegressor, given that of the regressor in it."""
    if wrapper.transformer is None and wrapper.func is None:
        return forest
    transformer, inner = copy.deepcopy(wrapper.transformer_), forest.link
    forward = getattr(transformer, "func", None) or transformer.transform
    backward = getattr(transformer, "inverse_func", None) or transformer.inverse_transform
    if getattr(transformer, "kw_args", None) or getattr(transformer, "inv_kw_args", None):
        forward, backward = transformer.transform, transformer.inverse_transform
    function = getattr(getattr(transformer, "func", None), "__name__", "<lambda>")
    name = "transformed target" if function == "<lambda>" else f"{function} of the target"
    link = Link(
        name if inner == IDENTITY else f"{inner.name} of the {name}",
        _OnTargets(backward, inner),
        _OnTargets(forward) if inner == IDENTITY else None,
    )
    # A deviance of the transformed target says nothing about the target's own sign.
    loss = LOSSES["squared_error"] if forest.loss.non_negative else forest.loss
    return replace(forest, link=link, loss=loss)
