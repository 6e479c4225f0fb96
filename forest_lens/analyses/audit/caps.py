"""Targets that are cut off at a limit."""

import numpy as np

from forest_lens.analyses.audit.consequence import consequence
from forest_lens.analyses.audit.finding import Finding, count_rows, figure
from forest_lens.arrays import Floats
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study

_MIN_VALUES, _MIN_ROWS, _MIN_SHARE = 12, 6, 0.002
_ROWS_PREDICTED = 1000


def find_caps(study: Study, rows: Rows) -> list[Finding]:
    model, findings = study.model, []
    targets = model.targets[: 1 if model.targets[0].quantile is not None else None]
    for column, target in enumerate(() if model.is_classifier else targets):
        totals = rows.observed[:, column]
        if rows.exposure is not None:  # Rounding undoes the error of dividing and multiplying.
            totals = (totals * rows.exposure).astype(np.float32).astype(np.float64)
        totals = np.where(rows.weights > 0, totals, np.nan)
        for sign, end, beyond in ((1, "greatest", "above"), (-1, "least", "below")):
            limit = sign * np.nanmax(sign * totals)
            at_limit = np.flatnonzero(totals == limit)
            # Zero is the ordinary state of a count or an amount.
            if limit == 0 or len(at_limit) < _MIN_ROWS or not _is_heaped(sign * totals):
                continue
            some = rows[at_limit[:: -(-len(at_limit) // _ROWS_PREDICTED)]]
            short = (some.observed - model.predict(some, study.n_jobs))[:, [column]]
            share = len(at_limit) / len(rows)
            moved, in_test = consequence(study, some, short, share), rows is not study.train
            message = (
                f"{target.name} is exactly {figure(limit)}, its {end} value, in "
                f"{count_rows(len(at_limit), len(rows), in_test)}, far more than at the values "
                f"next to it. The model misses even the limit by {moved.amount} for them, and "
                f"cannot learn what lies {beyond} it. If the target was cut off there, do not "
                "trust predictions near it."
            )
            findings.append(
                Finding(
                    "capped", None, moved.impact, share, message, limit, at_limit, moved.movement,
                    in_test,
                )
            )  # fmt: skip
    return findings


def _is_heaped(values: Floats) -> bool:
    """Whether the greatest value is far commoner than those below, even the round ones."""
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1][::-1]
    if len(counts) < _MIN_VALUES or counts[0] < _MIN_SHARE * len(values):
        return False
    nearest = counts[1:4].max()
    is_clear = counts[0] >= max(2 * nearest, nearest + 3 * np.sqrt(nearest))
    return bool(is_clear and counts[0] > 1.5 * counts[1 : 1 + len(counts) // 5].max())
