"""Bars that rank features."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forest_lens.plots import style


def ranked_axes(
    names: Sequence[Hashable], total: int, ax: Axes | None, line_height: float = 0.28
) -> Axes:
    """Axes with a labelled line for each name, the first on top, out of `total` features."""
    ax = style.one_panel(ax, 6.5, _height(len(names), line_height))
    ax.set_yticks(np.arange(len(names)), [style.text(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=5)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    if total > len(names):
        ax.set_ylabel(f"Top {len(names)} of {total:,}")
    return ax


def _height(n_lines: int, line_height: float = 0.28) -> float:
    return 1.3 + line_height * n_lines


def permutation(table: pd.DataFrame, label: str, top: int, ax: Axes | None) -> Axes:
    """Bars from `feature, importance, std_error`."""
    shown = table[:top]
    ax = ranked_axes(shown["feature"].tolist(), len(table), ax)
    whiskers = {"xerr": 2 * shown["std_error"], "ecolor": style.ink(), "error_kw": {"lw": 1}}
    ax.barh(np.arange(len(shown)), shown["importance"], 0.7, color=style.colour(0), **whiskers)
    ax.set_xlabel(f"{style.text(label, 50)} (± 2 standard errors)")
    return ax


def impurity(table: pd.DataFrame, top: int, ax: Axes | None) -> Axes:
    """Bars from `feature, gain`, and `unseen_gain` if it is there."""
    shown = table[:top]
    ax = ranked_axes(shown["feature"].tolist(), len(table), ax)
    lines = np.arange(len(shown))
    if "unseen_gain" in shown:
        ax.barh(lines, shown["gain"], 0.76, color=style.PALE, label="On fitted rows")
        ax.barh(lines, shown["unseen_gain"], 0.42, color=style.colour(0), label="On unseen rows")
        style.legend([ax], above=True)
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
    left, right = style.panels(2, ax, size=(4.8, _height(len(permuted[:top])) - 0.2))
    by_feature = gains.set_index("feature")
    summed = pd.DataFrame(
        [by_feature.loc[list(groups[name])].sum() for name in permuted["feature"]]
    )
    permutation(permuted, label, top, left)
    impurity(summed.assign(feature=permuted["feature"]), top, right)
    right.set(ylabel="", yticklabels=[])
    return np.array([left, right])
