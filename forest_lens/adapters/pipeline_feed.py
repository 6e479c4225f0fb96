"""Running the steps of a pipeline that cannot be folded, on the user's rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

from forest_lens.schema import Schema, as_table

#: Things with a `transform` method, to be applied in turn.
Feed = tuple[Any, ...]


@dataclass(frozen=True)
class Pick:
    """The choice of columns that a ColumnTransformer makes for one of its branches."""

    positions: int | list[int]

    def transform(self, table: Any) -> Any:
        return _safe_indexing(table, self.positions, axis=1)


def run_feed(feed: Feed, rows: Any) -> Any:
    # A step may write to the table that it is given.
    table = rows.copy() if hasattr(rows, "copy") else rows
    for step in feed:
        table = step.transform(table)
    return table


def as_fitted(inputs: Schema | None, X: Any) -> Any:
    """The user's rows with the columns that a pipeline was fitted on, if it recorded them."""
    if inputs is None:
        return X
    if sparse.issparse(X):
        return inputs.select(X).tocsr()
    table = inputs.select(as_table(X))
    if inputs.named and not isinstance(table, pd.DataFrame):
        return pd.DataFrame(table, columns=inputs.names).infer_objects()
    return table


@dataclass(frozen=True, eq=False)
class Prepare:
    """Turns the user's rows into the features of a pipeline that is folded only in part.

    Attributes:
        parts: Each feed, with the positions of the features among the columns that it gives.
    """

    inputs: Schema | None
    parts: Sequence[tuple[Feed, list[int]]]
    names: Sequence[Hashable]

    def __call__(self, X: Any) -> Any:
        rows = as_fitted(self.inputs, X)
        tables = [as_table(run_feed(feed, rows)) for feed, _ in self.parts]
        chosen = [Pick(own).transform(t) for t, (_, own) in zip(tables, self.parts, strict=True)]
        if all(isinstance(table, np.ndarray) and table.dtype.kind == "f" for table in chosen):
            return np.hstack(chosen)
        frames = [pd.DataFrame(table).reset_index(drop=True) for table in chosen]
        return pd.concat(frames, axis=1).set_axis(pd.Index(self.names, tupleize_cols=False), axis=1)
