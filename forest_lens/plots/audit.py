"""The audit's findings on their split maps."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from forest_lens.plots import style
from forest_lens.plots.feature_axis import FeatureAxis, of_feature
from forest_lens.plots.importance import ranked_axes
from forest_lens.plots.split_maps import draw_gain, mark_value

_MOST_ROWS = 10


def findings(
    table: pd.DataFrame,
    maps: tuple[pd.DataFrame, pd.DataFrame] | None,
    influence: pd.DataFrame,
    ax: Axes | None,
) -> Any:
    """A panel for each feature in `maps` (cuts and distribution), and one for influential rows.

    The user's `ax` takes the first of these alone.
    """
    mapped = [] if maps is None else maps[1 - maps[1].empty]["feature"].unique().tolist()
    influence = influence[influence["gain"] > 0]
    names = [name for name in dict.fromkeys(table["feature"]) if name in mapped]
    count = 1 if ax is not None else max(len(names) + (not influence.empty), 1)
    axes = style.panels(count, ax, size=(3.8, 3.0))
    for panel, name in zip(axes, names, strict=False):
        assert maps is not None
        cuts, own = of_feature(maps[0], name), of_feature(table, name)
        marks = own.dropna(subset="value").assign(level=None)
        axis = FeatureAxis(name, of_feature(maps[1], name), cuts, marks)
        draw_gain(panel, axis, cuts)
        panel.set_ylim(top=1.25 * panel.get_ylim()[1])  # Room for the notes.
        for mark in marks.itertuples():
            note = f"{mark.value:,.6g}\n{_rows(mark.rows)}"
            mark_value(panel, axis, mark.value, note, "Value at fault")
        axis.draw_beneath(panel)
        panel.set_ylabel("Gain per tree")
        panel.set_title(
            " and ".join(own["kind"].unique()).capitalize(), loc="left", fontsize="medium"
        )
    style.legend(axes, above=False)
    if len(axes) > len(names):
        _influence(axes[-1], influence, table)
    return style.unwrap(axes)


def _rows(labels: list[Any]) -> str:
    if len(labels) > 3:
        return f"{len(labels):,} rows"
    named = style.text(", ".join(map(str, labels)), 20)
    return "(estimated)" if not labels else f"row {named}" if len(labels) == 1 else f"rows {named}"


def _influence(ax: Axes, influence: pd.DataFrame, table: pd.DataFrame) -> None:
    if influence.empty:
        ax.text(0.5, 0.5, "Nothing was found", ha="center", va="center", transform=ax.transAxes)
        ax.set_axis_off()
        return
    shown = influence[:_MOST_ROWS]
    named = shown["row"].isin(
        [row for rows in table["rows"][table["kind"] == "outlier"] for row in rows]
    )
    ranked_axes([str(row)[:20] for row in shown["row"]], 0, ax)
    colours = [style.colour(1) if flagged else style.GREY for flagged in named]
    ax.barh(np.arange(len(shown)), 100 * shown["share"], 0.7, color=colours)
    ax.set(xlabel="Share of all gain (%)", ylabel="Row")
    ax.tick_params(labelsize="small")
    ax.set_title("Most influential rows", loc="left", fontsize="medium")
