"""One row for each split, and the training rows on each side of it."""

from typing import Any

import numpy as np
import pandas as pd

from forest_lens.analyses.regions import label_sets, splits_on
from forest_lens.analyses.study import Study, in_bag, training_rows
from forest_lens.analyses.tree_passes import map_trees, starts_of, sum_at_nodes
from forest_lens.data import Rows
from forest_lens.forest import Forest
from forest_lens.kernels import node_rows
from forest_lens.kernels.types import Counts2, Floats, Ints
from forest_lens.limits import require_memory
from forest_lens.parallel import join_blocks


def splits(study: Study) -> pd.DataFrame:
    """Every split in the model, as a DataFrame.

    The columns are `tree`, `node` (the model's own number), `depth`, `feature`, `threshold`,
    `levels`, `missing_left`, `gain` and `cover`. A row goes left when its value is at most
    `threshold` (for XGBoost, below it) or its level is in `levels`.
    An infinite threshold parts missing values from present ones. `gain` is the split's gain
    within its own tree.

    With training rows there are also `n_left` and `n_right`, the distinct in-bag rows on each
    side, and `value_left` and `value_right`, the data values next to the cut. A threshold lies
    between these, and may be far from both.

    Examples:
        >>> lens.splits().query("depth == 0")["feature"].isin(["A", "B"]).all()
        np.True_
    """
    forest, trees = study.forest, study.forest.trees
    require_memory(
        60.0 * len(trees.nodes), "The table of splits", "Use `split_map` on a few features"
    )
    nodes = np.flatnonzero(trees.is_split)
    records = trees.nodes[nodes]
    columns = {
        "tree": trees.tree_of(nodes),
        "node": trees.number_of(nodes),
        "depth": trees.depth[nodes].astype(np.int64),
        "feature": forest.schema.names.take(records["feature"]),
        "threshold": trees.shown_threshold(nodes),
        "levels": pd.Series(_levels_going_left(forest, nodes), dtype=object),
        "missing_left": records["missing_left"],
        "gain": trees.gain[nodes],
        "cover": trees.cover[nodes],
    }
    if study.train is not None:
        size = node_sizes(study)
        columns["n_left"], columns["n_right"] = size[records["left"]], size[records["left"] + 1]
        columns["value_left"], columns["value_right"] = beside_cuts(forest, nearest(study), nodes)
    return pd.DataFrame(columns, copy=False)


def _levels_going_left(forest: Forest, nodes: Ints) -> Any:
    levels = np.full(len(nodes), None)
    positions = [j for j, feature in enumerate(forest.schema.features) if feature.levels]
    for position, own in zip(positions, splits_on(forest, positions), strict=True):
        feature = forest.schema.features[position]
        labels = feature.decode(np.arange(feature.n_codes - 1.0))
        goes_left = forest.trees.left_levels(own, feature.n_codes)[:, :-1]
        levels[np.searchsorted(nodes, own)] = label_sets(labels, goes_left)
    return levels


def node_sizes(study: Study) -> Ints:
    """(nodes) the number of distinct in-bag training rows."""
    forest, train, bag = study.forest, training_rows(study), in_bag(study)
    if forest.trees.size is not None:
        return forest.trees.size.astype(np.int64)
    counted = (bag.row_weights > 0).astype(np.float64)[:, None]
    parts = map_trees(
        sum_at_nodes, forest, train, bag.counts, node_rows.IN_BAG, counted,
        n_jobs=study.n_jobs, label="Counting rows",
    )  # fmt: skip
    return join_blocks(parts, len(forest.trees.nodes))[:, 0].astype(np.int64)


def nearest(study: Study, n_trees: int | None = None) -> Floats:
    """The in-bag values nearest to the cuts in the first `n_trees` trees, for `beside_cuts`."""
    forest, bag = study.forest, in_bag(study)
    parts = map_trees(
        _nearest, forest, training_rows(study), bag.counts, bag.row_weights,
        n_jobs=study.n_jobs, label="Finding values beside cuts", n_trees=n_trees,
    )  # fmt: skip
    return join_blocks(parts, int(forest.trees.starts[n_trees or -1]))


def _nearest(forest: Forest, rows: Rows, bags: Counts2, weights: Floats, run: slice) -> Floats:
    return node_rows.nearest_to_cuts(
        forest.trees.nodes, forest.trees.sets, starts_of(forest, run), rows.matrix,
        forest.is_plain(rows), bags[run], weights,
    )  # fmt: skip


def beside_cuts(forest: Forest, nearest_values: Floats, nodes: Ints) -> tuple[Floats, Floats]:
    """The greatest value left of each cut and the least to its right; NaN where there is none."""
    records = forest.trees.nodes[nodes]
    sides = nearest_values[[records["left"], records["left"] + 1]]
    sides[np.isneginf(sides) | (records["level_set"] > 0)] = np.nan
    return sides[0], 0.0 - sides[1]
