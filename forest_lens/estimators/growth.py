"""Bags drawn, and trees grown on them in blocks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forest_lens.estimators.columns import Columns
from forest_lens.estimators.gathering import Gathering, Grown
from forest_lens.kernels import choosing, growing, ordering, pruning, screening, splitting
from forest_lens.kernels.types import NODE, Counts, Floats, Ints, Masks
from forest_lens.limits import require_memory
from forest_lens.parallel import map_blocks, n_workers, spans

_STEPS_A_VISIT = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Bootstrap:
    """How bags are drawn: `n_draws` times from `n_units` rows or groups, with replacement.

    Attributes:
        unit: (rows) the unit of each row. `n_units` marks rows of no weight, which are never drawn.
    """

    unit: Ints
    n_units: int
    n_draws: int

    def draw(self, rng: np.random.Generator) -> Counts:
        drawn = np.bincount(rng.integers(self.n_units, size=self.n_draws), None, self.n_units + 1)
        return np.minimum(drawn, np.iinfo(np.uint16).max).astype(np.uint16).take(self.unit)


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """All that a worker needs to grow any tree of a forest.

    Attributes:
        target: (rows) numbers, or the positions of classes.
        n_classes: 0 for regression.
        rules: One `growing.RULES` record.
        balance_bags: Whether each bag's classes are reweighted to be equally common.
    """

    ranks: NDArray[Any]
    features: choosing.Features
    target: Floats
    weights: Floats
    n_classes: int
    rules: growing.Rules
    ccp_alpha: float
    bootstrap: Bootstrap | None
    balance_bags: bool
    seed: int

    @property
    def gain_factor(self) -> float:
        """Two classes are grown as the numbers 0 and 1, whose variance is half their Gini index."""
        return 2.0 if self.n_classes == 2 and self.rules["n_labels"][0] == 1 else 1.0


def grow(
    plan: Plan, columns: Columns, n_trees: int, n_jobs: int | None, onto: Gathering | None = None
) -> Grown:
    """A forest of `n_trees`, starting with those in `onto`. A tree depends on its number alone."""
    forest = onto or Gathering()
    trees = range(forest.n_trees, n_trees)
    n_rows = len(plan.target)
    steps = _STEPS_A_VISIT * n_rows * np.log2(n_rows + 1) * (plan.rules["max_features"][0] + 2)
    # Blocks wait in memory for their turn, so each is a small part of the forest.
    blocks = spans(len(trees), steps, bytes_each=800 * n_rows, pieces=4 * n_workers(n_jobs))
    for part in map_blocks(
        _grow_block, (plan,), blocks, cut=trees.__getitem__, n_jobs=n_jobs, label="Growing trees"
    ):
        nodes, below, above = part["nodes"], part.pop("below"), part.pop("above")
        cuts = np.flatnonzero(np.isfinite(nodes["threshold"]))
        nodes = part["nodes"] = np.require(nodes, requirements="W")
        nodes["threshold"][cuts] = columns.between(nodes["feature"][cuts], below[cuts], above[cuts])
        forest.add([part], n_trees)
    return forest.arrays()


def _grow_block(plan: Plan, trees: range) -> Grown:
    parts = []
    for tree in trees:
        rng = np.random.default_rng([plan.seed, tree])
        bag = None if plan.bootstrap is None else plan.bootstrap.draw(rng)
        weights = plan.weights if bag is None else plan.weights * bag
        if plan.balance_bags:
            weights = weights * balancing(
                plan.target, np.ones(len(weights)) if bag is None else bag
            )
        one = _grow_tree(plan, weights, rng.bit_generator.random_raw(1))
        parts.append(one if bag is None else one | {"bags": bag[None]})
    block = Gathering()
    block.add(parts, len(parts))
    return block.arrays()


def balancing(target: Floats, weights: NDArray[Any]) -> Floats:
    """(rows) factors that give every class present the same total weight."""
    labels = target.astype(np.intp)
    totals = np.bincount(labels, weights)
    even = totals.sum() / np.count_nonzero(totals)
    factors: Floats = np.divide(even, totals, out=np.zeros(len(totals)), where=totals > 0)
    return factors[labels]


def _grow_tree(plan: Plan, weights: Floats, seed: Masks) -> Grown:
    rows = np.flatnonzero(weights > 0).astype(np.uint32)
    rules = plan.rules.copy()
    rules["least_gain"] /= plan.gain_factor
    n_leaves = max(len(rows) // int(rules["least_leaf"][0]), 1)
    n_labels, set_bytes = int(rules["n_labels"][0]), int(plan.features["set_bytes"].max())
    remedy = "Drop columns that name single rows, or raise `min_samples_leaf`"
    require_memory(n_leaves * set_bytes, "One tree's sets of levels", remedy)
    require_memory(16 * n_leaves * n_labels, "One tree's class shares", "Merge rare classes")
    # Room for the largest possible tree. Pages that stay untouched take no memory.
    nodes, facts = np.empty(2 * n_leaves, NODE), np.empty(2 * n_leaves, growing.FACTS)
    value, sets = np.empty((2 * n_leaves, n_labels)), np.zeros(1 + n_leaves * set_bytes, np.uint8)
    short, long = (
        plan.ranks if plan.ranks.dtype == kind else np.empty((0, 0), kind)
        for kind in (np.uint16, np.int32)
    )
    scratch = _scratch(len(rows), n_labels, 8 * set_bytes, int(rules["max_features"][0]))
    n_nodes, n_bytes = growing.grow_tree(
        short, long, plan.features, plan.target, weights, rules, seed, rows, nodes, facts, value,
        sets, np.empty(n_leaves, np.int64), np.arange(len(plan.features)), *scratch,
    )  # fmt: skip
    facts, value = facts[:n_nodes], value[:n_nodes]
    if plan.n_classes and n_labels == 1:
        value = np.hstack([1 - value, value][: plan.n_classes])
    tree = {
        "nodes": nodes[:n_nodes],
        "value": value,
        "gain": facts["gain"] * (plan.gain_factor / facts["cover"][0]),
        **{name: facts[name] for name in ("cover", "size", "below", "above")},
    }
    if plan.ccp_alpha > 0:
        tree = _prune(tree, plan.ccp_alpha)
    return tree | {"sets": sets[:n_bytes], "starts": np.array([0, len(tree["nodes"])], np.uint32)}


def _scratch(n_rows: int, n_labels: int, n_levels: int, n_drawn: int) -> tuple[NDArray[Any], ...]:
    """The last arguments of `growing.grow_tree`."""
    room = n_rows + ordering.PADDING
    return (
        _entries(2 * room),
        np.zeros(2 * room, np.int32),
        np.empty(room, np.int32),
        np.arange(room, dtype=np.int32),
        np.empty(room, np.int32),
        *np.empty((2, room), np.int64),
        np.zeros(ordering.N_COUNTERS, np.int32),
        np.empty(n_labels, splitting.CLASS),
        np.empty(n_levels, splitting.LEVEL),
        np.empty(n_levels + 1, np.int64),
        _entries(n_drawn * screening.N_SLOTS),
        np.empty(n_drawn, screening.SCREEN),
    )


def _entries(length: int) -> NDArray[Any]:
    """Entries that never straddle two cache lines."""
    size = ordering.ENTRY.itemsize
    space = np.empty((length + 1) * size, np.uint8)
    return space[-space.ctypes.data % size :][: length * size].view(ordering.ENTRY)


def _prune(tree: Grown, ccp_alpha: float) -> Grown:
    """Breiman's cost-complexity pruning, on arrays with one entry a node."""
    is_split = pruning.splits_worth_keeping(tree["nodes"], tree["gain"], ccp_alpha)
    children = tree["nodes"]["left"][is_split]
    kept = np.sort(np.concatenate([[0], children, children + 1]))
    pruned, is_split = {name: array[kept] for name, array in tree.items()}, is_split[kept]
    nodes = pruned["nodes"]
    nodes[~is_split] = (np.inf, 0, 0, 0, True)
    nodes["left"] = np.where(is_split, np.searchsorted(kept, nodes["left"]), np.arange(len(kept)))
    pruned["gain"] *= is_split
    return pruned
