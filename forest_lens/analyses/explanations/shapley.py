"""Exact Shapley values: path-dependent, or interventional against background rows."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from forest_lens.analyses.common.depth_first import (
    DepthFirstOrder,
    depth_first_order,
    sum_over_trees,
)
from forest_lens.analyses.common.panels import kept_outputs
from forest_lens.analyses.explanations.attributions import (
    Attributions,
    attributions,
    rows_to_explain,
)
from forest_lens.analyses.explanations.quadrature import expected_output, path_dependent
from forest_lens.arrays import Floats, Floats2, Floats3
from forest_lens.core.forest import Forest
from forest_lens.core.limits import require_memory
from forest_lens.core.result import About
from forest_lens.core.rows import Rows
from forest_lens.kernels.shap.depth_first import WORD
from forest_lens.kernels.shap.hybrids import row_by_row
from forest_lens.kernels.shap.interventional import against_background
from forest_lens.study.study import Study

#: Rows that share a walk over the trees. More find more repeats, but no longer fit the cache.
_ROWS_TOGETHER = 8192
_MAX_BLOCK_BYTES = 1e8
#: Fewer rows than this share too few patterns to pay for finding them.
_MIN_TOGETHER = 24


def shap_values(
    study: Study, X: Any = None, background: Any = None, *, output: Hashable = None
) -> Attributions:
    """Break each prediction into a baseline and each feature's exact Shapley value.

    A feature's value is its mean effect on the expected prediction, over every order in which the
    features could become known (Lundberg's TreeSHAP). Without `background`, a split on an unknown
    feature is taken both ways, in the proportions of the training rows: path-dependent SHAP. With
    it, unknown features take their values from each background row in turn: interventional SHAP.

    Values are on the link scale, and add up to the prediction at any depth. They describe the
    model and not the world: correlated features share credit as the trees happened to use them.

    Args:
        X: The rows to explain; by default the training rows, or else the test rows.
        background: The rows to compare with. All are used, with their weights if they come as
            `Data`; the baseline is their mean prediction. An explained row keeps its own offset.
        output: The one class or target to keep; by default all.

    Examples:
        >>> parts = lens.shap_values(X[:5])
        >>> np.allclose(parts.baseline + parts.values.sum(axis=1), lens.predict(X[:5]))
        True
        >>> parts = lens.shap_values(X[:5], background=X[:100])
        >>> np.allclose(parts.baseline, lens.predict(X[:100]).mean())
        True
    """
    forest = study.forest
    rows = rows_to_explain(study, X)
    kept = kept_outputs(forest.outputs, output)
    if background is None:
        values, baseline = path_dependent(study, rows, pairs=False), expected_output(study, rows)
        details = {"method": "path-dependent SHAP", "cover": forest.cover_means}
        return attributions(study, rows, values, baseline, kept, **details)
    others = replace(forest.read(background, "background"), offset=None)
    weights = others.weights / others.weights.sum()
    values = _interventional(study, rows, others, weights)
    mean = weights @ forest.predict_raw(others, study.n_jobs) - forest.base
    sample: About = {"background_rows": len(others), "background_weights": others.weighting}
    baseline = forest.start(rows) + mean
    return attributions(study, rows, values, baseline, kept, method="interventional SHAP", **sample)


def _interventional(study: Study, rows: Rows, others: Rows, weights: Floats) -> Floats3:
    forest = study.forest
    order = depth_first_order(study)
    n_words = math.ceil(order.max_ranks.max() / WORD)
    path_bytes = (2 * forest.trees.max_depth + 1) * (4 + 8.0 * n_words)
    what = f"Following {len(others):,} background rows down the trees"
    require_memory(len(others) * path_bytes, what, "Pass fewer rows as `background`")
    # Each block walks the background again, so a large background calls for large blocks.
    row_bytes = path_bytes + 16.0 * len(forest.schema) * forest.n_outputs
    max_rows = min(max(_ROWS_TOGETHER, len(others)), math.ceil(_MAX_BLOCK_BYTES / row_bytes))
    size = math.ceil(len(rows) / math.ceil(len(rows) / max_rows))
    return sum_over_trees(
        study,
        _block,
        rows,
        np.ascontiguousarray(others.matrix.T),
        weights,
        forest.is_plain(others),
        block_size=size,
        steps=len(order.stops) * (size * (1 + order.width) + len(others)),
        label="SHAP values",
    )


def _block(
    forest: Forest,
    order: DepthFirstOrder,
    background: Floats2,
    weights: Floats,
    plain: bool,
    job: tuple[Rows, slice],
) -> Floats3:
    rows, chosen = job
    trees = forest.trees
    credit = np.zeros((len(forest.schema), forest.n_outputs, len(rows)))
    explain: Callable[..., None] = against_background
    if len(rows) < _MIN_TOGETHER:
        padded = np.pad(background, ((0, 0), (0, -len(weights) % WORD)), "edge")
        explain, background = row_by_row, padded.reshape(len(padded), -1, WORD)
    explain(
        order.stops, order.starts_of(chosen), trees.nodes, trees.sets, trees.value, order.width,
        forest.first_output[chosen], trees.max_depth, _beta(int(order.max_ranks[chosen].max())),
        np.ascontiguousarray(rows.matrix.T), background, weights, plain and forest.is_plain(rows),
        credit,
    )  # fmt: skip
    return order.complete(credit.transpose(2, 0, 1))


@cache
def _beta(max_rank: int) -> Floats2:
    """B(a, b + 1) for a and b up to `max_rank`, or 0 where a is 0: no feature to credit."""
    sizes = np.arange(max_rank + 1.0)
    table: Floats2 = np.r_[np.zeros((1, max_rank + 1)), special.beta(sizes[1:, None], sizes + 1)]
    return table
