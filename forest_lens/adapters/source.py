"""What an adapter hands back, and the conversions that several adapters share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forest_lens.forest import Forest
from forest_lens.kernels.types import Floats, Floats2
from forest_lens.schema import Schema

FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Imported:
    """A forest, and the means to check it against the model that it was read from.

    Attributes:
        predict: The model's own response (rows, response columns) for rows of the forest's matrix.
            None for our own estimators, which predict through this very forest.
        precision: The relative error of the model's own arithmetic.
    """

    forest: Forest
    predict: Callable[[Floats2], Floats2] | None
    precision: float = 1e-10


def as_fitted(schema: Schema, matrix: Floats2) -> Any:
    """A matrix in the form that a scikit-learn model was fitted on: a frame or an array."""
    frame: pd.DataFrame = schema.decode(matrix)
    return frame if schema.named else frame.to_numpy()


def before_float32(threshold: Floats) -> Floats:
    """The greatest float64 `x` for which `float32(x) <= threshold`."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = threshold.astype(np.float32)
        below = np.where(nearest > threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        above = np.nextafter(below, np.float32(np.inf))
        halfway = (below.astype(np.float64) + above) / 2
        # A tie rounds to whichever neighbour is even.
        edge = np.where(
            halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf)
        )
    return np.where(np.isfinite(halfway), edge, threshold)
