"""Operating points and weak segments, against the model's own predictions."""

import numpy as np
import pytest

from tests.contract.table import check


def _has_test_rows(case):
    return case.way.train and case.way.test and not case.way.weighted_as


@check("operating_points", lambda case: case.can_score and case.n_classes, where=_has_test_rows)
def each_threshold_selects_the_rows_that_reach_it(case):
    table = case.lens.operating_points().table
    rows, predicted = case.evidence["test"]
    column = case.followed if case.n_classes == 2 else 0
    member, risk = case.observed(rows)[:, column], predicted[:, column]
    for line in table[:: len(table) // 5 + 1].itertuples():
        least, most = (risk >= line.threshold + sign * 10 * case.precision for sign in (1, -1))
        assert rows.mean(least) - 1e-9 <= line.selected <= rows.mean(most) + 1e-9
        found = line.recall * rows.mean(member)
        assert rows.mean(least * member) - 1e-9 <= found <= rows.mean(most * member) + 1e-9


@check("weak_segments", lambda case: case.can_score, where=_has_test_rows)
def segments_are_confirmed_on_half_of_the_rows(case):
    result = case.lens.weak_segments()
    rows, _ = case.evidence["test"]
    assert result.confirming.mean() == pytest.approx(0.5, abs=0.02)
    assert (result.table["p_value"] <= 0.05).all()
    for line in result.table.itertuples():
        inside = result.members[line.rule].to_numpy()
        assert line.share == pytest.approx(rows.mean(inside))
        assert line.n_rows == np.count_nonzero(inside)
