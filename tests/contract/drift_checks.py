"""Drift and novelty, against the model's own means and rows that cannot be ordinary."""

import numpy as np

from tests.contract.cases import WAYS
from tests.contract.table import check

_WAYS = (WAYS["weighted"], WAYS["test"])


@check("drift", answers=lambda case: case.way.train, where=lambda case: case.way in _WAYS)
def contributions_add_up_to_the_change_in_the_mean_raw_output(case):
    result = case.lens.drift(case.few.data(labelled=False))
    assert result.table["psi"].min() >= 0
    if case.link in ("identity", "log"):
        means = [
            rows.mean((np.log if case.link == "log" else np.asarray)(case.response(rows)))
            for rows in (case.train, case.few)
        ]
        case.assert_close(result.table["contribution"].sum(), (means[1] - means[0])[case.followed])


@check("novelty", answers=lambda case: case.way.train, where=lambda case: case.way in _WAYS)
def few_fresh_rows_are_unfamiliar(case):
    p_values = case.lens.novelty(case.fresh.data(labelled=False)).table["p_value"]
    assert np.mean(p_values <= 0.05) < 0.12
    assert 0.3 < p_values.mean() < 0.75
