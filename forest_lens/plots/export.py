"""A user's own figure as an image."""

import io
from typing import Any

import numpy as np
from matplotlib.artist import Artist


def as_png(drawn: Any, dpi: int) -> bytes | None:
    """The figure that `drawn` is or belongs to, which is left as it was. None if there is none."""
    if isinstance(drawn, np.ndarray) and drawn.size:
        drawn = drawn.flat[0]
    figure: Any = getattr(drawn, "figure", None)
    if not isinstance(figure, Artist):
        return None
    buffer = io.BytesIO()
    whole: Any = figure.figure  # That of a subfigure is its parent.
    whole.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()
