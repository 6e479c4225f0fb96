"""Two settings that a forest chooses for itself from its out-of-bag rows."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from forest_lens.data import Rows
from forest_lens.estimators.columns import Columns
from forest_lens.estimators.gathering import Gathering, Grown
from forest_lens.estimators.growth import Plan, grow
from forest_lens.kernels import predict, pruning
from forest_lens.kernels.types import Floats, Floats2
from forest_lens.losses import LOSSES
from forest_lens.parallel import join_blocks, map_blocks, spans

_STAGES = (25, 50, 75, 100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2000)
#: The share of the out-of-bag error that endless further trees may still remove.
_SETTLED = 0.02
#: Values of k to try, as numbers of expected claims.
_TRIED_CLAIMS = 2.0 ** np.arange(-4, 13)
_STEPS_A_TREE = 30
_MOST_ROWS_TRIED = 200_000


def grow_until_settled(plan: Plan, columns: Columns, rows: Rows, n_jobs: int | None) -> Grown:
    """Grow trees until more of them could hardly lower the out-of-bag squared error.

    With t trees that error exceeds its limit by v / t, where v is the variance between trees. The
    movement of the predictions between two stages measures v, with far less noise than the error.
    """
    forest = Gathering()
    sums, votes, n_trees = np.zeros(rows.observed.shape), np.zeros(len(rows)), 0
    for stage in _STAGES:
        grown = grow(plan, columns, stage, n_jobs, onto=forest)
        more = grown | {name: grown[name][n_trees:] for name in ("starts", "bags")}
        scored = (votes > 0) & (rows.weights > 0)
        before = sums[scored] / votes[scored, None]
        blocks = spans(len(rows), _STEPS_A_TREE * (stage - n_trees))
        parts = map_blocks(_sum_unseen, (more, rows), blocks, n_jobs=n_jobs, label="Scoring")
        sums += join_blocks(parts, len(rows))
        votes += (more["bags"] == 0).sum(axis=0)
        after, weights = sums[scored] / votes[scored, None], rows.weights[scored]
        excess = (weights @ np.square(after - before)).sum() * n_trees / (stage - n_trees)
        error = (weights @ np.square(after - rows.observed[scored])).sum()
        rounding = 1e-24 * (weights @ np.square(after)).sum()
        if n_trees and excess <= _SETTLED * error + rounding:
            return grown
        n_trees = stage
        del grown, more  # Views would keep outgrown arrays alive.
    message = f"The out-of-bag error still falls at {n_trees:,} trees. Set `n_estimators` for more."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return forest.arrays()


def _sum_unseen(grown: Grown, rows: Rows, block: slice) -> Floats2:
    roots, value = grown["starts"][:-1], grown["value"]
    return predict.sum_leaves(
        grown["nodes"], grown["sets"], roots, value, np.zeros_like(roots), value.shape[1],
        rows.matrix[block], False, np.ascontiguousarray(grown["bags"][:, block]),
    )  # fmt: skip


def choose_credibility(grown: Grown, rows: Rows, overall: float, n_jobs: int | None) -> float:
    """The k in n / (n + k) that gives the least out-of-bag Poisson deviance."""
    ks, step = _TRIED_CLAIMS / overall, -(-len(rows) // _MOST_ROWS_TRIED)
    rows, grown = rows[::step], grown | {"bags": grown["bags"][:, ::step]}
    blocks = spans(len(grown["bags"]), _STEPS_A_TREE * len(rows))
    shared = (grown, rows, overall, ks)
    sums = sum(map_blocks(_sum_credible, shared, blocks, n_jobs=n_jobs, label="Weighing leaves"))
    votes = sum(bag == 0 for bag in grown["bags"])
    scored = np.flatnonzero(votes)
    observed, weights = rows.observed[scored], rows.weights[scored]
    deviances = [
        weights @ LOSSES["poisson"].per_row(observed, (total / np.maximum(votes, 1))[scored, None])
        for total in np.transpose(sums)
    ]
    return float(ks[np.argmin(deviances)])


def _sum_credible(grown: Grown, rows: Rows, overall: float, ks: Floats, trees: slice) -> Floats2:
    """(rows, `ks`) the blended rates of the trees that did not draw each row, summed."""
    total = np.zeros((len(rows), len(ks)))
    for tree in range(trees.start, trees.stop):
        unseen, root = np.flatnonzero(grown["bags"][tree] == 0), grown["starts"][tree : tree + 1]
        matrix = rows.matrix.take(unseen, axis=0)
        leaves = predict.reached_leaves(grown["nodes"], grown["sets"], root, matrix, False)[0]
        pruning.add_rows(total, unseen, _credible(grown, tree, overall, ks), leaves - root)
    return total


def apply_credibility(grown: Grown, overall: float, k: float) -> float:
    """Replace each node's own rate with its blended one, times the factor that this returns.

    Blending pulls small leaves furthest, and those are mostly the dear ones. The factor restores
    the total that the leaves predict for their bags.
    """
    starts, rate, observed, predicted = grown["starts"], grown["value"], 0.0, 0.0
    for tree in range(len(starts) - 1):
        own = slice(starts[tree], starts[tree + 1])
        leaf_cover = grown["cover"][own] * (grown["nodes"]["left"][own] == np.r_[own])
        observed += leaf_cover @ rate[own, 0]
        rate[own] = _credible(grown, tree, overall, np.array([k]))
        predicted += leaf_cover @ rate[own, 0]
    balance = float(observed / predicted) if observed > 0 else 1.0
    rate *= balance
    return balance


def _credible(grown: Grown, tree: int, overall: float, ks: Floats) -> Floats2:
    root, stop = grown["starts"][tree : tree + 2].tolist()
    return pruning.credible_rates(
        grown["nodes"], grown["cover"], grown["value"], root, stop, overall, ks
    )
