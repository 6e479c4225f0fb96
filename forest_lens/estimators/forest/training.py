"""The rows that a forest is fitted to, checked."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from forest_lens.arrays import Floats
from forest_lens.core.rows import Aligned, Data, Rows, Target
from forest_lens.estimators.forest.columns import Columns
from forest_lens.estimators.given import aligned_with, checked_table

# Gains hold the square of a sum of weights times targets.
_LARGEST = 1e50


@dataclass(frozen=True, eq=False, kw_only=True)
class Training:
    """Training rows.

    Attributes:
        y: (rows) numbers, or positions in `classes`.
        weights: (rows) the user's weights, or ones.
    """

    table: Any
    aligned: Aligned
    columns: Columns
    target: Target
    classes: NDArray[Any] | None
    y: Floats
    weights: Floats

    @classmethod
    def read(cls, data: Data, classify: bool) -> Self:
        table = checked_table(data.X)
        aligned = aligned_with(table, data.X)
        column = _one_column(aligned.frame(data.y, "y"), flat=np.asarray(data.y).ndim == 1)
        name = column.name if isinstance(column.name, str) else "y"
        classes, numbers = (
            _classes(column) if classify else (None, Aligned(len(table)).numbers(column, "y"))
        )
        weights = aligned.volumes(data.weights, None)[0]
        for what, size in (("y", np.abs(numbers).max()), ("sample_weight", weights.max())):
            if size and not 1 / _LARGEST <= size <= _LARGEST:
                raise ValueError(
                    f"`{what}` is of size {size:.3g}, too extreme to square. Rescale it."
                )
        return cls(
            table=table,
            aligned=aligned,
            columns=Columns.read(table),
            target=Target(name, None if classes is None else tuple(classes.tolist())),
            classes=classes,
            y=numbers.ravel().astype(np.float64),
            weights=weights,
        )

    @cached_property
    def rows(self) -> Rows:
        """The rows as a forest reads them. This is a copy, so it is made only when needed."""
        matrix, index = self.columns.schema.encode(self.table)
        target = self.y[:, None]
        if self.classes is not None:
            target = (target == np.arange(len(self.classes))).astype(np.float64)
        return Rows(
            name="training", matrix=matrix, index=index, weights=self.weights, target=target
        )


def _one_column(frame: pd.DataFrame, flat: bool) -> pd.Series:
    if frame.shape[1] != 1:
        raise ValueError(
            f"`y` has {frame.shape[1]} columns, and this model predicts one target. Fit one for "
            "each, for example with scikit-learn's MultiOutputRegressor or MultiOutputClassifier."
        )
    if not flat:
        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    return frame.iloc[:, 0]


def _classes(column: pd.Series) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sorted classes, and the position of each row's."""
    positions, labels = pd.factorize(column)
    if n_missing := np.count_nonzero(positions < 0):
        raise ValueError(f"`y` is missing (NaN) in {n_missing:,} row(s). Drop those rows.")
    labels = np.asarray(pd.Series(labels.tolist()) if labels.dtype.kind == "O" else labels)
    if labels.dtype.kind == "O" and not all(isinstance(label, str) for label in labels):
        raise ValueError("Unknown label type in `y`. Give every class as text, or as a number.")
    check_classification_targets(labels[None].repeat(2, axis=0).ravel())
    classes, order = np.unique(labels, return_inverse=True)
    return classes, order[positions]
