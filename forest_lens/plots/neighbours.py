"""The weights of a prediction's neighbours, and the map of proximities."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forest_lens.plots import style


def weights(table: pd.DataFrame, row: Hashable, ax: Axes | None) -> Axes:
    """A bar for each `neighbour` of one row, labelled with its outcome if that is known."""
    ax = style.one_panel(ax, 6.5, 1.5 + 0.27 * len(table))
    places = np.arange(len(table))
    bars = ax.barh(places, table["weight"], color=style.colour(0))
    if (observed := _observed(table)) is not None:
        shown = [f"{x:.4g}" if isinstance(x, float) else style.text(x, 20) for x in observed]
        ax.bar_label(bars, [f"observed {x}" for x in shown], padding=4, fontsize="small")
    ax.set_yticks(places, [style.text(label, 24) for label in table["neighbour"]])
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    ax.margins(x=0.3, y=0.02)
    ax.yaxis.set_inverted(True)
    title = f"These rows carry {table['weight'].sum():.1%} of the prediction for row"
    ax.set_title(f"{title} {style.text(row, 20)}", fontsize="medium")
    ax.set(xlabel="Share of the prediction", ylabel="Training row")
    return ax


def proximity_map(points: pd.DataFrame, target: Hashable, n_outliers: int, ax: Axes | None) -> Axes:
    """`x` against `y`, with the highest of `outlier_score` ringed and listed."""
    ax, observed = style.one_panel(ax, 7.5, 5.0), _observed(points)
    size = float(np.clip(8000 / len(points), 2, 24))
    look: dict[str, Any] = {"s": size, "linewidth": 0, "alpha": 0.7, "rasterized": True}
    if observed is None:
        ax.scatter(points["x"], points["y"], color=style.colour(0), **look)
    elif isinstance(observed.dtype, pd.CategoricalDtype):
        for series, (label, own) in enumerate(points.groupby(observed.array, observed=True)):
            marker = style.marker(series)
            kind = {"color": style.colour(series), "marker": marker}
            ax.scatter(own["x"], own["y"], **kind, **look)
            if series < 2 * len(style.MARKERS):
                ax.plot([], [], linestyle="", label=style.text(label, 20), **kind)
    else:
        dots = ax.scatter(points["x"], points["y"], c=observed, cmap=style.SEQUENTIAL, **look)
        ax.figure.colorbar(dots, ax=ax, label=f"Observed {style.text(target)}")
    if n_outliers:
        top = points.nlargest(n_outliers, "outlier_score")
        # Outliers gather at the centre of the map, where names beside them would collide.
        names = "".join(
            f"\nrow {style.text(row, 16)} ({score:,.1f})"
            for row, score in zip(top["row"].head(10), top["outlier_score"], strict=False)
        )
        ax.plot(
            top["x"], top["y"], "o", mfc="none", mec=style.ink(), ms=9, label=f"Outliers{names}"
        )
    ax.set(xlabel="First scaling coordinate", ylabel="Second scaling coordinate")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small")
    return ax


def _observed(table: pd.DataFrame) -> pd.Series | None:
    """The first target, if the table has any."""
    return next((table[name] for name in table if name.startswith("observed")), None)
