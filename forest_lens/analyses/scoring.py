"""The user's choice of loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from forest_lens.data import Rows
from forest_lens.forest import Forest
from forest_lens.limits import require_choice
from forest_lens.losses import LOSSES, Columns, Loss


def resolve_loss(forest: Forest, loss: str | Callable[..., Any] | None, rows: Rows) -> Loss:
    """The model's own loss, a named one, or the user's function, checked against the targets."""
    if callable(loss):
        classes = forest.targets[0].classes
        if classes is not None and len(forest.targets) > 1:
            raise ValueError("A loss function cannot score several sets of classes. Name a loss.")
        return Loss(getattr(loss, "__name__", "loss"), partial(_users_loss, loss, classes))
    fitting = [name for name, known in LOSSES.items() if known.for_classes == forest.is_classifier]
    chosen = forest.loss if loss is None else LOSSES[require_choice("loss", loss, fitting)]
    lowest = rows.observed.min()
    if chosen.non_negative and (
        lowest < 0 or (lowest == 0 and chosen.name == LOSSES["gamma"].name)
    ):
        raise ValueError(
            f"The {chosen.name} is not defined for a target of {lowest:g}. Drop those rows, or "
            "choose another `loss`."
        )
    return chosen


def _users_loss(
    function: Callable[..., Any], classes: Any, observed: Columns, predicted: Columns
) -> Columns:
    """Call `function(y, prediction)` on flat arrays, shaped as scikit-learn's metrics take them."""
    flat = np.broadcast_to(observed, predicted.shape).reshape(-1, predicted.shape[-1])
    prediction = predicted.reshape(flat.shape)
    if classes is None:
        losses = np.asarray(function(flat[:, 0], prediction[:, 0]), float)
    else:
        losses = np.asarray(function(np.array(classes)[flat.argmax(axis=1)], prediction), float)
    if losses.shape != (len(flat),):
        raise ValueError(
            "`loss` must return one value for each row, such as `lambda y, p: abs(y - p)`, so that "
            "weights and standard errors apply. For a standard metric, pass its name."
        )
    return losses.reshape(predicted.shape[:-1])
