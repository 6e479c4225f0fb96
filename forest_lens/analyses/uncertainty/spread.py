"""How much the trees disagree."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from forest_lens.arrays import Floats3
from forest_lens.core.forest import Forest
from forest_lens.core.limits import NotApplicableError, require_fraction
from forest_lens.core.parallel import join_blocks
from forest_lens.core.result import About, Drawn, Result, choose_output, per_row_table
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study, about


class Spread(Result):
    """The spread of the trees' own predictions for each row.

    Attributes:
        table: `row, output, prediction, std, lower, upper`.
    """

    table: pd.DataFrame
    about: About

    title = "Spread across trees"
    guide = (
        "Rows are ordered by prediction, and each bar spans the middle of the trees' own answers. "
        "A long bar marks a row on which the trees disagree. It is not an interval for the outcome."
    )

    def plot(self, *, output: Hashable = None, ax: Any = None) -> Drawn:
        """Draw each row's range for one class or target: the first, or the positive one of two."""
        from forest_lens.plots import uncertainty

        outputs = pd.Index(self.table["output"].unique())
        shown = self.table["output"] == outputs[choose_output(outputs, output, self.about["scale"])]
        return uncertainty.spread(self.table[shown], self.about["level"], self.about["scale"], ax)


def spread(study: Study, X: Any, level: float = 0.9) -> Spread:
    """The standard deviation and the quantiles of the trees' own predictions, for each row.

    This shows where the trees disagree, and covers nothing at a stated rate: for an interval on a
    new outcome use `prediction_intervals`, and on the model's answer `confidence_intervals`. It
    does not apply to boosters, whose trees correct one another.

    Args:
        X: The rows to predict.
        level: The central share of the trees that `lower` and `upper` enclose.

    Examples:
        >>> lens.spread(X[:2]).table.columns.tolist()
        ['row', 'output', 'prediction', 'std', 'lower', 'upper']
    """
    forest = study.forest
    require_fraction("level", level)
    if not forest.averaged:
        raise NotApplicableError(
            f"`spread` does not apply to this {forest.source}: a boosted model's trees correct one "
            "another, so none is a prediction on its own. Use `prediction_intervals`."
        )
    rows = forest.read(X)
    blocks = forest.map_rows(
        _across_trees,
        rows,
        level,
        n_jobs=study.n_jobs,
        label="Spread",
        passes=2 + forest.n_outputs,
        bytes_each=16.0 * forest.n_rounds * len(forest.responses),
        row_wise=True,
    )
    figures = np.moveaxis(join_blocks(blocks, len(rows)), -1, 0)
    columns = dict(zip(("prediction", "std", "lower", "upper"), figures, strict=True))
    return Spread(
        table=per_row_table(rows.index, forest.responses, **columns),
        about=about(study, rows, forest.response_scale, level=level),
    )


def _across_trees(forest: Forest, level: float, rows: Rows) -> Floats3:
    """(rows, response columns, 4) the prediction, standard deviation and two quantiles."""
    weights, tails = forest.round_weights, np.array([1 - level, 1 + level]) / 2
    raw = np.ascontiguousarray(forest.round_values(rows).transpose(1, 2, 0))
    prediction = forest.link.inverse(raw.sum(axis=2) + forest.start(rows))
    own = forest.link.inverse((raw / weights + forest.start(rows)[..., None]).swapaxes(1, 2))
    own = np.ascontiguousarray(own.swapaxes(1, 2))
    shares = weights / weights.sum()
    deviation = own - np.einsum("rct,t->rc", own, shares)[..., None]
    std = np.sqrt(np.einsum("rct,rct,t->rc", deviation, deviation, shares))
    if np.ptp(weights) > 0:
        bounds = np.quantile(own, tails, axis=2, weights=weights, method="inverted_cdf")
    else:
        own.sort(axis=2)  # Several times faster than the partitions that `np.quantile` makes.
        past, rank = np.modf(tails * (len(weights) - 1))
        low, high = (own[..., np.minimum(rank + k, len(weights) - 1).astype(int)] for k in (0, 1))
        bounds = np.moveaxis(low + past * (high - low), -1, 0)
    return np.stack([prediction, std, *bounds], axis=-1)
