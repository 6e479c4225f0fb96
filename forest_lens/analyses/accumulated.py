"""Accumulated local effects: a feature's effect, from small changes to real rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forest_lens.analyses.correlation import Associations, associations, order_levels
from forest_lens.analyses.distribution import distribution, grid_for, points_table
from forest_lens.analyses.study import Study, about, background_rows
from forest_lens.data import Rows
from forest_lens.forest import Forest
from forest_lens.kernels import permutation
from forest_lens.kernels.types import Flags, Floats, Floats2, Ints
from forest_lens.results import About, Drawn, Result, choose_output, chosen_features
from forest_lens.schema import FeatureKeys


class AccumulatedEffects(Result):
    """Each feature's accumulated local effect, centred on zero.

    Attributes:
        table: `feature, value, level, output, effect`.
        distribution: `feature, value, level, share`: where the rows lie.
    """

    table: pd.DataFrame
    distribution: pd.DataFrame
    about: About

    title = "Accumulated local effects"
    guide = (
        "Each curve shows how the prediction differs from its average as the feature changes, "
        "pieced together from small changes to rows that really have such values. The grey strip "
        "shows where the data lie."
    )

    def summary(self) -> pd.DataFrame:
        """The lowest and highest point of each curve, widest first."""
        grouped = self.table.groupby(["feature", "output"], sort=False)["effect"]
        ends = grouped.agg(lowest="min", highest="max", range=np.ptp).reset_index()
        return ends.sort_values("range", ascending=False, kind="stable")

    def plot(
        self,
        features: FeatureKeys = None,
        *,
        output: Hashable = None,
        top: int = 12,
        ax: Any = None,
    ) -> Drawn:
        """Draw a panel for each feature, on a shared axis, with the strongest first.

        Args:
            features: The features to draw, by name; by default the `top` strongest.
            output: The class or target. By default all classes are drawn, or the second of two.
            top: How many features to draw by default.
            ax: The axes to draw on, for one feature.
        """
        from forest_lens.plots import effects, style

        table, scale, what = self.table, self.about["scale"], "probability"
        outputs = pd.Index(table["output"].unique())
        if output is not None or len(outputs) <= 2 or scale != "probability":
            shown = outputs[choose_output(outputs, output, self.about)]
            table, what = table[table["output"] == shown], style.quantity(shown, scale)
        names = chosen_features(self.summary()["feature"], features, top)
        label = f"Effect on predicted {what}"
        return effects.effect_panels(table, "effect", self.distribution, names, label, ax)


@dataclass(frozen=True, eq=False)
class _Ladder:
    """A feature's points, in the order in which its effect accumulates.

    Each step has the number of the point that it leads to. It leads from the point before, except
    that the step to a missing number leads from the point `anchor`.

    Attributes:
        points: Sorted matrix values, with any missing value last.
        order: The positions in `points` of a category's levels, in order; None for a number.
    """

    points: Floats
    order: Ints | None = None
    anchor: int = 0

    def _locate(self, values: Floats) -> tuple[Ints, Flags]:
        """The first point that is not below each value, or the last; and whether it is equal."""
        at = np.searchsorted(self.points, values).clip(max=len(self.points) - 1)
        return at, (self.points[at] == values) | (np.isnan(self.points[at]) & np.isnan(values))

    def moves(self, values: Floats) -> tuple[Floats2, Ints]:
        """The lower and the upper value that each row moves to, and the step that each tests.

        Both are (rows, 2). A row off the ladder stays as it is, and has step 0.
        """
        points, last = self.points, len(self.points) - 1
        at, is_point = self._locate(values)
        if self.order is None:
            n_numbers = np.count_nonzero(~np.isnan(points))
            step = np.where(is_point & (at == 0) & (n_numbers > 1), 1, at)
            step *= is_point | (values < points[at])
            lower = np.where(step < n_numbers, step - 1, self.anchor)
            ends, steps = np.column_stack([lower, step]), np.column_stack([step, step])
        else:
            rung = np.argsort(self.order)[at]
            ends = self.order[np.column_stack([rung - 1, rung + 1]).clip(0, last)]
            steps = np.column_stack([rung, (rung + 1) % len(points)]) * is_point[:, None]
        return np.where(steps > 0, points[ends], values[:, None]), steps

    def accumulate(self, rise: Floats2, weight: Floats) -> Floats2:
        """(points, outputs) from each step's weighted sum of rises, and its sum of weights."""
        # A row tests the whole of a number's step in two parts, so its weight came in twice.
        parts = 2 if self.order is None else 1
        mean = np.r_[0 * rise[:1], parts * rise[1:] / weight[1:, None]]
        effect: Floats2 = np.cumsum(mean, axis=0)
        if self.order is not None:
            return effect[np.argsort(self.order)]
        if np.isnan(self.points[-1]):
            effect[-1] = effect[self.anchor] + mean[-1]
        return effect

    def occupancy(self, values: Floats, weights: Floats) -> Floats:
        """(points) the weight of the rows, each shared between the points on either side of it."""
        points, size = self.points, len(self.points)
        at, is_point = self._locate(values)
        mass = np.bincount(at, weights * is_point, size)
        between = (values < points[at]) & (at > 0) & (self.order is None)
        at, values, weights = at[between], values[between], weights[between]
        upper = weights * (values - points[at - 1]) / (points[at] - points[at - 1])
        return mass + np.bincount(at, upper, size) + np.bincount(at - 1, weights - upper, size)


def accumulated_effects(
    study: Study,
    features: FeatureKeys = None,
    X: Any = None,
    grid: Any = 40,
    *,
    random_state: int | None = 0,
) -> AccumulatedEffects:
    """A feature's effect, from moving each row only as far as the nearest grid points (ALE).

    Each row is predicted at the grid points below and above its own value. The weighted mean
    differences are summed along the grid, and centred on the rows (Apley and Zhu). The effect is
    on the response scale. Unlike `partial_dependence`, it stays close to rows that exist when
    features are correlated; but an error in one step shifts the whole curve beyond it.

    A category's levels are first put in order of their likeness in the other features. A missing
    number is compared with the median, on the rows where it is missing.

    Args:
        features: One feature or several, by name or position; by default all.
        X: The rows to move; by default the training rows, or else the test rows.
        grid: As for `partial_dependence`. Rows beyond the grid are left out, and so is a point
            that has no rows between itself and the point before.
        random_state: The seed of the 20,000 rows that order the levels, if there are more.

    Examples:
        >>> effects = lens.accumulated_effects("A", grid=5)
        >>> effects.table.columns.tolist(), len(effects.table)
        (['feature', 'value', 'level', 'output', 'effect'], 5)
    """
    forest, schema = study.forest, study.forest.schema
    rows = background_rows(study, X)
    rows = rows if rows.weights.all() else rows[rows.weights > 0]
    alike = associations(schema, rows, random_state)
    ladders = {j: _ladder(alike, j, rows, grid) for j in schema.positions(features)}
    width = len(forest.responses)
    blocks = forest.map_rows(
        _rises,
        rows,
        ladders,
        n_jobs=study.n_jobs,
        label="Accumulated effects",
        passes=6,
        bytes_each=len(schema) * (80.0 + 48 * width),
    )
    ends = np.cumsum([len(ladder.points) for ladder in ladders.values()])
    sums = np.split(sum(blocks, np.zeros((ends[-1], width + 2))), ends[:-1])
    effects = []
    for ladder, total in zip(ladders.values(), sums, strict=True):
        effect = ladder.accumulate(total[:, :width], total[:, width])
        effects.append(effect - np.average(effect, axis=0, weights=total[:, -1]))
    table = points_table(
        schema,
        {j: ladder.points.repeat(width) for j, ladder in ladders.items()},
        output=forest.responses.take(np.tile(np.arange(width), ends[-1])),
        effect=np.concatenate(effects).ravel(),
    )
    ordered = any(ladder.order is not None for ladder in ladders.values())
    details = {"levels_ordered_on": alike.sample.name} if ordered else {}
    return AccumulatedEffects(
        table=table,
        distribution=distribution(schema, list(ladders), rows),
        about=about(study, rows, forest.response_scale, **details),
    )


def _ladder(alike: Associations, position: int, rows: Rows, grid: Any) -> _Ladder:
    feature, values = alike.schema.features[position], rows.matrix[:, position]
    points = np.unique(grid_for(alike.schema, position, rows, grid))
    missing = points[np.isnan(points) & np.isnan(values).any()]
    points, anchor = points[np.isfinite(points)], 0
    if feature.levels is not None:
        points = points[np.isin(points, values)]
    elif len(points):
        present = np.sort(values[(values >= points[0]) & (values <= points[-1])])
        up_to = np.searchsorted(present, points, side="right")
        kept = np.r_[len(present) > 0, np.diff(np.r_[0, up_to[1:]]) > 0]
        points, anchor = points[kept], int(np.searchsorted(up_to[kept], len(present) / 2))
    points = np.r_[points, missing]
    if len(points) == 0:
        raise ValueError(f"No row has a {feature.name!r} on the grid. Pass a `grid` that has rows.")
    order = None if feature.levels is None else order_levels(alike, position, points)
    return _Ladder(points, order, anchor)


def _rises(forest: Forest, ladders: Mapping[int, _Ladder], rows: Rows) -> Floats2:
    """For every point of every ladder: its step's weighted rises and weight, and its occupancy."""
    trees, n_features = forest.trees, len(forest.schema)
    moved, steps = np.repeat(rows.matrix[:, None], 2, axis=1), {}
    for j, ladder in ladders.items():
        moved[:, :, j], steps[j] = ladder.moves(rows.matrix[:, j])
    change = np.zeros((len(rows), 2, n_features, forest.n_outputs))
    permutation.changes(
        trees.nodes, trees.sets, trees.roots, trees.value, forest.first_output,
        versions(rows.matrix, moved), np.arange(n_features, dtype=np.uint32),
        forest.is_plain(rows), rows.bags, change,
    )  # fmt: skip
    own = forest.raw(rows)[:, None, None]
    rise = forest.link.inverse(own + change[:, :, list(ladders)]) - forest.link.inverse(own)
    rise *= rows.weights[:, None, None, None] * np.array([-1.0, 1.0])[:, None, None]
    sums = []
    for slot, (j, ladder) in enumerate(ladders.items()):
        parts = [*np.moveaxis(rise[:, :, slot], -1, 0), rows.weights.repeat(2)]
        by_step = [np.bincount(steps[j].ravel(), x.ravel(), len(ladder.points)) for x in parts]
        sums.append(np.column_stack([*by_step, ladder.occupancy(rows.matrix[:, j], rows.weights)]))
    return np.concatenate(sums)


def versions(matrix: Floats2, values: Any) -> Floats2:
    permuted = np.repeat(matrix[:, :, None], permutation.REPEATS_AT_ONCE, axis=2)
    permuted[:, :, : values.shape[1]] = values.swapaxes(1, 2)
    return np.hstack([matrix, permuted.reshape(len(matrix), -1)])
