"""Bars that rank features."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forest_lens.plots import labels, layout, style


def permutation(table: pd.DataFrame, label: str, top: int, ax: Axes | None) -> Axes:
    """Bars from `feature, importance, std_error`."""
    shown = table[:top]
    ax = layout.ranked_axes([*map(style.text, shown["feature"])], ax, len(table))
    layout.zero_line(ax, "x")
    whiskers = {"xerr": 2 * shown["std_error"], "ecolor": style.ink(), "error_kw": {"lw": 1}}
    ax.barh(np.arange(len(shown)), shown["importance"], 0.7, color=style.colour(0), **whiskers)
    labels.axis_titles(ax, f"{style.text(label, 50)} (± 2 standard errors)")
    return ax


def impurity(table: pd.DataFrame, top: int, ax: Axes | None) -> Axes:
    """Bars from `feature, gain`, and `unseen_gain` if it is there."""
    shown = table[:top]
    ax = layout.ranked_axes([*map(style.text, shown["feature"])], ax, len(table))
    layout.zero_line(ax, "x")
    lines = np.arange(len(shown))
    if "unseen_gain" in shown:
        ax.barh(
            lines, shown["gain"], 0.76, color=style.faded(style.colour(0)), label="On fitted rows"
        )
        ax.barh(lines, shown["unseen_gain"], 0.42, color=style.colour(0), label="On unseen rows")
        labels.legend([ax])
    else:
        ax.barh(lines, shown["gain"], 0.7, color=style.colour(0))
    ax.set_xlabel("Gain per tree")
    return ax


def side_by_side(
    permuted: pd.DataFrame,
    label: str,
    groups: Mapping[Hashable, Sequence[Hashable]],
    gains: pd.DataFrame,
    top: int,
    ax: Axes | None,
) -> Any:
    """Permutation importance beside impurity importance, with the features in the same order."""
    left, right = layout.panels(2, ax, size=(4.8, layout.ranked_height(len(permuted[:top])) - 0.3))
    by_feature = gains.set_index("feature")
    summed = pd.DataFrame(
        [by_feature.loc[list(groups[name])].sum() for name in permuted["feature"]]
    )
    permutation(permuted, label, top, left)
    impurity(summed.assign(feature=""), top, right)
    right.set_ylabel("")
    return np.array([left, right])
