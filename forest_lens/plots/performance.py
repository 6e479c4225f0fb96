"""Calibration, residuals, confusion, and error against the number of trees."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from forest_lens.plots import style

_ROWS = {"test": "Test rows", "oob": "Out-of-bag rows", "train": "Training rows"}
_MOST_DOTS = 3000
_MOST_ANNOTATED = 12


def panels(
    tables: Mapping[str, pd.DataFrame], target: Hashable, about: Mapping[str, Any], ax: Axes | None
) -> Any:
    """A panel for each of `tables`, which are keyed by their kind."""
    axes = style.panels(len(tables), ax, size=(4.7, 3.7))
    has_exposure = "exposure" in about["weights"]
    name = style.text(target) + " per unit of exposure" * has_exposure
    for panel, (kind, table) in zip(axes, tables.items(), strict=True):
        if kind == "residuals":
            _residuals(panel, table, name, has_exposure)
        else:
            (_calibration if kind == "calibration" else _confusion)(panel, table, name)
    return style.unwrap(axes)


def error_curve(table: pd.DataFrame, loss: str, ax: Axes | None) -> Axes:
    """`loss` against `n_trees`, for each value of `on`."""
    ax = style.one_panel(ax)
    for series, (on, curve) in enumerate(table.groupby("on", sort=False)):
        look = {"color": style.colour(series), "linestyle": "--" if series else "-"}
        marker = "o" if len(curve) <= 12 else None
        ax.plot(curve["n_trees"], curve["loss"], marker=marker, label=_ROWS[on], **look)
    # The first trees can be orders of magnitude worse, and would flatten the rest.
    if table["loss"].max() > 10 * table["loss"].min() > 0:
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    name = style.text(loss, 40)
    ax.set(xlabel="Number of trees", ylabel=name[:1].upper() + name[1:])
    style.legend([ax])
    return ax


def _calibration(ax: Axes, table: pd.DataFrame, target: str) -> None:
    classes = table["class"].dropna().unique()
    several = len(classes) > 1
    if several:
        table = _first_rows(ax, table)
    for series, (key, curve) in enumerate(table.groupby("class" if several else "on", sort=False)):
        ax.errorbar(
            curve["predicted"], curve["observed"], None if several else 2 * curve["std_error"],
            color=style.colour(series), marker=style.marker(series), markersize=4,
            linewidth=1.2, label=style.text(key, 16) if several else _ROWS[key],
        )  # fmt: skip
    middle = table["predicted"].mean()
    ax.axline((middle, middle), slope=1, color=style.GREY, linewidth=0.8, linestyle=":")
    if len(classes) == 0:
        ax.locator_params(axis="x", nbins=6)
        ax.set(
            xlabel=f"Mean predicted {target}", ylabel=style.wrapped(f"Mean observed {target}", 38)
        )
    else:
        what = "probability" if several else style.quantity(classes[0], "probability")
        ax.set(xlabel=f"Mean predicted {what}", ylabel="Observed share")
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    if len(classes) <= len(style.MARKERS):
        ax.legend(frameon=False, fontsize="small", loc="lower right", ncols=1 + len(classes) // 7)


def _residuals(ax: Axes, table: pd.DataFrame, target: str, has_exposure: bool) -> None:
    table = _first_rows(ax, table[table["weight"] > 0])
    x, y, label = table["prediction"], table["residual"], "Observed less predicted"
    if has_exposure:  # As a rate, one claim in a day of cover would flatten all the others.
        y, label = y * table["weight"], f"{label}, times exposure"
    if len(table) <= _MOST_DOTS:
        ax.scatter(x, y, s=9, color=style.colour(0), alpha=0.5, linewidth=0)
    else:
        cells = ax.hexbin(x, y, gridsize=50, bins="log", cmap=style.SEQUENTIAL, linewidths=0.2)
        ax.figure.colorbar(cells, ax=ax, label="Rows")
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set(xlabel=f"Predicted {target}", ylabel=label)


def _confusion(ax: Axes, table: pd.DataFrame, target: str) -> None:
    table = _first_rows(ax, table)
    labels = table["observed"].unique()
    weight = table["weight"].to_numpy().reshape(len(labels), -1)
    share = weight / np.maximum(weight.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    image = ax.imshow(share, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Share of the observed class")
    if len(labels) <= _MOST_ANNOTATED:
        size = "medium" if len(labels) <= 5 else "x-small"
        for (row, column), cell in np.ndenumerate(weight):
            ink = "white" if share[row, column] > 0.55 else "black"
            count = f"{cell:,.0f}" if cell >= 10 else f"{cell:.2g}"
            ax.text(column, row, count, ha="center", va="center", color=ink, fontsize=size)
    for which in "xy":
        style.label_levels(ax, range(len(labels)), labels, which)
    ax.set(xlabel=f"Predicted {target}", ylabel=f"Observed {target}")


def _first_rows(ax: Axes, table: pd.DataFrame) -> pd.DataFrame:
    """The first set of rows, which then names the panel."""
    on = table["on"].iloc[0]
    ax.set_title(_ROWS[on], fontsize="medium")
    return table[table["on"] == on]
