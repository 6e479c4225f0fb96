"""Reversals, against the user's own model."""

import numpy as np

from tests.contract.cases import WAYS
from tests.contract.table import check
from tests.families import Trait


@check("monotonicity", where=lambda case: case.way in (WAYS["both"], WAYS["offset and exposure"]))
def each_reversal_is_the_models_own_and_no_grid_finds_a_larger(case):
    rows, grid = case.few, np.linspace(-2, 2, 9)
    # The cause raises most responses, so that going against it gives reversals to find.
    result = case.lens.monotonicity({case.name("a"): -1}, rows.data(), grid=grid)
    curves = case.what_if(rows, len(grid), a=grid[:, None])[..., case.followed]
    on_grid = (curves - np.minimum.accumulate(curves)).max()
    assert result.table["worst"].item() >= on_grid - case.precision * max(np.abs(curves).max(), 1)
    if len(found := result.rows) and not case.has(Trait.BANDS):
        index = getattr(rows.X, "index", None)
        own = rows[found["row"].to_numpy() if index is None else index.get_indexer(found["row"])]
        start, end = case.what_if(own, 2, a=found[["start", "end"]].to_numpy().T)[
            ..., case.followed
        ]
        case.assert_close(start + found["reversal"], end)
