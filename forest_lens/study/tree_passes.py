"""Passes that send all the rows down a few trees at a time, so that memory stays small."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from forest_lens.arrays import Counts2, Floats2, Indices
from forest_lens.core.forest import Forest
from forest_lens.core.parallel import map_blocks, spans
from forest_lens.core.rows import Rows
from forest_lens.kernels import node_rows

_Part = TypeVar("_Part")


def map_trees(
    function: Callable[..., _Part],
    forest: Forest,
    rows: Rows,
    *shared: Any,
    n_jobs: int | None,
    label: str,
    n_trees: int | None = None,
) -> Iterator[_Part]:
    """Yield `function(forest, rows, *shared, run)` for runs of the first `n_trees` trees."""
    trees = forest.trees
    n_nodes = len(trees.nodes) / len(trees)
    steps = len(rows) * trees.steps / len(trees) + 10 * n_nodes
    runs = spans(n_trees or len(trees), steps, 24.0 * len(rows) + 16 * n_nodes * forest.n_outputs)
    return map_blocks(function, (forest, rows, *shared), runs, n_jobs=n_jobs, label=label)


def starts_of(forest: Forest, run: slice) -> Indices:
    """The roots of a run of trees, and then the end of the last."""
    return forest.trees.starts[run.start : run.stop + 1]


def nodes_of(forest: Forest, run: slice) -> slice:
    return slice(int(forest.trees.starts[run.start]), int(forest.trees.starts[run.stop]))


def sum_at_nodes(
    forest: Forest, rows: Rows, bags: Counts2, counting: int, columns: Floats2, run: slice
) -> Floats2:
    """(nodes of the run, columns) sums over the rows that reach each node."""
    return node_rows.sum_at_nodes(
        forest.trees.nodes, forest.trees.sets, starts_of(forest, run), rows.matrix,
        forest.is_plain(rows), bags[run], counting, columns,
    )  # fmt: skip
