"""Every split's gain, rescored on rows that its tree has not seen.

A split's gain is proportional to the square of the step between its children's in-bag means. The
unseen gain replaces one of those two factors by the step between the unseen rows' means (Zhou and
Hooker's unbiased feature importance, on the scale of the gain). It averages zero for noise, and
equals the gain if the unseen rows behave just as the bag did. A split with no unseen row on one
side gets zero. In a booster, the means are Newton steps on what the earlier rounds left.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from forest_lens.analyses.arithmetic import share_of
from forest_lens.analyses.study import Study, in_bag, scoring_rows, unseen_choices
from forest_lens.analyses.tree_passes import map_trees, nodes_of, starts_of, sum_at_nodes
from forest_lens.data import NO_BAGS, Rows
from forest_lens.forest import Forest
from forest_lens.kernels import predict
from forest_lens.kernels.node_rows import DRAWS, OUT_OF_BAG
from forest_lens.kernels.types import Counts2, Floats, Floats2
from forest_lens.losses import IDENTITY

_NUDGE = 1e-6
_MOST_FACTOR = 4.0


def rows_to_rescore(study: Study, on: str | None) -> Rows | None:
    """The rows that `on` names; by default unseen ones, if there are any."""
    return scoring_rows(study, on) if on is not None or unseen_choices(study) else None


def unseen_gains(study: Study, rows: Rows, n_trees: int | None = None) -> Iterator[Floats]:
    """The unseen gain of every node, for successive runs of the first `n_trees` trees."""
    forest, train = study.forest, study.train
    # Medians and shrunken values misstate the step, so it is measured afresh where it can be.
    if forest.leaves_are_means or train is None or train.target is None:
        train = None
    if not forest.averaged:
        seen = None if train is None else _boosting_sums(forest, train, study.n_jobs)
        unseen = _boosting_sums(forest, rows, study.n_jobs)
        gains = _rescore(forest, slice(0, len(forest.trees)), seen, unseen)
        return iter([gains[: forest.trees.starts[n_trees or -1]]])
    refit = None
    if train is not None:
        bag = in_bag(study)
        refit = (train, bag.counts, residual_columns(forest, train, bag.row_weights))
    columns = residual_columns(forest, rows, rows.weights)
    return map_trees(
        _rescore_run, forest, rows, columns, refit,
        n_jobs=study.n_jobs, label="Rescoring splits", n_trees=n_trees,
    )  # fmt: skip


def residual_columns(
    forest: Forest, rows: Rows, weights: Floats, raw: Floats2 | None = None
) -> Floats2:
    """(rows, 2 x outputs) whose sums have the Newton step from `raw` as their ratio.

    The first half holds the denominators. By default `raw` is the start, before any tree.
    """
    link, n_outputs = forest.link, forest.n_outputs
    raw = forest.start(rows) if raw is None else raw
    slope: Floats2 = np.ones((1, n_outputs))
    if link == IDENTITY or link.transform is not None:
        residual = (
            rows.observed if link.transform is None else link.transform(rows.observed)
        ) - raw
    else:
        response = link.inverse(raw)[:, -n_outputs:]
        residual = rows.observed[:, -n_outputs:] - response
        if forest.is_classifier and n_outputs > 1:
            slope = response * (1 - response)
        else:
            slope = (link.inverse(raw + _NUDGE)[:, -n_outputs:] - response) / _NUDGE
    return np.hstack([weights[:, None] * slope, weights[:, None] * residual])


def _rescore_run(
    forest: Forest,
    rows: Rows,
    columns: Floats2,
    refit: tuple[Rows, Counts2, Floats2] | None,
    run: slice,
) -> Floats:
    unseen = _own_outputs(
        forest, run, sum_at_nodes(forest, rows, rows.bags, OUT_OF_BAG, columns, run)
    )
    if refit is None:
        return _rescore(forest, run, None, unseen)
    train, bags, fitted = refit
    seen = _own_outputs(forest, run, sum_at_nodes(forest, train, bags, DRAWS, fitted, run))
    return _rescore(forest, run, seen, unseen)


def _own_outputs(forest: Forest, run: slice, sums: Floats2) -> Floats2:
    """(nodes, 2 x width) the sums for the outputs that each node's tree serves."""
    width = forest.trees.value.shape[1]
    if width == forest.n_outputs:
        return sums
    first = np.repeat(forest.first_output[run], np.diff(starts_of(forest, run)))
    own = first[:, None] + np.r_[np.arange(width), forest.n_outputs + np.arange(width)]
    return np.take_along_axis(sums, own, axis=1)


def _boosting_sums(forest: Forest, rows: Rows, n_jobs: int | None) -> Floats2:
    # Each round costs some NumPy calls, which only large blocks repay.
    passes = 4.0 * forest.n_outputs if len(rows) > 20_000 else 0.0
    blocks = forest.map_rows(_replay_rounds, rows, n_jobs=n_jobs, label="Rescoring", passes=passes)
    return np.asarray(sum(blocks))


def _replay_rounds(forest: Forest, rows: Rows) -> Floats2:
    trees, sums = forest.trees, []
    raw = np.zeros((len(rows), forest.n_outputs)) + forest.start(rows)
    for first, last in pairwise(np.searchsorted(forest.rounds, np.arange(forest.n_rounds + 1))):
        run, columns = slice(first, last), residual_columns(forest, rows, rows.weights, raw)
        sums.append(
            _own_outputs(forest, run, sum_at_nodes(forest, rows, NO_BAGS, DRAWS, columns, run))
        )
        raw += predict.sum_leaves(
            trees.nodes, trees.sets, trees.roots[run], trees.value, forest.first_output[run],
            forest.n_outputs, rows.matrix, forest.is_plain(rows), NO_BAGS,
        )  # fmt: skip
    return np.concatenate(sums)


def _rescore(forest: Forest, run: slice, seen: Floats2 | None, unseen: Floats2) -> Floats:
    """(nodes of the run) the unseen gain, from sums at the nodes or else from the stored values."""
    trees, span = forest.trees, nodes_of(forest, run)
    splits = np.flatnonzero(trees.is_split[span])
    left = trees.nodes["left"][span][splits].astype(np.intp) - span.start
    tree = np.repeat(np.arange(run.start, run.stop), np.diff(starts_of(forest, run)))[splits]
    if seen is None:
        value, cover = trees.value[span], trees.cover[span, None]
        step = (value[left] - value[left + 1]) / forest.tree_weights[tree, None]
        balance = share_of(cover[left] * cover[left + 1], cover[splits])
    else:
        step, balance = _step_and_balance(seen, left)
    own = np.einsum("sc,sc->s", balance * step, step)
    cross = np.einsum("sc,sc->s", balance * step, _step_and_balance(unseen, left)[0])
    gain = trees.gain[span][splits]
    factor = share_of(gain, own)
    if not forest.leaves_are_means:
        # The gain may then have been earned by some other step, and a tiny one would blow it up.
        usual = share_of(np.bincount(tree, gain), np.bincount(tree, own))
        factor = np.minimum(factor, _MOST_FACTOR * usual[tree])
    rescored = np.zeros(span.stop - span.start)
    rescored[splits] = factor * cross
    return rescored


def _step_and_balance(sums: Floats2, left: np.ndarray) -> tuple[Floats2, Floats2]:
    """The left mean less the right, and half the harmonic mean of their weights; or zeros."""
    weight_left, total_left = np.hsplit(sums.take(left, axis=0), 2)
    weight_right, total_right = np.hsplit(sums.take(left + 1, axis=0), 2)
    product = weight_left * weight_right
    step = share_of(total_left * weight_right - total_right * weight_left, product)
    return step, share_of(product, weight_left + weight_right)
