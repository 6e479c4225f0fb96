"""The rows that an estimator is given, as an `fl.Data` or as separate arguments."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import check_array

from forest_lens.core.limits import NotApplicableError
from forest_lens.core.rows import Aligned, Data
from forest_lens.core.tables import as_table


def as_data(X: Any, **arguments: Any) -> Data:
    """`X`, which may be a `Data`, with the other `arguments` under the names of its fields."""
    data = X if isinstance(X, Data) else Data(X)
    if data.offset is not None:
        raise NotApplicableError(
            "forest_lens's estimators take no `offset`. Leave it out; if it is the log of an "
            "exposure, pass that as `exposure`."
        )
    passed = {name: value for name, value in arguments.items() if value is not None}
    for name in passed:
        if getattr(data, name) is not None:
            raise ValueError(
                f"`{name}` is given twice, in the fl.Data and beside it. Give it once."
            )
    return replace(data, **passed)


def with_target(X: Any, y: Any, weights: Any, exposure: Any, groups: Any = None) -> Data:
    """`as_data`, for a call that needs `y`."""
    data = as_data(X, y=y, weights=weights, exposure=exposure, groups=groups)
    if data.y is None:
        raise ValueError("This model requires y to be passed, but the target y is None.")
    return data


def as_rates(model: Any, data: Data) -> Data:
    """The same rows with any exposure folded in: `y` as a rate, and the exposure as a weight."""
    if data.exposure is None:
        return data
    if is_classifier(model):
        raise ValueError("A classifier predicts no rate. Pass `sample_weight`, not `exposure`.")
    aligned = aligned_with(checked_table(data.X), data.X)
    weights = aligned.volumes(data.weights, data.exposure)[0]
    name = aligned.frame(data.y, "y").columns[0]
    rates = aligned.column(data.y, "y") / aligned.column(data.exposure, "exposure")
    return replace(
        data, y=pd.Series(rates, aligned.index, name=name), weights=weights, exposure=None
    )


def aligned_with(table: Any, X: Any) -> Aligned:
    """What lines up with the `table` that was read from `X`."""
    return Aligned(len(table), X.index if isinstance(X, pd.DataFrame) else None)


def checked_table(X: Any) -> Any:
    """`as_table`, with scikit-learn's own errors for arrays that are flat, empty or complex."""
    if isinstance(X, np.ndarray) and not isinstance(X, np.ma.MaskedArray):
        check_array(X := np.asarray(X), dtype=None, ensure_all_finite=False)
    return as_table(X.tocsr() if sparse.issparse(X) else X)
