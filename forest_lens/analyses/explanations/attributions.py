"""Predictions broken down by feature: the result of `contributions` and of `shap_values`."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forest_lens.analyses.common.panels import row_position
from forest_lens.arrays import Floats2, Floats3
from forest_lens.core.limits import require_choice, require_memory
from forest_lens.core.result import About, Drawn, Result, choose_output, long_table
from forest_lens.core.rows import Rows
from forest_lens.core.schema import Schema
from forest_lens.study.evidence import background_rows
from forest_lens.study.study import Study, about


class Attributions(Result):
    """Each feature's part in each prediction, on the link scale.

    `baseline + values.sum(axis=1)` equals `prediction`.

    Attributes:
        values: Rows x features for a single output, and rows x features x outputs otherwise.
        baseline: A number for each output; for each row too, where rows have an offset.
        prediction: The raw output for each row.
        table: `row, feature, output, contribution`.
    """

    values: NDArray[np.float64]
    baseline: Any
    prediction: NDArray[np.float64]
    outputs: pd.Index
    about: About
    _rows: Rows
    _schema: Schema

    title = "Contributions to predictions"
    guide = (
        "Each dot is a row. Its place shows how far the feature moved that row's prediction from "
        "the baseline, and its colour shows whether the feature's value was low or high."
    )

    @cached_property
    def table(self) -> pd.DataFrame:
        axes = {"row": self._rows.index, "feature": self._schema.names, "output": self.outputs}
        return long_table(axes.items(), contribution=self.values)

    @cached_property
    def data(self) -> pd.DataFrame:
        """The feature values that were explained."""
        return self._schema.decode(self._rows.matrix).set_axis(self._rows.index)

    def summary(self) -> pd.DataFrame:
        """Each feature's weighted mean absolute contribution, or one row's own; largest first.

        Of two classes only the positive one is shown, as the other mirrors it.
        """
        values, outputs = np.atleast_3d(self.values), self.outputs
        if len(outputs) == 2 and (scale := self.about["scale"]).is_probability:
            values, outputs = values[..., [scale.positive]], outputs[[scale.positive]]
        name = "contribution"
        shown = values[0]
        if len(values) > 1:
            name = "mean_absolute_contribution"
            shown = np.average(np.abs(values), axis=0, weights=self._rows.weights)
        axes = {"feature": self._schema.names, "output": outputs}
        table = long_table(axes.items(), **{name: shown})
        return table.sort_values(name, ascending=False, kind="stable", key=np.abs)

    def plot(
        self,
        kind: str | None = None,
        *,
        row: Hashable = None,
        feature: Hashable = None,
        output: Hashable = None,
        top: int = 12,
        relativities: bool = False,
        ax: Any = None,
    ) -> Drawn:
        """Draw a waterfall for one row, or a beeswarm for many.

        Args:
            kind: `"waterfall"`, `"beeswarm"`, `"bar"` (mean size) or `"dependence"` (one
                feature's contribution against its value).
            row: The index label of the row for a waterfall; by default the first row.
            feature: The feature for a dependence plot; by default the strongest.
            output: The class or target. The default is the positive class, a waterfall's
                likeliest class, or else the first output.
            top: How many features to name.
            relativities: Read a log link's waterfall as multiplying factors.
            ax: The axes to draw on.
        """
        from forest_lens.plots import attributions

        kind = kind or ("waterfall" if len(self.values) == 1 or row is not None else "beeswarm")
        require_choice("kind", kind, ("waterfall", "beeswarm", "bar", "dependence"))
        require_relativities(relativities, self.about)
        place = 0 if row is None else row_position(self._rows.index, row)
        predictions = self.prediction.reshape(len(self.values), -1)
        likeliest = predictions[place] if kind == "waterfall" else None
        column = choose_output(self.outputs, output, self.about["scale"], likeliest)
        values = np.atleast_3d(self.values)[:, :, column]
        unit = attributions.Unit(self.outputs[column], self.about["scale"])
        if kind == "waterfall":
            steps = self.data.iloc[[place]].astype(object).T.set_axis(["value"], axis=1)
            steps = steps.rename_axis("feature").reset_index().assign(contribution=values[place])
            total, label = predictions[place, column], self._rows.index[place]
            return attributions.waterfall(steps, total, label, unit, top, relativities, ax)
        size = np.average(np.abs(values), axis=0, weights=self._rows.weights)
        if kind == "bar":
            return attributions.bars(pd.Series(size, self._schema.names), unit, top, ax)
        if kind == "dependence":
            chosen = int(size.argmax()) if feature is None else self._schema.position(feature)
            return attributions.dependence(self.data.iloc[:, chosen], values[:, chosen], unit, ax)
        strongest = np.argsort(-size, kind="stable")[:top]
        return attributions.beeswarm(self.data.iloc[:, strongest], values[:, strongest], unit, ax)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's own plots. It needs shap to be installed."""
        import shap

        # shap colours whatever it can read as a number, and leaves text grey.
        data: NDArray[Any] = self._rows.matrix
        if not self._schema.all_numeric:
            data = data.astype(object)
            for position, feature in enumerate(self._schema.features):
                if feature.levels is not None:
                    data[:, position] = [_as_text(label) for label in self.data.iloc[:, position]]
        return shap.Explanation(
            self.values,
            base_values=np.broadcast_to(self.baseline, self.prediction.shape).copy(),
            data=data,
            display_data=self.data.to_numpy(),
            feature_names=[str(name) for name in self._schema.names],
            output_names=[str(name) for name in self.outputs] if len(self.outputs) > 1 else None,
        )


def _as_text(label: Hashable) -> str:
    """A level, in quotes if it could be taken for a number."""
    text = str(label)
    return text if pd.isna(pd.to_numeric(text, errors="coerce")) else f"'{text}'"


def require_relativities(wanted: bool, described: About) -> None:
    if wanted and not described["scale"].is_log:
        raise ValueError(
            f"Relativities need a log link, but this model adds up on the {described['scale']} "
            "scale. Leave `relativities` out."
        )


def rows_to_explain(study: Study, X: Any) -> Rows:
    """`X` or the lens's own rows, unless their attributions would not fit in memory."""
    rows = background_rows(study, X)
    size = 8.0 * rows.matrix.size * study.forest.n_outputs
    require_memory(size, f"Contributions for {len(rows):,} rows", "Explain fewer rows at a time")
    return rows


def parts_and_sum(rows: Rows, values: NDArray[Any], baseline: Floats2, kept: slice) -> About:
    """`values`, `baseline` and `prediction` of the `kept` outputs, with no axis for just one."""
    values, baseline = np.ascontiguousarray(values[..., kept]), baseline[:, kept]
    baseline = baseline[0] if rows.offset is None else baseline
    prediction = baseline + np.einsum("rfo->ro", values.reshape(len(rows), -1, values.shape[-1]))
    last_axis = 0 if values.shape[-1] == 1 else slice(None)
    parts = {"values": values, "baseline": baseline, "prediction": prediction}
    return {name: array[..., last_axis][()] for name, array in parts.items()}


def attributions(
    study: Study, rows: Rows, values: Floats3, baseline: Floats2, kept: slice, **more: Any
) -> Attributions:
    """Wrap `values` (rows, features, outputs) and `baseline` (rows or 1, outputs) as a result."""
    forest = study.forest
    return Attributions(
        **parts_and_sum(rows, values, baseline, kept),
        outputs=forest.outputs[kept],
        about=about(study, rows, forest.raw_scale, **more),
        _rows=replace(rows, given=None, groups=None),
        _schema=Schema(forest.schema.features),
    )
