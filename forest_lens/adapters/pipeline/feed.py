"""Running the steps of a pipeline that cannot be folded, on the user's rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

from forest_lens.core.schema import Schema
from forest_lens.core.tables import as_table, holds_numbers, listed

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
        try:
            table = step.transform(table)
        except (TypeError, ValueError) as error:
            dtypes = table.dtypes.items() if isinstance(table, pd.DataFrame) else ()
            odd = [name for name, dtype in dtypes if dtype.kind not in "biuf"]
            raise ValueError(
                f"The pipeline's {type(step).__name__} cannot transform these rows"
                + (f", whose column {listed(odd)} is not numeric" if odd else "")
                + f". Pass rows like its training rows. It says: {error!s:.300}"
            ) from error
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


def with_plain_types(rows: Any) -> Any:
    """A frame with NumPy's types and NaN where it has pandas' own, which many steps refuse."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    plain = rows.copy(deep=False)
    for position, (_, column) in enumerate(rows.items()):
        native = isinstance(column.dtype, np.dtype | pd.CategoricalDtype)
        if column.dtype == object or (not native and column.dtype.kind in "biufOU"):
            values = column.to_numpy(object, copy=True)
            gaps = np.flatnonzero(pd.isna(values))
            # An encoder may have a level for None.
            values[[gap for gap in gaps if values[gap] is not None]] = np.nan
            cells = pd.Series(values, rows.index, object)
            numeric = len(gaps) < len(cells) and holds_numbers(cells)
            plain.isetitem(position, pd.to_numeric(cells) if numeric else cells)
    return plain


@dataclass(frozen=True, eq=False)
class Prepare:
    """Turns the user's rows into the features of a pipeline that is folded only in part.

    Attributes:
        parts: Each feed, with the positions of the features among the columns that it gives.
        untouched: The user's columns that go through no step which is run.
    """

    inputs: Schema | None
    parts: Sequence[tuple[Feed, list[int]]]
    names: Sequence[Hashable]
    untouched: tuple[Hashable, ...] = ()

    def table(self, X: Any) -> Any:
        return with_plain_types(as_fitted(self.inputs, X))

    def __call__(self, X: Any) -> Any:
        rows = self.table(X)
        tables = [as_table(run_feed(feed, rows)) for feed, _ in self.parts]
        chosen = [Pick(kept).transform(t) for t, (_, kept) in zip(tables, self.parts, strict=True)]
        if all(isinstance(table, np.ndarray) and table.dtype.kind == "f" for table in chosen):
            return np.hstack(chosen)
        frames = [pd.DataFrame(table).reset_index(drop=True) for table in chosen]
        return pd.concat(frames, axis=1).set_axis(pd.Index(self.names, tupleize_cols=False), axis=1)
