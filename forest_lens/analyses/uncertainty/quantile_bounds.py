"""Bounds for a new observation, from the training targets that share its leaves (Meinshausen)."""

import numpy as np

from forest_lens.analyses.common.leaf_members import LeafMembers, in_bag_members, leaves_and_votes
from forest_lens.analyses.uncertainty.residual_bounds import Bounds
from forest_lens.arrays import Floats, Indices2, Ints
from forest_lens.core.forest import Forest
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.parallel import join_blocks
from forest_lens.core.rows import Rows
from forest_lens.kernels.neighbours import weighted_quantiles
from forest_lens.study.study import Study, cached, training_rows


def quantile_bounds(study: Study, level: float, rows: Rows) -> Bounds:
    """The two tail quantiles of the training targets, under the weights of each prediction."""
    forest = study.forest
    members = in_bag_members(study)
    train = training_rows(study)
    if train.offset is not None or rows.offset is not None:
        raise NotApplicableError(
            "Targets with different offsets cannot be pooled into quantiles. Use method='scaled'."
        )
    order, rank = cached(study, "target ranks", lambda: _ranks(train))
    tails = np.array([1 - level, 1 + level]) / 2
    blocks = forest.map_rows(
        _block, rows, members, order, rank, tails,
        n_jobs=study.n_jobs, label="Finding quantiles", row_wise=True, **members.cost(forest),
    )  # fmt: skip
    found = join_blocks(blocks, len(rows))
    lower, upper = (np.take_along_axis(train.observed, found[:, side], axis=0) for side in (0, 1))
    return Bounds(forest.predict(rows, study.n_jobs), lower, upper)


def _ranks(train: Rows) -> tuple[Indices2, Indices2]:
    """(targets, rows) each: the rows in ascending order, and each row's place in it."""
    order = np.argsort(train.observed.T)
    return order.astype(np.uint32, order="C"), np.argsort(order).astype(np.uint32, order="C")


def _block(
    forest: Forest, members: LeafMembers, order: Indices2, rank: Indices2, tails: Floats, rows: Rows
) -> Ints:
    """(rows, 2, targets) the training rows at the quantiles."""
    shared = (*leaves_and_votes(forest, rows), members.firsts, members.members, members.shares)
    each = [weighted_quantiles(*shared, *ranks, tails) for ranks in zip(order, rank, strict=True)]
    return np.stack(each, axis=-1)
