"""Cuts in the plane of two features."""

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from numpy.typing import NDArray

from forest_lens.plots import style
from forest_lens.plots.feature_axis import FeatureAxis, of_feature
from forest_lens.plots.split_maps import draw_gain

_LABEL = "Gain per tree of the cuts through a point"


def pair(
    table: pd.DataFrame,
    features: Sequence[Hashable],
    points: pd.DataFrame,
    distribution: pd.DataFrame,
    ax: Axes | None,
) -> Axes:
    """One pair map."""
    ax = style.one_panel(ax, 6.5, 5.2)
    across, upwards = (_axis(name, table, distribution) for name in features)
    shade = _shade(table, across, upwards, 130)
    image = _draw(ax, shade, shade.max(), across, upwards, points, size=5)
    ax.figure.colorbar(image, ax=ax, label=_LABEL)
    return ax


def grid(
    table: pd.DataFrame,
    features: Sequence[Hashable],
    points: pd.DataFrame,
    distribution: pd.DataFrame,
    maps: pd.DataFrame,
) -> Any:
    """Pair maps on one scale below the diagonal, and split maps on one scale along it."""
    count = len(features)
    side = max(2.4 * count, 6.5)
    axes = style.new_figure(side + 0.5, side).subplots(count, count)
    along = [_axis(name, table, distribution) for name in features]
    shades = {
        (i, j): _shade(table, along[i], along[j], 70) for i, j in combinations(range(count), 2)
    }
    darkest = max(shade.max() for shade in shades.values())
    for (column, row), shade in shades.items():
        ax = style.tidy(axes[row, column])
        image = _draw(ax, shade, darkest, along[column], along[row], points, size=2)
        axes[column, row].set_axis_off()
        if row < count - 1:
            ax.set(xlabel="", xticklabels=[])
        if column > 0:
            ax.set(ylabel="", yticklabels=[])
    for position, axis in enumerate(along):
        ax = style.tidy(axes[position, position])
        if position:
            ax.sharey(axes[0, 0])
        draw_gain(ax, axis, of_feature(maps, axis.name))
        axis.label(ax)
        ax.set_title(style.text(axis.name, 24), fontsize="medium")
        ax.tick_params(axis="y", labelleft=position == 0, labelsize="small")
        if position < count - 1:
            ax.set(xlabel="", xticklabels=[])
    axes[0, 0].set_ylabel("Gain per tree")
    corner = axes[0, -1]
    bar = corner.inset_axes((0.1, 0.8, 0.85, 0.06))
    corner.figure.colorbar(image, cax=bar, orientation="horizontal").set_label(
        _LABEL.replace(" of the", "\nof the"), fontsize="small"
    )
    bar.locator_params(nbins=3)
    handles, labels = axes[0, 0].get_legend_handles_labels()
    if handles:
        corner.legend(handles, labels, loc="lower center", frameon=False, fontsize="small")
    return axes


def _axis(name: Hashable, table: pd.DataFrame, distribution: pd.DataFrame) -> FeatureAxis:
    crossing = table[table["other"] == name]
    covered = dict.fromkeys(
        x for levels in crossing["other_levels"].dropna().unique() for x in levels
    )
    levels = pd.DataFrame({"value": np.nan, "level": pd.Series(list(covered), dtype=object)})
    return FeatureAxis(name, of_feature(distribution, name), levels, of_feature(table, name))


def _shade(table: pd.DataFrame, across: FeatureAxis, upwards: FeatureAxis, size: int) -> Any:
    """(size, size) the gain of the segments through each pixel: the larger of the two ways."""
    return np.maximum(_lines(table, across, upwards, size).T, _lines(table, upwards, across, size))


def _lines(table: pd.DataFrame, own: FeatureAxis, other: FeatureAxis, size: int) -> Any:
    def pixel(axis: FeatureAxis, placed: Any) -> NDArray[np.intp]:
        low, high = axis.limits
        return (
            np.asarray((np.asarray(placed) - low) / (high - low) * size)
            .clip(0, size - 1)
            .astype(np.intp)
        )

    cuts = table[(table["feature"] == own.name) & (table["other"] == other.name)]
    cuts = cuts.assign(line=pixel(own, own.place(cuts)))
    steps = np.zeros((size, size + 1))
    ranges = cuts[cuts["start"].notna()]
    starts, ends = other.at(ranges["start"]).clip(0, 1), other.at(ranges["end"]).clip(0, 1)
    slots = cuts.dropna(subset="other_levels").groupby(["line", "other_levels"], sort=False)["gain"]
    slots = slots.sum().reset_index().explode("other_levels").dropna()
    centres = other.place(pd.DataFrame({"value": np.nan, "level": slots["other_levels"]}))
    half = other.slot_width / 2 if other.numeric else 0.5
    for part, first, last in ((ranges, starts, ends), (slots, centres - half, centres + half)):
        line, gain = part["line"].to_numpy(np.intp), part["gain"].to_numpy(float)
        np.add.at(steps, (line, pixel(other, first)), gain)
        np.add.at(steps, (line, pixel(other, last)), -gain)
    return steps.cumsum(axis=1)[:, :-1].clip(0)


def _draw(
    ax: Axes,
    shade: NDArray[np.float64],
    darkest: float,
    across: FeatureAxis,
    upwards: FeatureAxis,
    points: pd.DataFrame,
    size: float,
) -> Any:
    scatter_rows(
        ax, across, upwards, points, size, color=style.colour(1), alpha=0.5, lw=0, zorder=0
    )
    colours = LinearSegmentedColormap.from_list("gain", ["#6baed600", "#3182bdcc", "#08204bff"])
    image = ax.imshow(
        shade,
        cmap=colours,
        norm=PowerNorm(0.7, 0, darkest or 1),
        origin="lower",
        extent=(*across.limits, *upwards.limits),
        aspect="auto",
        interpolation="nearest",
        zorder=1,
    )
    across.label(ax, "x")
    upwards.label(ax, "y")
    return image


def scatter_rows(
    ax: Axes,
    across: FeatureAxis,
    upwards: FeatureAxis,
    points: pd.DataFrame,
    size: float,
    **look: Any,
) -> None:
    """A dot for each row, spread over its slot where it holds a level."""
    rng, places = np.random.default_rng(0), []
    for axis in (across, upwards):
        own = of_feature(points, axis.name)
        jitter = rng.uniform(-0.5, 0.5, len(own)) * axis.slot_width * own["level"].notna()
        places.append(axis.place(own) + jitter)
    ax.scatter(places[0], places[1], size, **look)
