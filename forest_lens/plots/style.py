"""The look that all plots share, and the figures that they are drawn on.

Nothing here changes matplotlib's settings. A colour cycle that the user has set is respected.
"""

import contextlib
import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray

#: For reference lines and for data in the background.
GREY = "#777777"
LIGHT_GREY = "#cccccc"
#: For a figure that flatters, such as in-bag gain, behind the honest one.
PALE = "#a9cbe3"
#: Colour maps for magnitudes and for signed values; both are colour-blind safe.
SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"

# Okabe and Ito's colour-blind safe palette, then three of Paul Tol's muted colours.
_PALETTE = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00",
    "#56b4e9", "#332288", "#999933", "#882255", "#000000",
)  # fmt: skip

MARKERS = "osD^vPX<>*"

_detached = ContextVar("detached", default=False)


def colour(position: int) -> Any:
    """The colour of the `position`-th series."""
    cycle = mpl.rcParams["axes.prop_cycle"]
    chosen = cycle != mpl.rcParamsDefault["axes.prop_cycle"] and "color" in cycle.keys
    colours = cycle.by_key()["color"] if chosen else _PALETTE
    return colours[position % len(colours)]


def marker(position: int) -> str:
    """The marker of the `position`-th series, so that colour is not its only sign."""
    return MARKERS[position % len(MARKERS)]


def ink() -> Any:
    """The colour of text, for marks that must stand out on any background."""
    return mpl.rcParams["text.color"]


def text(label: object, width: int = 32) -> str:
    """A user's label, cut to `width` in the middle, and safe from matplotlib's mathematics."""
    plain = " ".join(str(label).split())
    if len(plain) > width:
        tail = (width - 1) // 3
        plain = f"{plain[: width - 1 - tail]}…{plain[-tail:]}"
    # A legend drops labels that start with an underscore.
    return (" " if plain.startswith("_") else "") + plain.replace("$", r"\$")


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of the given size in inches, which lays itself out."""
    make = Figure if _detached.get() else plt.figure
    return make(figsize=(width, height), layout=ConstrainedLayoutEngine(wspace=0.05))


def one_panel(ax: Axes | None, width: float = 6.5, height: float = 4.0) -> Axes:
    """The user's axes, or new ones."""
    return tidy(new_figure(width, height).add_subplot()) if ax is None else ax


def panels(
    count: int,
    ax: Axes | None = None,
    *,
    columns: int = 3,
    size: tuple[float, float] = (3.3, 2.6),
    sharey: bool = False,
) -> NDArray[Any]:
    """A flat array of `count` axes in a grid. The user's `ax` serves for a single panel."""
    if count == 1:
        return np.array([one_panel(ax)])
    if ax is not None:
        raise ValueError(f"`ax` holds one panel, but this plot has {count}. Choose one to draw.")
    columns = 2 if count == 4 and columns == 3 else min(columns, count)
    n_rows = math.ceil(count / columns)
    figure = new_figure(max(size[0] * columns, 7.5), size[1] * n_rows + 0.5)
    axes: NDArray[Any] = figure.subplots(n_rows, columns, sharey=sharey, squeeze=False).ravel()
    for spare in axes[count:]:
        spare.remove()
    return np.array([tidy(panel) for panel in axes[:count]])


def unwrap(axes: NDArray[Any]) -> Any:
    """What `.plot()` returns: the axes of a single panel, or the array of several."""
    return axes[0] if len(axes) == 1 else axes


def tidy(ax: Axes) -> Axes:
    """Drop the box from axes of our own making."""
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def tick_text(value: float) -> str:
    """A round number, written out in full."""
    return f"{value + 0.0:,.10g}".replace("-", "\N{MINUS SIGN}")


def label_levels(
    ax: Axes, positions: Sequence[float], labels: Iterable[object], which: str = "x"
) -> None:
    """Name categories along an axis, slanted or thinned where they would collide."""
    labels = list(labels)
    for letters in (16, 24, 32):  # Shortening must not make two levels look alike.
        names = [text(label, letters) for label in labels]
        if len(set(names)) == len(names):
            break
    width, height = inches(ax)
    step = math.ceil(len(names) / (5 * (width if which == "x" else height)))
    slanted = which == "x" and len(names) * (max(map(len, names)) + 1) > 12 * width
    slant: dict[str, Any] = (
        {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_ticks(positions[::step], names[::step], fontsize="small", **slant)


def bars(ax: Axes, centres: Any, widths: Any, bottoms: Any, heights: Any, **look: Any) -> None:
    """Many bars as one artist, which draws far faster than a patch for each."""
    centres, widths, bottoms, heights = np.broadcast_arrays(centres, widths, bottoms, heights)
    x = centres[:, None] + widths[:, None] * [-0.5, -0.5, 0.5, 0.5]
    y = bottoms[:, None] + heights[:, None] * [0, 1, 1, 0]
    collection = PolyCollection(np.stack([x, y], axis=-1)[heights != 0].tolist(), linewidth=0)
    collection.set(**look)
    in_data = "transform" not in look
    ax.add_collection(collection, autolim=in_data)
    ax.autoscale_view()


def wrapped(label: str, width: int) -> str:
    """An axis title, on as many lines as it needs."""
    return "\n".join(textwrap.fill(line, width) for line in label.splitlines())


def inches(ax: Axes) -> tuple[float, float]:
    """The width and height of a panel, before any layout."""
    width, height = np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi
    return width, height


def shared_label(axes: Sequence[Axes] | NDArray[Any], label: str) -> None:
    """Title the y axis once: on a single panel, or beside a grid."""
    if len(axes) == 1:
        axes[0].set_ylabel(wrapped(label, 38))
    else:
        height = axes[0].figure.bbox.height / axes[0].figure.dpi
        axes[0].figure.supylabel(
            wrapped(label, int(11 * height)), fontsize=mpl.rcParams["axes.labelsize"]
        )


def quantity(output: object, scale: str) -> str:
    """What a prediction is of, such as "probability of spam" or "claims (log)"."""
    if scale == "probability":
        return f"probability of {text(output)}"
    return text(output) if scale == "response" else f"{text(output)} ({text(scale)})"


def legend(
    axes: Sequence[Axes] | NDArray[Any], title: str | None = None, above: bool = False
) -> None:
    """One legend for the labelled artists of all `axes`: under a grid, or in or above one panel."""
    entries = {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if not entries:
        return
    place: dict[str, Any]
    style: dict[str, Any] = {
        "frameon": False,
        "fontsize": "small",
        "title": title,
        "title_fontsize": "small",
    }
    if len(axes) == 1 and above:
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": min(len(entries), 3)}
        axes[0].legend(entries.values(), entries, borderaxespad=0.1, **place, **style)
    elif len(axes) == 1:
        axes[0].legend(entries.values(), entries, ncols=1 + len(entries) // 7, **style)
    else:
        room = 13 * axes[0].figure.bbox.width / axes[0].figure.dpi
        columns = max(int(room / (max(map(len, entries)) + 6)), 1)
        place = {"loc": "outside lower center", "ncols": min(len(entries), columns)}
        axes[0].figure.legend(entries.values(), entries, **place, **style)


@contextlib.contextmanager
def detached() -> Iterator[None]:
    """Draw on figures that pyplot does not know, so that none is shown or left open."""
    token = _detached.set(True)
    try:
        yield
    finally:
        _detached.reset(token)


def to_png(drawn: Any, dpi: int = 110) -> bytes:
    """The figure of what a `.plot()` returned, as a PNG image."""
    buffer = io.BytesIO()
    np.ravel(drawn)[0].figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()
