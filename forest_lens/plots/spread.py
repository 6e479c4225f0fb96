"""A range about each row's prediction."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forest_lens.plots import style

_MOST_ROWS = 300


def ranges(table: pd.DataFrame, level: float, scale: str, ax: Axes | None) -> Axes:
    """Rows in order of `prediction`, each with a bar from `lower` to `upper`."""
    ranks = np.unique(np.linspace(0, len(table) - 1, _MOST_ROWS).astype(int))
    shown = table.sort_values("prediction").iloc[ranks]
    ax = style.one_panel(ax)
    width, label = min(240 / len(shown), 6), f"Middle {100 * level:g}% of the trees"
    ax.vlines(ranks + 1, shown["lower"], shown["upper"], color=style.PALE, lw=width, label=label)
    size = 3 if len(shown) > 40 else 6
    ax.plot(ranks + 1, shown["prediction"], "o", ms=size, color=style.colour(0), label="Prediction")
    thinned = f" ({len(shown)} of {len(table):,} shown)" if len(shown) < len(table) else ""
    ax.set_xlabel(f"Rows, in order of prediction{thinned}")
    if len(table) <= 15:
        style.label_levels(ax, (ranks + 1).tolist(), shown["row"])
    style.shared_label([ax], f"Predicted {style.quantity(table['output'].iloc[0], scale)}")
    style.legend([ax], above=True)
    return ax
