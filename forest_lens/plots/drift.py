"""How new rows differ from the training rows."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forest_lens.plots import labels, layout, style

_MAX_BARS = 12
_LEVEL = 0.05


def novelty(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """The unfamiliar rows, counted by what is to blame."""
    odd = table[table["p_value"] <= _LEVEL]
    blamed = [
        " with ".join(sorted(style.text(name, 20) for name in pair if pd.notna(name)))
        for pair in zip(odd["feature"], odd["other_feature"], strict=True)
    ]
    counts = pd.Series(blamed, dtype=object).value_counts()[:_MAX_BARS]
    ax = layout.ranked_axes(counts.index.tolist() or ["(none)"], ax)
    ax.barh(np.arange(len(counts)), counts, 0.7, color=style.colour(0))
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel=f"Rows with p ≤ {_LEVEL}", ylabel="To blame")
    labels.title(ax, f"{len(odd):,} of {len(table):,} rows are unfamiliar")
    return ax
