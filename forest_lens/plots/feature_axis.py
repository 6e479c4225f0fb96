"""An axis for one feature: numbers along a scale, then a slot for each level and for missing."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from forest_lens.plots import style

_STRIP_HEIGHT = 0.16
_STRIP_BINS = 40
_MISSING_AT = 1.17
_REMOTE_ROOM = 0.24


class FeatureAxis:
    """Places a feature's values. Numbers fill 0 to 1, and levels follow in slots.

    Every table passed in has the columns `value` and `level`, and `data` also has `share`. A long
    tail of positive values, or the gap before a remote one, is compressed so that the bulk of
    the data stays readable; the ticks are always in the feature's own units.
    """

    def __init__(self, name: Hashable, data: pd.DataFrame, *tables: pd.DataFrame) -> None:
        self.name, self._data = name, data
        values = np.concatenate([table["value"].to_numpy(float) for table in (*tables, data)])
        values = values[np.isfinite(values)]
        labels = (label for table in (*tables, data) for label in table["level"].dropna())
        self.levels = sorted(dict.fromkeys(labels), key=lambda label: label == "(missing)")
        self.numeric = len(values) > 0
        low, high = (values.min(), values.max()) if self.numeric else (0.0, 1.0)
        pad = 0.0 if high > low else max(abs(low), 1.0) / 2
        self.low, self.high = low - pad, high + pad
        self.bulk = self._bulk(data)
        self._knee = self._long_tail(data) if self.bulk == (self.low, self.high) else None
        self.slot_width = 0.06 if self.numeric else 0.7
        self.slots = np.arange(len(self.levels)) + (_MISSING_AT if self.numeric else 0.0)
        last = self.slots[-1] if self.levels else 1.0
        self.limits = (-0.04, last + 0.06) if self.numeric else (-0.6, last + 0.6)

    def _bulk(self, data: pd.DataFrame) -> tuple[float, float]:
        """The range of the data, less any few values that lie far off beyond a gap."""
        values = np.unique(data["value"][np.isfinite(data["value"].to_numpy(float))])
        bulk = [self.low, self.high]
        for _ in range(2):
            if len(values) < 8:
                break
            gaps = np.diff(values)
            widest = int(gaps.argmax())
            remote_below = widest < len(values) / 2
            kept = values[widest + 1 :] if remote_below else values[: widest + 1]
            other_gap = np.diff(kept)[[0, -1]].max()  # There may be a code at each end.
            if len(kept) < len(values) - 5 or gaps[widest] < 2 * (np.ptp(kept) - other_gap):
                break
            values, bulk[not remote_below] = kept, kept[0 if remote_below else -1]
        return bulk[0], bulk[1]

    def _long_tail(self, data: pd.DataFrame) -> float | None:
        """Where the scale turns from linear to logarithmic, if it should."""
        positive = data[data["value"] > 0]
        if self.low < 0 or len(positive) < 10 or not positive["share"].sum() > 0:
            return None
        median, upper = np.quantile(
            positive["value"], [0.5, 0.98], weights=positive["share"], method="inverted_cdf"
        )
        skewed = upper - self.low > 4 * (median - self.low) and self.high > 10 * median
        return float(median) / 2 if skewed else None

    def at(self, values: Any) -> NDArray[np.float64]:
        """Where numbers lie."""
        low, high = self.bulk
        if (low, high) != (self.low, self.high):
            places = [0, _REMOTE_ROOM * (low > self.low), 1 - _REMOTE_ROOM * (high < self.high), 1]
            knots = [self.low, low, high, self.high]
            return np.interp(np.asarray(values, float).ravel(), knots, places)
        points = np.r_[self.low, self.high, np.asarray(values, float).ravel()]
        points = points if self._knee is None else np.arcsinh(points / self._knee)
        placed: NDArray[np.float64] = (points[2:] - points[0]) / (points[1] - points[0])
        return placed

    def place(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """Where each row of a table lies, whether it holds a number or a level."""
        slots = dict(zip(self.levels, self.slots, strict=True))
        placed, has_level = self.at(table["value"]), table["level"].notna().to_numpy()
        placed[has_level] = [slots[label] for label in table["level"][has_level]]
        return placed

    def in_bulk(self, table: pd.DataFrame) -> NDArray[np.bool_]:
        """Which rows of a table are numbers on the main scale, and not levels or remote values."""
        remote = table["value"].isin(self._data["value"]) & ~table["value"].between(*self.bulk)
        return np.asarray(table["level"].isna() & ~remote)

    def binned(
        self, table: pd.DataFrame, column: str, n_bins: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """Centres, widths and sums of a column: over even bins of the numbers, then by slot."""
        n_bins = n_bins if self.numeric else 0
        centres = np.r_[np.linspace(0, 1, n_bins), self.slots]
        widths = np.r_[np.full(n_bins, 1 / (n_bins - 1)), np.full(len(self.slots), self.slot_width)]
        placed = self.place(table)
        known = np.isfinite(placed)
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, placed[known])
        sums = np.bincount(nearest, table[column].to_numpy(float)[known], len(centres))
        return centres, widths, sums.astype(float)

    def label(self, ax: Axes, which: str = "x") -> None:
        """Set the limits, ticks and title of the x or the y axis."""
        axis = ax.xaxis if which == "x" else ax.yaxis
        compressed = "" if self._knee is None else " (log-like scale)"
        compressed += " (gap shortened)" * (self.bulk != (self.low, self.high))
        along = style.inches(ax)[which == "y"]
        name = style.text(self.name, int(np.clip(13 * along, 20, 50)))
        axis.set_label_text(name + ("\n" if along < 4.5 and compressed else "") + compressed)
        if self.numeric:
            room = style.inches(ax)[0] * (0.8 if self.levels else 1) if which == "x" else np.inf
            ticks = self._ticks(room)
            names = [style.tick_text(tick) for tick in ticks] + ["missing"] * len(self.slots)
            axis.set_ticks(np.r_[self.at(ticks), self.slots], names, fontsize="small")
        elif self.levels:
            style.label_levels(ax, self.slots.tolist(), self.levels, which)
        (ax.set_xlim if which == "x" else ax.set_ylim)(*self.limits)

    def _ticks(self, inches: float) -> NDArray[np.float64]:
        ticks: NDArray[np.float64]
        letters = len(style.tick_text(float(f"{max(-self.low, self.high):.2g}"))) + 3
        most = int(np.clip(12 * inches / letters, 2, 6))
        if self._knee is None:
            whole = len(self._data) > 0 and not (self._data["value"].dropna() % 1).any()
            locator = MaxNLocator(most + 1, steps=[1, 2, 5, 10], integer=whole)
            ticks = np.asarray(locator.tick_values(*self.bulk))
            remote = [end for end in (self.low, self.high) if end not in self.bulk]
            slack = 0.03 * np.ptp(self.bulk) * (not remote)
            inside = (ticks >= self.bulk[0] - slack) & (ticks <= self.bulk[1] + slack)
            ticks = np.r_[ticks[inside], [float(f"{end:.5g}") for end in remote]]
        else:
            powers = np.arange(np.ceil(np.log10(self._knee)), np.log10(self.high) + 1e-9)
            ticks = np.r_[0.0, 10 ** powers[:: 1 + len(powers) // most]]
        placed = self.at(ticks)
        return np.asarray(ticks[(placed > -0.04) & (placed < (0.98 if self.levels else 1.04))])

    def draw_beneath(self, ax: Axes) -> None:
        """Label the x axis, and hang a strip with the data's distribution under the panel."""
        if self._data.empty:
            self.label(ax)
            return
        ax.spines["bottom"].set_position(("axes", -_STRIP_HEIGHT))  # This resets the ticks.
        self.label(ax)
        centres, widths, shares = self.binned(self._data, "share", _STRIP_BINS)
        # One crowded bin, such as a column's zeros, must not flatten the rest.
        second = np.sort(shares)[-2] if self.numeric and len(shares) > 1 else 0.0
        ceiling = min(shares.max(), 3 * second) if second > 0 else shares.max()
        heights = np.where(shares > 0, np.clip(shares / ceiling, 0.12, 1), 0) * _STRIP_HEIGHT * 0.9
        place = {"transform": ax.get_xaxis_transform(), "clip_on": False, "in_layout": False}
        style.bars(ax, centres, widths, -_STRIP_HEIGHT, heights, color=style.LIGHT_GREY, **place)


def of_feature(table: pd.DataFrame, name: Hashable) -> pd.DataFrame:
    """The rows of a table that are about one feature."""
    return table[table["feature"] == name]
