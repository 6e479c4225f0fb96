"""Predictions for rows whose values have been changed, in the user's own columns.

Kernels answer where the trees read those columns. Where a pipeline's step comes between, the
column is changed and the step is run.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forest_lens.arrays import Floats2, Floats3, Floats4, Indices
from forest_lens.core.forest import Forest
from forest_lens.core.given_columns import GivenColumns
from forest_lens.core.model import Model
from forest_lens.core.quiet import quietly
from forest_lens.core.rows import Rows
from forest_lens.core.schema import FeatureKeys
from forest_lens.kernels import permutation
from forest_lens.kernels.permutation import REPEATS_AT_ONCE
from forest_lens.study.evidence import background_rows
from forest_lens.study.study import Study

#: Of the lens's own rows, at most this many are averaged over where every change runs a step.
_MAX_OWN_ROWS = 10_000
#: Changed rows go through a step about this many at a time.
_BATCH_CELLS = 2_000_000
#: What a step costs a row and column, in steps down a tree.
_STEPS_A_CELL = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ThroughSteps(Model):
    """A forest behind pipeline steps that are not folded into it, as a model of `columns`."""

    forest: Forest
    columns: GivenColumns

    @property
    def n_outputs(self) -> int:
        return self.forest.n_outputs

    @property
    def steps(self) -> float:
        return self.forest.steps + _STEPS_A_CELL * len(self.schema)

    def raw(self, rows: Rows) -> Floats2:
        with quietly():
            matrix, _ = self.forest.schema.encode(self.columns.table(rows.matrix))
        return self.forest.raw(replace(rows, matrix=matrix))


def in_users_columns(study: Study, rows: Rows, features: FeatureKeys = None) -> tuple[Model, Rows]:
    """The model on which to change `features`, by default all, and `rows` in its columns.

    A step's output can be changed too, but only when it is asked for by its own name.
    """
    forest = study.forest
    if rows.given is None or forest.schema.prepare is None:
        return forest, rows
    columns, matrix = GivenColumns.of(rows.given)
    inputs = set(columns.schema.names) - set(forest.schema.prepare.untouched)
    asked = _names(features)
    if asked and all(name in forest.schema.names and name not in inputs for name in asked):
        return forest, rows
    shared = {name: getattr(forest, name) for name in ("source", "targets", "objective")}
    notes = {**forest.notes, "features": "the original columns, sent through the pipeline's steps"}
    model = ThroughSteps(
        **shared, notes=notes, schema=columns.schema, forest=forest, columns=columns
    )
    return model, replace(rows, matrix=matrix, given=None)


def rows_to_average(study: Study, X: Any, features: FeatureKeys) -> tuple[Model, Rows]:
    """`in_users_columns` for `X` or else the lens's own rows, which may then be sampled."""
    model, rows = in_users_columns(study, background_rows(study, X), features)
    return model, rows if X is not None or model is study.forest else rows.sample(_MAX_OWN_ROWS, 0)


def _names(features: Any) -> list[Hashable]:
    several = isinstance(features, Iterable) and not isinstance(features, str)
    return [] if features is None else list(features) if several else [features]


def raw_when_set(model: Model, rows: Rows, settings: Sequence[Mapping[int, Any]]) -> Floats3:
    """(settings, rows, raw outputs) for one block. A setting gives values by feature's position."""
    raw = np.empty((len(settings), len(rows), model.n_outputs))
    at_once = max(_BATCH_CELLS // rows.matrix.size, 1)
    for first in range(0, len(settings), at_once):
        batch = settings[first : first + at_once]
        copies = rows[np.tile(np.arange(len(rows)), len(batch))]
        for copy, setting in zip(np.split(copies.matrix, len(batch)), batch, strict=True):
            for position, values in setting.items():
                copy[:, position] = values
        raw[first : first + at_once] = model.raw(copies).reshape(len(batch), len(rows), -1)
    return raw


def raw_changes(
    model: Model, rows: Rows, values: Floats3, group_of: Indices, n_groups: int
) -> Floats4:
    """(rows, repeats, groups, raw outputs) the change when one group takes its other `values`.

    `values` is (rows, repeats, features), with at most `REPEATS_AT_ONCE` repeats.
    """
    change = np.zeros((len(rows), values.shape[1], n_groups, model.n_outputs))
    if isinstance(model, Forest):
        trees, laid_out = model.trees, versions(rows.matrix, values)
        plain = model.schema.all_numeric and not np.isnan(laid_out.min())
        permutation.changes(
            trees.nodes, trees.sets, trees.roots, trees.value, model.first_output, laid_out,
            group_of, plain, rows.bags, change,
        )  # fmt: skip
        if len(rows.bags):
            change *= model.out_of_bag_factor(rows)[:, None, None, None]
        return change
    unchanged = model.raw(rows)
    repeated = np.broadcast_to(rows.matrix[:, None], values.shape)
    for group in range(n_groups):
        members = np.flatnonzero(group_of == group).tolist()
        if not np.array_equal(values[..., members], repeated[..., members], equal_nan=True):
            settings = [{j: repeat[:, j] for j in members} for repeat in values.swapaxes(0, 1)]
            change[:, :, group] = (raw_when_set(model, rows, settings) - unchanged).swapaxes(0, 1)
    return change


def versions(matrix: Floats2, values: Floats3) -> Floats2:
    """Rows and their other `values` (rows, repeats, features), as the kernels lay them out."""
    permuted = np.repeat(matrix[:, :, None], REPEATS_AT_ONCE, axis=2)
    permuted[:, :, : values.shape[1]] = values.swapaxes(1, 2)
    return np.hstack([matrix, permuted.reshape(len(matrix), -1)])
