"""Fitted models to `Forest`. The only code that knows a source library."""

from typing import Any

from forest_lens.adapters import (
    lightgbm_models,
    sklearn_boosting,
    sklearn_forests,
    xgboost_models,
)
from forest_lens.adapters.source import Imported
from forest_lens.forest import Forest

# Known by the package that their class comes from, so that none of these is imported for nothing.
_LIBRARIES = {"xgboost": xgboost_models.read, "lightgbm": lightgbm_models.read}


def read_model(model: Any, X: Any = None, *, with_bags: bool = False) -> Imported:
    """Read any supported model. `X` is some of the user's rows, if there are any.

    Bags are costly to rebuild and useless without the training rows, so they are optional.
    """
    if isinstance(getattr(model, "forest_", None), Forest):
        return Imported(model.forest_, model=None)
    if isinstance(model, sklearn_forests.MODELS):
        return sklearn_forests.read(model, with_bags)
    if isinstance(model, sklearn_boosting.MODELS):
        return sklearn_boosting.read(model)
    for ancestor in type(model).__mro__:
        if read := _LIBRARIES.get(ancestor.__module__.partition(".")[0]):
            return read(model, X)
    raise TypeError(
        f"forest_lens cannot read a {type(model).__name__}. Pass a fitted decision tree, forest or "
        "booster from scikit-learn, XGBoost, LightGBM or CatBoost, alone or in a Pipeline."
    )
