"""The rise in loss when rows take some of their values from other rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forest_lens.data import Rows
from forest_lens.forest import Forest
from forest_lens.kernels import permutation
from forest_lens.kernels.permutation import REPEATS_AT_ONCE
from forest_lens.kernels.types import Floats, Floats2, Floats3, Indices, Indices2
from forest_lens.limits import require_memory
from forest_lens.losses import Loss
from forest_lens.parallel import map_blocks, spans

#: (rows, repeats, groups) the row that gives each row its values. One entry on the last axis
#: serves all the groups.
Donors = NDArray[np.uint32]
#: The positions of the features in each group, by the group's name.
Groups = Mapping[Hashable, Sequence[int]]


@dataclass(frozen=True, eq=False)
class _Block:
    """Rows, and their own and permuted values as `kernels.permutation` lays them out."""

    rows: Rows
    versions: Floats2
    n_repeats: int


@dataclass(frozen=True, eq=False)
class _Job:
    """`tree_shares` is given where each tree is scored on its own."""

    loss: Loss
    group_of: Indices
    n_groups: int
    plain: bool
    tree_shares: Floats | None


def shuffle(weights: Floats, n_repeats: int, rng: np.random.Generator) -> Indices2:
    """(rows, repeats) the row that gives its values to each row.

    Rows give in proportion to their weight, so equal weights make each repeat a permutation.
    """
    require_memory(4.0 * len(weights) * n_repeats, "The shuffles", "Use fewer repeats")
    ends = np.cumsum(weights)
    donors = np.empty((len(weights), n_repeats), np.uint32)
    for repeat in range(n_repeats):
        places = (np.arange(len(ends)) + rng.uniform(0.01, 0.99)) * (ends[-1] / len(ends))
        donors[:, repeat] = rng.permutation(np.searchsorted(ends, places))
    return donors


def mean_rise(
    forest: Forest,
    rows: Rows,
    groups: Sequence[Sequence[int]],
    donors: Donors,
    loss: Loss,
    per_tree: bool,
    n_jobs: int | None,
) -> tuple[Floats, Floats]:
    """For each group, the weighted mean rise in loss and its standard error.

    The groups must cover the features. A row bears on the mean twice, as the row scored and as a
    donor, so the variance is clustered both ways (Cameron, Gelbach and Miller).
    """
    group_of = np.empty(len(forest.schema), np.uint32)
    for group, positions in enumerate(groups):
        group_of[list(positions)] = group
    shares = _tree_shares(forest, rows) if per_tree else None
    job = _Job(loss, group_of, len(groups), forest.is_plain(rows), shares)
    tally = _Tally(len(rows), len(groups), donors.shape[2])
    scratch = 80.0 * len(group_of) + 24.0 * REPEATS_AT_ONCE * len(groups) * len(forest.responses)
    blocks = spans(len(rows), forest.trees.steps * 5 * min(donors.shape[1], 8), scratch)
    for first in range(0, donors.shape[1], REPEATS_AT_ONCE):
        some = donors[:, first : first + REPEATS_AT_ONCE]
        rises = map_blocks(
            _rise_per_tree if per_tree else _rise_of_forest,
            (forest, job),
            blocks,
            cut=lambda block, some=some: _cut(rows, some, group_of, block),  # type: ignore[misc]
            n_jobs=n_jobs,
            label="Permuting",
        )
        for block, rise in zip(blocks, rises, strict=True):
            tally.add(block, some[block], rows.weights[block], rise)
    return tally.mean_and_error()


def _cut(rows: Rows, donors: Donors, group_of: Indices, block: slice) -> _Block:
    own, given = rows[block], donors[block]
    if given.shape[2] == 1:
        values = rows.matrix[given[:, :, 0]]
    else:
        values = rows.matrix[given[:, :, group_of], np.arange(len(group_of))]
    return _Block(own, versions(own.matrix, values), given.shape[1])


def versions(matrix: Floats2, values: Floats3) -> Floats2:
    """Rows and their other `values` (rows, repeats, features), as the kernels lay them out."""
    permuted = np.repeat(matrix[:, :, None], REPEATS_AT_ONCE, axis=2)
    permuted[:, :, : values.shape[1]] = values.swapaxes(1, 2)
    return np.hstack([matrix, permuted.reshape(len(matrix), -1)])


class _Tally:
    """Sums of weighted rises: by the rows that they involve, and over single shuffled rows."""

    def __init__(self, n_rows: int, n_groups: int, n_donor_sets: int) -> None:
        require_memory(8.0 * n_rows * n_groups, "The standard errors", "Score fewer rows")
        self._rise, self._weight = np.zeros((n_rows, n_groups)), np.zeros((n_rows, n_donor_sets))
        self._moments = np.zeros((3, n_groups))

    def add(self, block: slice, donors: Donors, weights: Floats, rise: Floats3) -> None:
        weights = np.broadcast_to(weights[:, None, None], donors.shape)
        weighted = weights * rise
        for total, part in ((self._rise, weighted), (self._weight, weights)):
            total[block] += part.sum(axis=1)
            cells = donors.astype(np.intp) * total.shape[1] + np.arange(total.shape[1])
            np.add.at(total.reshape(-1), cells.ravel(), part.ravel())
        for moment, terms in enumerate((weighted**2, weighted * weights, weights**2)):
            self._moments[moment] += terms.sum(axis=(0, 1))

    def mean_and_error(self) -> tuple[Floats, Floats]:
        total = self._weight.sum(axis=0) / 2
        mean = self._rise.sum(axis=0) / 2 / total
        self._rise -= self._weight * mean
        by_row = np.einsum("rg,rg->g", self._rise, self._rise)
        counted_twice = self._moments[0] - 2 * mean * self._moments[1] + mean**2 * self._moments[2]
        # The part counted twice is about half at most, but with few rows it can exceed the whole.
        scatter = np.maximum(by_row - counted_twice, by_row / 4)
        n_rows = len(self._rise)
        return mean, np.sqrt(scatter * (n_rows / (n_rows - 1) if n_rows > 1 else np.nan)) / total


def _rise_of_forest(forest: Forest, job: _Job, block: _Block) -> Floats3:
    """(rows, repeats, groups) the rise in each row's loss."""
    trees, rows = forest.trees, block.rows
    raw = np.zeros((len(rows), block.n_repeats, job.n_groups, forest.n_outputs))
    permutation.changes(
        trees.nodes, trees.sets, trees.roots, trees.value, forest.first_output, block.versions,
        job.group_of, job.plain, rows.bags, raw,
    )  # fmt: skip
    if len(rows.bags):
        raw *= forest.out_of_bag_factor(rows)[:, None, None, None]
    moved, own = raw.any(axis=3), forest.raw(rows)
    raw += own[:, None, None]
    before = forest.row_losses(job.loss, rows.observed, forest.link.inverse(own))
    after = forest.row_losses(job.loss, rows.observed[:, None, None], forest.link.inverse(raw))
    # Rounding must not give an unused feature a trace of importance.
    return np.where(moved, after - before[:, None, None], 0.0)


def _tree_shares(forest: Forest, rows: Rows) -> Floats:
    """(trees) factors that turn a mean over all rows into the mean of each tree's own mean."""
    scored = np.ones(len(forest.trees))
    if len(rows.bags):
        scored = np.array([rows.weights @ (bag == 0) for bag in rows.bags]) / rows.weights.sum()
    weights = forest.tree_weights * (scored > 0)
    shares: Floats = weights / weights.sum() / np.where(scored > 0, scored, 1.0)
    return shares


def _rise_per_tree(forest: Forest, job: _Job, block: _Block) -> Floats3:
    """(rows, repeats, groups) the rise in each tree's own loss, summed with the trees' shares."""
    trees, rows = forest.trees, block.rows
    assert job.tree_shares is not None
    start = forest.start(rows)
    own_leaf, everyone = np.zeros(len(rows), np.uint32), np.arange(len(rows), dtype=np.uint32)

    def losses(tree: int, which: Indices, leaves: Indices) -> Floats:
        raw = trees.value.take(leaves, axis=0) / forest.tree_weights[tree]
        raw += start if len(start) == 1 else start[which]
        return forest.row_losses(job.loss, rows.observed.take(which, 0), forest.link.inverse(raw))

    rise = np.zeros((len(rows), block.n_repeats, job.n_groups))
    for tree, root in enumerate(trees.roots.tolist()):
        scored = everyone[rows.bags[tree] == 0] if len(rows.bags) else everyone
        moved = permutation.changed_leaves(
            trees.nodes, trees.sets, root, block.versions, job.group_of, job.n_groups, job.plain,
            scored, own_leaf,
        )  # fmt: skip
        before, after = losses(tree, everyone, own_leaf), losses(tree, moved["row"], moved["node"])
        permutation.add_rises(moved, before, after, job.tree_shares[tree], rise)
    return rise
