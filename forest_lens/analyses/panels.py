"""Which panels a result's `plot` draws, and for which output."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from forest_lens.limits import require_choice
from forest_lens.results import choose_output


def chosen_kinds(kinds: Sequence[str], kind: str | None, ax: Any) -> list[str]:
    """The `kind` asked for; or else all `kinds`, or the first if the user's axes must hold it."""
    if kind is not None:
        return [require_choice("kind", kind, kinds)]
    return list(kinds if ax is None else kinds[:1])


def chosen_output(table: pd.DataFrame, output: Hashable, scale: str = "response") -> Hashable:
    """The entry of the table's `output` column to draw. See `choose_output` for the default."""
    outputs = pd.Index(table["output"].unique())
    chosen: Hashable = outputs[choose_output(outputs, output, {"scale": scale})]
    return chosen
