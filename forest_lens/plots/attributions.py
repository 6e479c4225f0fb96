"""Predictions broken down by feature."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from forest_lens.plots import style
from forest_lens.plots.feature_axis import FeatureAxis
from forest_lens.plots.importance import ranked_axes

_MOST_DOTS = 3000


class Unit(NamedTuple):
    """What the contributions add up to."""

    output: Hashable
    scale: str

    def __str__(self) -> str:
        return style.quantity(self.output, self.scale)


def waterfall(
    steps: pd.DataFrame,
    prediction: float,
    unit: Unit,
    top: int,
    relativities: bool,
    ax: Axes | None,
) -> Axes:
    """From the baseline to one prediction, given `feature, value, contribution`."""
    steps = steps.sort_values("contribution", key=np.abs, ascending=False, kind="stable")
    named = steps if len(steps) <= top + 1 else steps[:top]
    labels = [
        _setting(name, value) for name, value in zip(named["feature"], named["value"], strict=True)
    ]
    parts = named["contribution"].tolist()
    if len(named) < len(steps):
        labels.append(f"{len(steps) - top:,} other features")
        parts.append(steps["contribution"][top:].sum())
    edges = prediction - sum(parts) + np.cumsum([0.0, *parts])
    notes = [
        f"\N{MULTIPLICATION SIGN}{np.exp(p):.3f}" if relativities else f"{p:+.3g}" for p in parts
    ]
    edges = np.exp(edges) if relativities else edges

    ax = style.one_panel(ax, 7.0, 1.5 + 0.32 * len(parts))
    lines = np.arange(1, len(parts) + 1)
    colours = [style.colour(int(part > 0)) for part in parts]
    ax.barh(lines, np.diff(edges), 0.66, left=edges[:-1], color=colours)
    ax.vlines(edges, np.r_[0, lines], np.r_[lines, len(lines) + 1], color=style.GREY, linewidth=0.7)
    ax.plot(edges[[0, -1]], [0, len(lines) + 1], "D", color=style.ink(), markersize=5)
    notes = [f"{edges[0]:,.5g}", *notes, f"{edges[-1]:,.5g}"]
    ends = [edges[0], *np.maximum(edges[:-1], edges[1:]), edges[-1]]
    for line, (note, end) in enumerate(zip(notes, ends, strict=True)):
        place = {"xytext": (6, 0), "textcoords": "offset points", "va": "center"}
        ax.annotate(note, (end, line), fontsize="small", **place)  # type: ignore[arg-type]
    reach = np.ptp(edges) or 1.0
    ax.set_xlim(edges.min() - 0.05 * reach, edges.max() + 0.2 * reach)
    ax.set_yticks(range(len(notes)), ["Baseline", *labels, "Prediction"])
    ax.set_ylim(len(lines) + 1.6, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel(f"Predicted {style.text(unit.output) if relativities else unit}")
    return ax


def _setting(name: Hashable, value: object) -> str:
    shown = "missing" if pd.isna(value) else f"{value:,.5g}" if isinstance(value, float) else value
    return f"{style.text(name, 26)} = {style.text(shown, 16)}"


def bars(sizes: pd.Series, unit: Unit, top: int, ax: Axes | None) -> Axes:
    """The mean absolute contribution of each feature."""
    shown = sizes.nlargest(top)
    ax = ranked_axes(shown.index.tolist(), len(sizes), ax)
    ax.barh(np.arange(len(shown)), shown, 0.7, color=style.colour(0))
    ax.set_xlabel(style.wrapped(f"Mean absolute contribution to {unit}", 45))
    return ax


def beeswarm(data: pd.DataFrame, values: NDArray[np.float64], unit: Unit, ax: Axes | None) -> Axes:
    """A dot for each row on each feature's line, coloured by the rank of the feature's value."""
    data, values, sampled = _thinned(data, values)
    ax = ranked_axes(data.columns.tolist(), 0, ax, line_height=0.38)
    for line, (_, column) in enumerate(data.items()):
        numeric = column.dtype.kind == "f"
        rank = column.rank().to_numpy() if numeric else np.full(len(column), np.nan)
        rank = (rank - np.fmin.reduce(rank)) / max(np.fmax.reduce(rank) - np.fmin.reduce(rank), 1)
        x, y, known = (
            values[:, line],
            line + _swarm(values[:, line], np.ptp(values)),
            ~np.isnan(rank),
        )
        if not known.all():
            label = "Category or missing"
            ax.scatter(
                x[~known], y[~known], 8, color=style.GREY, linewidths=0, alpha=0.6, label=label
            )
        dots = ax.scatter(
            x[known], y[known], 8, rank[known], cmap=style.SEQUENTIAL, vmin=0, vmax=1, linewidths=0
        )
    bar = ax.figure.colorbar(dots, ax=ax, ticks=[0, 1], aspect=30, label="Feature's value")
    bar.set_ticklabels(["Low", "High"])
    ax.set_xlabel(style.wrapped(f"Contribution to {unit}{sampled}", 45))
    style.legend([ax], above=True)
    return ax


def _swarm(x: NDArray[np.float64], reach: float) -> NDArray[np.float64]:
    """Offsets from a line, which stack the dots that share a narrow bin to either side in turn."""
    bins = pd.Series(np.round(x / (reach or 1.0) * 80)).sample(frac=1, random_state=0)
    place = bins.groupby(bins).cumcount().sort_index().to_numpy()
    offsets = (place + 1) // 2 * np.where(place % 2, 1, -1)
    return np.asarray(0.4 * offsets / max(np.abs(offsets).max(), 4))


def dependence(column: pd.Series, values: NDArray[np.float64], unit: Unit, ax: Axes | None) -> Axes:
    """One feature's contribution against its value."""
    column, values, sampled = _thinned(column, values)
    numeric = column.dtype.kind == "f"
    level = pd.Series(None if numeric else column.to_numpy(), range(len(column)), dtype=object)
    level[column.isna().to_numpy()] = "(missing)"
    points = pd.DataFrame({"value": column.to_numpy() if numeric else np.nan, "level": level})
    axis = FeatureAxis(column.name, points.assign(share=1 / len(points)))
    jitter = np.random.default_rng(0).uniform(-0.4, 0.4, len(points)) * level.notna()
    ax = style.one_panel(ax)
    ax.axhline(0, color=style.GREY, linewidth=0.6)
    x = axis.place(points) + jitter * axis.slot_width
    ax.scatter(x, values, 10, color=style.colour(0), alpha=0.6, linewidths=0)
    ax.set_ylabel(style.wrapped(f"Contribution to {unit}{sampled}", 32))
    axis.draw_beneath(ax)
    return ax


def _thinned(
    data: pd.DataFrame, values: NDArray[np.float64]
) -> tuple[pd.DataFrame, NDArray[np.float64], str]:
    """No more rows than can be told apart, and a note if some were left out."""
    if len(data) <= _MOST_DOTS:
        return data, values, ""
    kept = np.linspace(0, len(data) - 1, _MOST_DOTS).astype(int)
    return data.iloc[kept], values[kept], f"\n({_MOST_DOTS:,} of {len(data):,} rows)"
