"""Charts of experience against a model: lift, double lift, one-way charts and stability."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from forest_lens.core.rows import Weighting
from forest_lens.plots import labels, layout, marks, style
from forest_lens.plots.feature_axis import of_feature

_VOLUME_HEIGHT = 0.18
_MAX_LEVELS = 21
_LARGE = r"[\d.]+e\+\d+|(?<![.\d])\d{5,}(\.\d+)?"
_DASHES = ("-", "--", "-.", ":")
_BAR_SCALE: dict[str, Any] = {"color": style.GREY, "fontsize": "x-small", "va": "center"}
_CHANGES = {"percent": "Relative change in", "prediction": "Change in"}

_About = Mapping[str, Any]


def lift(
    table: pd.DataFrame,
    lorenz: pd.DataFrame,
    measures: pd.DataFrame,
    about: _About,
    kinds: Sequence[str],
    ax: Axes | None,
) -> Any:
    """The bins of a lift chart, its Lorenz curve, or both."""
    axes = layout.panels(len(kinds), ax, size=(5.0, 3.8))
    for panel, kind in zip(axes, kinds, strict=True):
        if kind == "lorenz":
            _lorenz(panel, lorenz, about)
            labels.title(panel, _headline(measures, "gini", about))
            continue
        _experience(panel, table, {"Modelled": table["modelled"]}, about)
        panel.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
        labels.axis_titles(panel, "Bin, from the lowest prediction", _mean(about))
        measure = "lift" if np.isfinite(measures.at["lift", "value"]) else "spread"
        labels.title(panel, _headline(measures, measure, about))
    labels.legend(axes)
    return layout.unwrap(axes)


def lifts(
    table: pd.DataFrame,
    lorenz: pd.DataFrame,
    measures: pd.DataFrame,
    about: _About,
    kinds: Sequence[str],
    ax: Axes | None,
) -> Any:
    """For several models, the observed means in the bins of each, their Lorenz curves, or both."""
    axes = layout.panels(len(kinds), ax, size=(5.0, 3.8))
    for panel, kind in zip(axes, kinds, strict=True):
        shown = lorenz if kind == "lorenz" else table
        for series, name in enumerate(table["model"].unique()):
            part, gini = shown[shown["model"] == name], measures.at[(name, "gini"), "value"]
            label = style.text(name) + (
                "" if np.isnan(gini) else f" (Gini {style.number(gini, 3)})"
            )
            look = {"color": style.colour(series), "label": label}
            if kind == "lorenz":
                dashes = _DASHES[series % len(_DASHES)]
                panel.plot(part["weight_share"], part["observed_share"], linestyle=dashes, **look)
                continue
            middles = (part["weight"].cumsum() - part["weight"] / 2) / part["weight"].sum()
            middles += 0.008 * (series - (table["model"].nunique() - 1) / 2)
            panel.plot(middles, part["observed"], marker=style.marker(series), ms=4, **look)
            panel.vlines(middles, part["lower"], part["upper"], look["color"], linewidth=1)
        if kind == "lorenz":
            _lorenz_frame(panel, about)
            continue
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        labels.axis_titles(panel, _from_the_lowest(about), _mean(about))
        labels.title(panel, f"Observed, with {style.percent(about['level'])} limits")
    labels.legend(axes)
    return layout.unwrap(axes)


def _headline(measures: pd.DataFrame, measure: str, about: _About) -> str:
    value, lower, upper = (style.number(figure, 3) for figure in measures.loc[measure])
    known = not np.isnan(measures.at[measure, "lower"])
    band = f" ({style.percent(about['level'])} band {lower} to {upper})" if known else ""
    return f"{measure.capitalize()} {value}{band}"


def _lorenz(ax: Axes, curve: pd.DataFrame, about: _About) -> None:
    share = curve["weight_share"]
    colour = style.colour(0)
    _lorenz_frame(ax, about)
    ax.fill_between(share, curve["lower"], curve["upper"], color=colour, alpha=0.25, linewidth=0)
    ax.plot(share, curve["observed_share"], color=colour, label="Lorenz curve")


def _from_the_lowest(about: _About) -> str:
    return f"Share of {_volume(about)}, from the lowest prediction"


def _lorenz_frame(ax: Axes, about: _About) -> None:
    ax.plot([0, 1], [0, 1], color=style.GREY, linestyle=":", label="No ranking")
    labels.axis_titles(ax, _from_the_lowest(about), f"Share of observed {_observed(about)}")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def double_lift(
    table: pd.DataFrame,
    models: tuple[Hashable, Hashable],
    closer: Hashable,
    decisive: bool,
    about: _About,
    ax: Axes | None,
) -> Axes:
    """Two models and the observed means, by bin of their ratio."""
    ax = layout.one_panel(ax, 7.0, 4.0)
    _experience(ax, table, {name: table[name] for name in models}, about)
    labels.levels(ax, table["bin"].tolist(), _spans(table))
    first, second = (style.text(name, 24) for name in models)
    rebased = ", both rebased to the observed total" if about["rebased"] else ""
    labels.axis_titles(ax, f"Ratio of {first} to {second}{rebased}", _mean(about))
    verdict = "by more than chance" if decisive else "but that may be chance"
    title = f"{style.text(closer)} is closer, {verdict} ({style.percent(about['level'])} level)"
    labels.title(ax, "Neither is closer" if closer is None else title)
    labels.legend([ax])
    return ax


def observed_vs_modelled(
    table: pd.DataFrame, features: Sequence[Hashable], about: _About, ax: Axes | None
) -> Any:
    """A panel for each field, with its groups side by side."""
    axes = layout.panels(len(features), ax, columns=2, size=(5.2, 2.7))
    columns: dict[Any, str] = {"Modelled": "modelled", "Partial dependence": "partial_dependence"}
    for panel, name in zip(axes, features, strict=True):
        groups = of_feature(table, name)
        if "model" in groups:
            models = dict(iter(groups.groupby("model", sort=False)))
            columns = {model: f"model {place}" for place, model in enumerate(models)}
            heights = {
                columns[model]: part["modelled"].to_numpy() for model, part in models.items()
            }
            groups = next(iter(models.values())).assign(**heights)
        label = style.text(name)
        if groups["level"].count() > _MAX_LEVELS:
            label += f" (the {_MAX_LEVELS - 1} largest of {len(groups):,} levels)"
            groups = groups.nlargest(_MAX_LEVELS - 1, "weight").sort_index()
        lines = {entry: groups[column] for entry, column in columns.items() if column in groups}
        is_band = groups["level"].isna().to_numpy()
        _experience(panel, groups, lines, about, n_joined=int(is_band.sum()))
        names = np.where(is_band, _spans(groups), groups["level"])
        labels.levels(panel, range(1, len(groups) + 1), names)
        labels.axis_titles(panel, label)
    labels.shared_y_title(axes, _mean(about))
    labels.legend(axes)
    return layout.unwrap(axes)


def _experience(
    ax: Axes,
    groups: pd.DataFrame,
    lines: Mapping[Any, pd.Series],
    about: _About,
    n_joined: int | None = None,
) -> None:
    """Observed points with error bars, the models' lines, and bars of volume along the foot.

    Lines join the first `n_joined` groups, since those after them have no order.
    """
    places = np.arange(1, len(groups) + 1)
    size = 5 if len(groups) <= 25 else 3
    for series, (name, heights) in enumerate(lines.items()):
        look = {"color": style.colour(series), "marker": "sD^vPX"[series % 6]}
        values = heights.to_numpy()
        dashes = _DASHES[series % len(_DASHES)]
        label = style.text(name)
        ax.plot(
            places[:n_joined], values[:n_joined], linestyle=dashes, label=label, ms=size - 1, **look
        )
        if n_joined is not None:
            apart = places[n_joined:] + (series + 1) * min(
                0.03 * len(groups), 0.2, 0.45 / len(lines)
            )
            ax.plot(apart, values[n_joined:], linestyle="", ms=size + 1, **look)
    label = f"Observed, with {style.percent(about['level'])} limits"
    ax.plot(places, groups["observed"], "o", color=style.ink(), markersize=size, label=label)
    ax.vlines(places, groups["lower"], groups["upper"], color=style.ink(), linewidth=1)

    weight = groups["weight"].to_numpy()
    place = {"transform": ax.get_xaxis_transform(), "zorder": 0, "color": style.backdrop()}
    bars = _VOLUME_HEIGHT * weight / weight.max()
    marks.bars(ax, places, 0.8, 0.0, bars, label=_volume(about).capitalize(), **place)
    tallest = style.number(weight.max(), 3)
    ax.text(1.0, _VOLUME_HEIGHT, f"\N{EN DASH} {tallest}", transform=ax.transAxes, **_BAR_SCALE)
    _frame(ax, groups, lines)


def _frame(ax: Axes, groups: pd.DataFrame, lines: Mapping[Any, pd.Series]) -> None:
    """Limits that keep the points clear of the volume bars, and cut off the longest error bars."""
    points = np.concatenate([groups["observed"], *lines.values()])
    lengths = (groups["upper"] - groups["lower"]).dropna()
    room = max(np.ptp(points) / 2, lengths.median() if len(lengths) else 0.0)
    low = max(np.nanmin(np.r_[points, groups["lower"]]), points.min() - room)
    high = min(np.nanmax(np.r_[points, groups["upper"]]), points.max() + room)
    span = (high - low) or abs(high) or 1.0
    bottom, top = low - 0.36 * span, high + 0.06 * span
    if not ax.get_autoscaley_on():  # An earlier chart that shares this axis must stay in view.
        bottom, top = min(bottom, ax.get_ylim()[0]), max(top, ax.get_ylim()[1])
    ax.set(xlim=(0.3, len(groups) + 0.8), ylim=(bottom, top))
    # A tick beside the volume bars would be read as theirs.
    lowest = bottom + _VOLUME_HEIGHT * (top - bottom)
    ticks = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(lowest, top))
    ax.set_yticks(ticks[(ticks >= lowest) & (ticks <= top)])


def stability(table: pd.DataFrame, about: _About, ax: Axes | None) -> Axes:
    """The share of volume in each band of change: falls, no change and rises."""
    ax = layout.one_panel(ax, 7.0, 3.8)
    sides = np.sign(table["start"] + table["end"])
    colours = [style.colour(int(side > 0)) if side else style.GREY for side in sides]
    bars = ax.bar(range(len(table)), table["share"], color=colours)
    shares = [f"{share:.1%}" if share >= 5e-4 or not share else "<0.1%" for share in table["share"]]
    ax.bar_label(bars, shares, fontsize="x-small", padding=2)
    names = table["change"].str.replace("-", "\N{MINUS SIGN}")
    names = names.str.replace(_LARGE, lambda found: style.number(float(found[0])), regex=True)
    labels.levels(ax, range(len(table)), names)
    ax.margins(y=0.08)
    ax.locator_params(axis="y", steps=[1, 2, 5, 10])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    what = f"predicted {style.quantity(about['output'], about['scale'])}"
    opening = _CHANGES.get(about["change_in"], "Change in the score (1 to 999) of")
    labels.axis_titles(ax, f"{opening} {what}", f"Share of {_volume(about)}")
    title = f"With {style.text(about['feature'])} {style.text(about['action'], 40)}"
    labels.title(ax, title)
    return ax


def _spans(table: pd.DataFrame) -> list[str]:
    """A name for each band, with no more digits than it takes to tell it from its neighbours."""
    bands = table[["start", "end"]].to_numpy(float)
    names = []
    for place, (start, end) in enumerate(bands):
        near = bands[max(place - 1, 0) : place + 2]
        near = near[np.isfinite(near).all(axis=1)].T
        digits = next((n for n in range(3, 9) if all(_distinct(ends, n) for ends in near)), 9)
        first, last = style.number(start, digits), style.number(end, digits)
        names.append(first if first == last else f"{first} to {last}")
    return names


def _distinct(values: Collection[float], digits: int) -> bool:
    return len({style.number(value, digits) for value in values}) == len(set(values))


def _volume(about: _About) -> str:
    names = {Weighting.NONE: "rows", Weighting.EXPOSURE: "exposure", Weighting.WEIGHTS: "weight"}
    return names.get(about["weights"], "weighted exposure")


def _observed(about: _About) -> str:
    return (style.class_name if about["scale"].is_probability else style.text)(about["output"])


def _mean(about: _About) -> str:
    what = _observed(about)
    if about["scale"].is_probability:
        return f"Share of {what}"
    return f"{what} per unit of exposure" if about["scale"].is_rate else f"Mean {what}"
