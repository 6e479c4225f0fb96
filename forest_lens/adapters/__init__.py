"""Fitted models to `Forest`. The only code that knows a source library."""

from typing import Any

from forest_lens.adapters import sklearn_forests
from forest_lens.adapters.source import Imported
from forest_lens.forest import Forest


def read_model(model: Any, X: Any = None, *, with_bags: bool = False) -> Imported:
    """Read any supported model. `X` is some of the user's rows, if there are any.

    Bags are costly to rebuild and useless without the training rows, so they are optional.
    """
    if isinstance(getattr(model, "forest_", None), Forest):
        return Imported(model.forest_, predict=None)
    if isinstance(model, sklearn_forests.MODELS):
        return sklearn_forests.read(model, with_bags)
    raise TypeError(
        f"forest_lens cannot read a {type(model).__name__}. Pass a fitted decision tree, random "
        "forest, extra-trees or bagged-trees model from scikit-learn."
    )
