"""The fall in AUC when rows take some of their values from other rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from forest_lens.analyses.common.changes import raw_changes
from forest_lens.analyses.importance.shuffle_errors import Donors, Tally
from forest_lens.analyses.importance.shuffling import cut_block, group_numbers
from forest_lens.analyses.performance.estimates import averaged
from forest_lens.analyses.performance.ranking import Ranking
from forest_lens.arrays import Floats, Floats2, Floats3, Floats4, Indices
from forest_lens.core.limits import NotApplicableError, require_memory
from forest_lens.core.model import Model
from forest_lens.core.parallel import join_blocks, map_blocks, spans
from forest_lens.core.rows import Rows
from forest_lens.kernels.permutation import REPEATS_AT_ONCE

#: An AUC needs all the rows at once, so repeats are predicted about this many cells at a time.
_BATCH_CELLS = 20_000_000


def auc_drop(
    model: Model, rows: Rows, groups: Sequence[Sequence[int]], donors: Donors, n_jobs: int | None
) -> tuple[Floats, Floats]:
    """For each group, the fall in the weighted AUC and its standard error. See `mean_rise`.

    With more than two classes, the AUC is the plain mean of each class's against the rest.
    """
    if not model.is_classifier:
        raise NotApplicableError("AUC scores a classifier. Choose another `loss`.")
    before = _placements(model, rows, model.predict(rows, n_jobs))
    if np.isnan(before).any():
        raise NotApplicableError(
            f"The {rows.name} rows hold only one class, so they have no AUC. Pass other rows."
        )
    group_of = group_numbers(model, groups)
    cells = len(groups) * len(model.responses)
    require_memory(16.0 * len(rows) * cells, "The shuffled predictions", "Score fewer rows")
    at_once = int(np.clip(_BATCH_CELLS // (len(rows) * cells), 1, REPEATS_AT_ONCE))
    blocks = spans(
        len(rows), model.steps * 5 * at_once, 80.0 * len(group_of) + 24 * at_once * cells
    )
    tally = Tally(rows, len(groups), donors.shape[2])
    for first in range(0, donors.shape[1], at_once):
        some = donors[:, first : first + at_once]
        cut = partial(cut_block, rows, some, group_of)
        shared = (model, group_of, len(groups))
        parts = map_blocks(_shuffled, shared, blocks, cut=cut, n_jobs=n_jobs, label="Permuting")
        shuffled = join_blocks(parts, len(rows))
        fall = np.empty(shuffled.shape[:3])
        for repeat, group in np.ndindex(fall.shape[1:]):
            fall[:, repeat, group] = before - _placements(model, rows, shuffled[:, repeat, group])
        tally.add(slice(None), some, rows.weights, fall)
    return tally.mean_and_error()


def _shuffled(
    model: Model, group_of: Indices, n_groups: int, block: tuple[Rows, Floats3]
) -> Floats4:
    """(rows, repeats, groups, response columns)."""
    rows, values = block
    raw = raw_changes(model, rows, values, group_of, n_groups) + model.raw(rows)[:, None, None]
    return model.link.inverse(raw)


def _placements(model: Model, rows: Rows, predicted: Floats2) -> Floats:
    """(rows) values whose weighted mean is the AUC, and which vary as the rows' influences do."""
    by_target = []
    for columns in model.target_columns:
        classes = range(columns.start, columns.stop)
        ranked = (
            Ranking(rows.observed[:, j], predicted[:, j], rows.weights)
            for j in (classes[1:] if len(classes) == 2 else classes)
        )
        by_target.append(averaged([ranking.auc() for ranking in ranked]))
    auc = averaged(by_target)
    return auc.value + auc.influence
