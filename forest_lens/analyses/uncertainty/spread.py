"""How much the trees disagree."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from forest_lens.analyses.common.panels import chosen_output, kept_outputs, kept_table
from forest_lens.arrays import Floats3
from forest_lens.core.forest import Forest
from forest_lens.core.limits import NotApplicableError, require_fraction
from forest_lens.core.parallel import join_blocks
from forest_lens.core.result import About, Drawn, Result
from forest_lens.core.rows import Rows
from forest_lens.study.evidence import background_rows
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

        shown = self.table["output"] == chosen_output(self.table, output, self.about["scale"])
        return uncertainty.spread(self.table[shown], self.about["level"], self.about["scale"], ax)


def spread(study: Study, X: Any = None, level: float = 0.9, *, output: Hashable = None) -> Spread:
    """The standard deviation and the quantiles of the trees' own predictions, for each row.

    This shows where the trees disagree, and covers nothing at a stated rate: for an interval on a
    new outcome use `prediction_intervals`, and on the model's answer `confidence_intervals`. It
    does not apply to boosters, whose trees correct one another.

    Args:
        X: The rows to predict; by default the training rows, or else the test rows.
        level: The central share of the trees that `lower` and `upper` enclose.
        output: The one class or target to keep; by default all.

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
    rows = background_rows(study, X)
    forest.require_room(rows, 4)
    kept = kept_outputs(forest.responses, output)
    blocks = forest.map_rows(
        _across_trees,
        rows,
        level,
        n_jobs=study.n_jobs,
        label="Spread",
        passes=2 + forest.n_outputs,
        bytes_each=32.0 * forest.n_rounds * len(forest.responses),
        row_wise=True,
    )
    figures = np.moveaxis(join_blocks(blocks, len(rows)), -1, 0)
    columns = dict(zip(("prediction", "std", "lower", "upper"), figures, strict=True))
    return Spread(
        table=kept_table(rows.index, forest.responses, kept, **columns),
        about=about(study, rows, forest.response_scale, level=level),
    )


def _across_trees(forest: Forest, level: float, rows: Rows) -> Floats3:
    """(rows, response columns, 4) the prediction, standard deviation and two quantiles."""
    weights = forest.round_weights
    raw = forest.round_values(rows)
    prediction = forest.link.inverse(raw.sum(axis=0) + forest.start(rows))
    by_tree = forest.link.inverse(raw / weights[:, None, None] + forest.start(rows))
    deviations = by_tree - np.average(by_tree, axis=0, weights=weights)
    std = np.sqrt(np.average(deviations**2, axis=0, weights=weights))
    # NumPy interpolates between trees only where they have no weights.
    weighted: Any = {"weights": weights, "method": "inverted_cdf"} if np.ptp(weights) > 0 else {}
    bounds = np.quantile(by_tree, [(1 - level) / 2, (1 + level) / 2], axis=0, **weighted)
    return np.stack([prediction, std, *bounds], axis=-1)
