"""The one model form that every analysis reads."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from forest_lens.data import Rows, Target, read_rows
from forest_lens.kernels import layout, predict
from forest_lens.kernels.types import Counts2, Floats, Floats2, Floats3, Indices, Indices2
from forest_lens.losses import CRITERION_LOSSES, IDENTITY, Columns, Link, Loss
from forest_lens.parallel import PIECES, join_blocks, map_blocks, n_workers, spans
from forest_lens.schema import Schema
from forest_lens.trees import Trees

_Part = TypeVar("_Part")

_ROWS_TO_REPAY_CACHE = 500


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forest:
    """A tree ensemble in the user's own columns.

    raw output = `base` + the row's offset + the sum of the reached leaves' values
    response = `link.inverse` of the raw output

    Attributes:
        source: The kind of model that this was read from.
        base: (raw outputs).
        offset_replaces_base: Whether a user's offset stands in for `base`, as in XGBoost.
        loss: The loss that the model was fitted to minimise.
        averaged: Whether each round of trees estimates the target on its own, as in a random
            forest, and does not correct the rounds before it.
        tree_weights: (trees) the factor in a tree's values: its share of an average, or its
            learning rate. Dividing by it recovers the tree's own prediction.
        first_output: (trees) the first of the consecutive raw outputs that a tree adds to.
        rounds: (trees) ascending; the trees of a round cover all the outputs together.
        cover_means: What `trees.cover` measures, in words.
        gain_means: What `trees.gain` measures, in words.
        leaves_are_means: Whether a leaf's own value is the weighted mean of its in-bag targets.
        bags: (trees, training rows) how often each tree drew each row, if that is known. Without
            bags, `trees.size` promises that every tree saw every training row.
        size_tolerance: The share of rows by which `trees.size` may be wrong where values are
            missing, for sources that count them wrongly.
        why_no_bags: Completes "The model has no out-of-bag rows, because".
        notes: What every result's `.about` should say about how the model was read.
    """

    source: str
    trees: Trees
    schema: Schema
    targets: tuple[Target, ...]
    base: Floats
    offset_replaces_base: bool = False
    link: Link = IDENTITY
    loss: Loss
    averaged: bool
    tree_weights: Floats
    first_output: Indices
    rounds: Indices
    cover_means: str
    gain_means: str
    leaves_are_means: bool = False
    bags: Counts2 | None = None
    size_tolerance: float = 0.0
    why_no_bags: str = "it does not record which rows each tree saw"
    notes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        trees = self.trees
        per_tree: list[Any] = [self.tree_weights, self.first_output, self.rounds]
        per_tree += [] if self.bags is None else [self.bags]
        for array in (self.base, *per_tree):
            array.setflags(write=False)
        if any(len(array) != len(trees) for array in per_tree) or len(trees) == 0:
            raise ValueError("The model has no trees, or its figures do not match their number.")
        if self.first_output.max() + trees.value.shape[1] > self.n_outputs:
            raise ValueError("A tree adds to an output that the model does not have.")
        set_bytes = np.array([-(-feature.n_codes // 8) for feature in self.schema.features])
        node = layout.first_invalid_node(trees.nodes, trees.sets, trees.starts, set_bytes)
        if node >= 0:
            raise ValueError(f"Node {node} of the model is not valid; the model may be corrupt.")

    @property
    def n_outputs(self) -> int:
        """The number of raw outputs."""
        return len(self.base)

    @property
    def n_rounds(self) -> int:
        return int(self.rounds[-1]) + 1

    @property
    def is_classifier(self) -> bool:
        return self.targets[0].classes is not None

    @cached_property
    def responses(self) -> pd.Index:
        """The name of each column of the response: a target's name, or a class label."""
        names: list[Hashable] = []
        for target in self.targets:
            if target.classes is None:
                names.append(target.name)
            elif len(self.targets) == 1:
                names.extend(target.classes)
            else:
                names.extend(f"{target.name}={label}" for label in target.classes)
        return pd.Index(names, tupleize_cols=False)

    @property
    def outputs(self) -> pd.Index:
        """The name of each raw output. Two classes may share one, named after the second."""
        return self.responses[-self.n_outputs :]

    @cached_property
    def target_columns(self) -> list[slice]:
        """The columns of the response that belong to each target."""
        ends = np.cumsum([target.width for target in self.targets]).tolist()
        return [slice(end - t.width, end) for t, end in zip(self.targets, ends, strict=True)]

    @property
    def response_scale(self) -> str:
        """The scale of the response, in words."""
        return "probability" if self.is_classifier else "response"

    @property
    def raw_scale(self) -> str:
        """The scale of the raw output, in words."""
        return self.response_scale if self.link == IDENTITY else self.link.name

    def read(self, given: Any, name: str = "given") -> Rows:
        """Check rows that the user passed as `X`, `(X, y)` or `Data`; pass on our own."""
        if isinstance(given, Rows):
            return given
        rows = read_rows(given, name, self.schema, self.targets, self.n_outputs)
        if self.offset_replaces_base and rows.offset is not None:
            return replace(rows, offset=rows.offset - self.base)
        return rows

    def is_plain(self, rows: Rows) -> bool:
        """Whether kernels may route these rows by comparison alone."""
        return self.schema.all_numeric and rows.complete

    def map_rows(
        self,
        function: Callable[..., _Part],
        rows: Rows,
        *shared: Any,
        n_jobs: int | None,
        label: str,
        passes: float = 1.0,
        bytes_each: float = 0.0,
        row_wise: bool = False,
    ) -> Iterator[_Part]:
        """Yield `function(forest, *shared, block)` for blocks of `rows`, in order.

        `passes` is the work for a row, in predictions; `bytes_each` is its scratch memory.
        `row_wise` promises that no result is summed over rows, which allows one large block for
        each thread: every block has to pull all the trees through the processor's cache.
        """
        pieces = int(np.clip(len(rows) // _ROWS_TO_REPAY_CACHE, 2, PIECES))
        if row_wise and len(rows) > 1:
            pieces = n_workers(n_jobs)
        # Fetching a wide row from memory costs more than walking the trees with it.
        steps = passes * self.trees.steps + len(self.schema)
        blocks = spans(len(rows), steps, bytes_each, pieces)
        return map_blocks(
            function, (self, *shared), blocks, cut=rows.__getitem__, n_jobs=n_jobs, label=label
        )

    def predict(self, rows: Rows, n_jobs: int | None) -> Floats2:
        """(rows, response columns). Rows that carry bags get their out-of-bag prediction."""
        return self.link.inverse(self.predict_raw(rows, n_jobs))

    def predict_raw(self, rows: Rows, n_jobs: int | None) -> Floats2:
        """(rows, raw outputs), in blocks."""
        blocks = self.map_rows(Forest.raw, rows, n_jobs=n_jobs, label="Predicting", row_wise=True)
        return join_blocks(blocks, len(rows))

    def raw(self, rows: Rows) -> Floats2:
        """(rows, raw outputs) for one block. NaN for a row that is in every tree's bag."""
        trees = self.trees
        total = predict.sum_leaves(
            trees.nodes, trees.sets, trees.roots, trees.value, self.first_output, self.n_outputs,
            rows.matrix, self.is_plain(rows), rows.bags,
        )  # fmt: skip
        if len(rows.bags):
            total *= self.out_of_bag_factor(rows)[:, None]
        return total + self.start(rows)

    def start(self, rows: Rows) -> Floats2:
        """(rows or 1, raw outputs) the raw output before any tree."""
        return self.base[None] if rows.offset is None else self.base + rows.offset

    def out_of_bag_factor(self, rows: Rows) -> Floats:
        """(rows) scales a sum over a row's out-of-bag trees up to the whole forest."""
        unseen = np.einsum("t,tr->r", self.tree_weights, rows.bags == 0)
        factor: Floats = self.tree_weights.sum() / np.where(unseen > 0, unseen, np.nan)
        return factor

    def leaves(self, rows: Rows) -> Indices2:
        """(trees, rows) the node that each row of one block ends in."""
        trees = self.trees
        plain = self.is_plain(rows)
        return predict.reached_leaves(trees.nodes, trees.sets, trees.roots, rows.matrix, plain)

    def round_values(self, rows: Rows) -> Floats3:
        """(rounds, rows, raw outputs) what each round adds for one block, whatever the bags."""
        values: Floats3 = self.trees.value.take(self.leaves(rows), axis=0)
        if values.shape[0] == self.n_rounds and values.shape[2] == self.n_outputs:
            return values
        total = np.zeros((self.n_rounds, len(rows), self.n_outputs))
        for value, round_, first in zip(values, self.rounds, self.first_output, strict=True):
            total[round_, :, first : first + value.shape[1]] += value
        return total

    @cached_property
    def round_weights(self) -> Floats:
        """(rounds) each round's share of an averaged forest."""
        return np.bincount(self.rounds, self.tree_weights * (self.first_output == 0)).astype(float)

    def round_predictions(self, rows: Rows) -> Floats3:
        """(rounds, rows, response columns) each averaged round's own prediction of one block."""
        own = self.round_values(rows) / self.round_weights[:, None, None]
        return self.link.inverse(own + self.start(rows))

    def row_losses(self, loss: Loss, observed: Columns, predicted: Columns) -> Columns:
        """The loss of each row, averaged over targets. The last axis is the response's."""
        first, *others = (
            loss.per_row(observed[..., columns], predicted[..., columns])
            for columns in self.target_columns
        )
        return sum(others, first) / len(self.targets) if others else first

    def as_predicted(self, response: Floats2) -> Any:
        """A response, shaped as scikit-learn's `predict` or `predict_proba` would give it."""
        if not self.is_classifier:
            return response[:, 0] if len(self.targets) == 1 else response
        parts = [response[:, columns] for columns in self.target_columns]
        return parts[0] if len(parts) == 1 else parts


def bagged_forest(trees: Trees, criterion: str, **more: Any) -> Forest:
    """A forest of equal CART trees, whose values are already divided by their number."""
    n_trees = len(trees)
    measure = criterion.title() if criterion in ("gini", "poisson") else criterion.replace("_", " ")
    return Forest(
        trees=trees,
        base=np.zeros(trees.value.shape[1]),
        loss=CRITERION_LOSSES[criterion],
        averaged=True,
        tree_weights=np.full(n_trees, 1 / n_trees),
        first_output=np.zeros(n_trees, np.uint32),
        rounds=np.arange(n_trees, dtype=np.uint32),
        cover_means="weighted in-bag rows",
        gain_means=f"fall in {measure} impurity",
        **more,
    )
