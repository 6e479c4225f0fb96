"""The gain that single rows earn by being cut off from the rest."""

from dataclasses import dataclass

import numpy as np

from forest_lens.arrays import Counts2, Floats, Floats2
from forest_lens.core.forest import Forest
from forest_lens.core.rows import Rows
from forest_lens.kernels import node_rows
from forest_lens.study.study import Study, in_bag, training_rows
from forest_lens.study.tree_passes import map_trees, starts_of

# A cut isolates its rows if they are few, and the node holds at least this many times as many.
_FEW, _MIN_RATIO = 3, 4.0


@dataclass(frozen=True, eq=False)
class _Pulls:
    bags: Counts2
    weights: Floats
    target: Floats2
    few: int


def isolation_gain(study: Study) -> np.ndarray:
    """(features, training rows) the gain per tree from cutting each row off on each feature.

    In a fully grown forest most splits isolate a row, but only those near the root gain much.
    """
    forest = study.forest
    train = training_rows(study)
    bag = in_bag(study)
    link = forest.link
    target = train.observed if link.transform is None else link.transform(train.observed)
    pulls = _Pulls(
        bag.counts, bag.row_weights, np.ascontiguousarray(target), few_rows(forest, train)
    )
    credit = np.zeros((len(forest.schema), len(train)), np.float32)
    for cells, gain in map_trees(
        _credits, forest, train, pulls, n_jobs=study.n_jobs, label="Auditing"
    ):
        np.add.at(credit.reshape(-1), cells, gain)
    return credit


def few_rows(forest: Forest, train: Rows | None) -> int:
    """Three rows, or a little more than the smallest leaf if the model allows none so small."""
    trees = forest.trees
    first = slice(0, int(trees.starts[min(len(trees), 10)]))
    smallest = float((trees.cover if trees.size is None else trees.size)[first].min())
    if trees.size is None and train is not None:
        smallest *= len(train) / trees.cover[0]
    return max(int(1.1 * smallest) + _FEW - 1, _FEW)


def _credits(
    forest: Forest, train: Rows, pulls: _Pulls, run: slice
) -> tuple[np.ndarray, np.ndarray]:
    trees = forest.trees
    row, feature, gain = node_rows.isolation_credits(
        trees.nodes, trees.sets, starts_of(forest, run), trees.gain, train.matrix,
        forest.is_plain(train), pulls.bags[run], pulls.weights, pulls.target, pulls.few,
        _MIN_RATIO,
    ).T  # fmt: skip
    return (feature * len(train) + row).astype(np.intp), (gain / len(trees)).astype(np.float32)
