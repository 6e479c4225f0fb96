"""Where predictions move the wrong way."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from forest_lens.core.result import About
from forest_lens.plots import labels, layout, marks, style
from forest_lens.plots.feature_axis import FeatureAxis, of_feature

_BINS = 40


def places(
    table: pd.DataFrame,
    steps: pd.DataFrame,
    distribution: pd.DataFrame,
    features: Sequence[Hashable],
    about: About,
    ax: Axes | None,
) -> Any:
    """A panel for each feature, with the mean wrong-way step in each stretch of it."""
    axes = layout.panels(len(features), ax, sharey=True)
    for panel, name in zip(axes, features, strict=True):
        own = of_feature(steps, name)
        axis = FeatureAxis(name, of_feature(distribution, name), own)
        centres, widths, heights = axis.binned(own, "mean_step", _BINS)
        marks.bars(panel, centres, widths, 0.0, heights, color=style.colour(1))
        axis.draw_beneath(panel)
        _verdict(panel, of_feature(table, name).iloc[0])
    axes[0].set_ylim(bottom=0)
    what = style.quantity(about["output"], about["scale"])
    labels.shared_y_title(axes, f"Mean wrong-way move in {what}")
    return layout.unwrap(axes)


def worst_curves(
    table: pd.DataFrame,
    curves: pd.DataFrame,
    distribution: pd.DataFrame,
    features: Sequence[Hashable],
    about: About,
    ax: Axes | None,
) -> Any:
    """A panel for each feature, with the curve of the row that reverses most."""
    axes = layout.panels(len(features), ax, sharey=True)
    for panel, name in zip(axes, features, strict=True):
        curve = of_feature(curves, name)
        data = of_feature(distribution, name)
        axis = FeatureAxis(name, data, curve)
        ordered = curve["level"].dropna().tolist()
        axis.levels = ordered + [level for level in axis.levels if level not in ordered]
        marker = None if axis.numeric else "o"
        x, y, reverses = axis.place(curve), curve["prediction"], curve["reverses"].to_numpy()
        panel.plot(x, y, color=style.colour(0), marker=marker, label="One row's own curve")
        if reverses.any():
            look = {"color": style.colour(1), "linewidth": 3, "label": "The largest reversal"}
            panel.plot(x[reverses], y[reverses], marker=marker, **look)
        axis.draw_beneath(panel)
        _verdict(panel, of_feature(table, name).iloc[0])
    labels.shared_y_title(axes, f"Predicted {style.quantity(about['output'], about['scale'])}")
    labels.legend(axes)
    return layout.unwrap(axes)


def _verdict(ax: Axes, found: pd.Series) -> None:
    share = found["share"]
    if found["proved"]:
        verdict = "proved for every row"
    elif share:
        verdict = f"{style.number(100 * share, 3)}% of rows reverse"
    else:
        verdict = "reverses within tolerance" if found["worst"] else "none found, not proved"
    note = " (on a grid)" * (found["method"] == "grid")
    aim = "rise" if found["direction"] > 0 else "fall"
    ax.set_title(f"Should {aim}{note}:\n{verdict}", loc="left", fontsize="small")
