"""Fitted models to `Forest`. The only code that knows a source library."""

from dataclasses import replace
from functools import partial
from typing import Any

from forest_lens.adapters import (
    catboost_models,
    lightgbm_models,
    sklearn_boosting,
    sklearn_forests,
    wrappers,
    xgboost_models,
)
from forest_lens.adapters.pipeline import folding
from forest_lens.adapters.source import Given, Imported, packages_of, require_fitted
from forest_lens.core.forest import Forest

# Known by the package that their class comes from, so that none of these is imported for nothing.
_LIBRARIES = {
    "xgboost": xgboost_models.read,
    "lightgbm": lightgbm_models.read,
    "catboost": catboost_models.read,
}


class NoTreesError(TypeError):
    """No adapter is meant for this kind of model."""


def read_model(model: Any, X: Any = None, *, with_bags: bool = False) -> Imported:
    """Read any supported model. `X` is some of the user's rows, if there are any.

    Bags are costly to rebuild and useless without the training rows, so they are optional.
    """
    core, steps, outer = wrappers.unwrap(model)
    imported = folding.read(steps, partial(_read_core, core, with_bags=with_bags), X)
    forest = imported.forest
    for wrapper in reversed(outer):
        forest = wrappers.wrapped(forest, wrapper)
    return imported if core is model else replace(imported, forest=forest, model=model)


def _read_core(model: Any, given: Given, with_bags: bool) -> Imported:
    if isinstance(getattr(model, "forest_", None), Forest):
        return Imported(model.forest_, model=None)
    if isinstance(model, sklearn_forests.MODELS):
        return sklearn_forests.read(model, with_bags)
    if isinstance(model, sklearn_boosting.MODELS):
        return sklearn_boosting.read(model)
    for package in packages_of(model):
        if read := _LIBRARIES.get(package):
            return read(model, given)
    require_fitted(model, type(model).__name__ not in ("ForestRegressor", "ForestClassifier"))
    if hasattr(model, "ensemble_"):
        raise NoTreesError(
            f"A {type(model).__name__} is more than its trees. Open those with "
            "Lens(model.ensemble_)."
        )
    raise NoTreesError(f"A {type(model).__name__} holds no trees that forest_lens can read.")
