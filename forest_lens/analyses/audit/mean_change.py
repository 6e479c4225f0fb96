"""Each feature's Shapley value in the change of the mean raw output, from one set to another."""

from dataclasses import replace

import numpy as np

from forest_lens.analyses.audit.consequence import changed
from forest_lens.analyses.explanations.shapley import shap_values
from forest_lens.arrays import Floats, Ints
from forest_lens.core.forest import Forest
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study

#: Trees take every pair of an old and a new row, up to so many pairs times steps in a prediction.
MAX_EXACT_WORK = 2e9
_MIN_PAIRS, _PAIRS_IN_BLOCK, _MIN_BLOCKS = 10_000, 20_000, 8


def parts_of_change(study: Study, old: Rows, new: Rows, column: int) -> tuple[Floats, bool]:
    """(features) which add up to the change in one output, and whether every pair was taken."""
    old, new = (replace(rows, offset=None, target=None) for rows in (old, new))
    model = study.model
    if isinstance(model, Forest) and len(old) * len(new) * model.steps <= MAX_EXACT_WORK:
        values = shap_values(study, new, background=old, output=model.outputs[column]).values
        return np.average(values.reshape(len(new), -1), 0, new.weights), True
    return _by_pairs(study, old, new, column), False


def _by_pairs(study: Study, old: Rows, new: Rows, column: int) -> Floats:
    """Turn new rows into old ones a feature at a time, in random orders and their reverses.

    Every row takes part with exactly its weight, so the total and the additive part of the model
    are exact. Only the sharing out of interactions is sampled.
    """
    model, rng = study.model, np.random.default_rng(0)
    n_rounds = -(-_MIN_PAIRS // (len(old) + len(new)))
    rounds = [_pairs(old.weights, new.weights, rng) for _ in range(n_rounds)]
    olds, news, weights = (np.concatenate(part) for part in zip(*rounds, strict=True))
    read = np.array([not feature.ignored for feature in model.schema.features])
    if isinstance(model, Forest):
        read &= np.bincount(model.trees.nodes["feature"][model.trees.is_split], None, len(read)) > 0
    order = np.array(sorted(np.flatnonzero(read), key=lambda j: str(model.schema.names[j])), int)
    parts = np.zeros(len(read))
    n_blocks = max(_MIN_BLOCKS, 2 * -(-len(weights) // (2 * _PAIRS_IN_BLOCK)))
    for number, block in enumerate(np.array_split(np.arange(len(weights)), n_blocks)):
        order = order[::-1] if number % 2 else rng.permutation(order)
        rows, goal = new[news[block]], old.matrix[olds[block]]
        matrix = rows.matrix.copy()
        mean = weights[block] @ model.predict_raw(rows, study.n_jobs)[:, column]
        for position in order:
            matrix[:, position] = goal[:, position]
            raw = model.predict_raw(changed(study, rows, matrix), study.n_jobs)
            after = weights[block] @ raw[:, column]
            parts[position] += mean - after
            mean = after
    return parts / n_rounds


def _pairs(old: Floats, new: Floats, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """Pairs whose weights add up to each row's share: two shuffled sets, laid side by side."""
    orders = [rng.permutation(len(weights)) for weights in (old, new)]
    ends = [np.cumsum(w[order]) for w, order in zip((old, new), orders, strict=True)]
    ends = [end / end[-1] for end in ends]
    cuts = np.union1d(*ends)
    first, second = (o[np.searchsorted(end, cuts)] for o, end in zip(orders, ends, strict=True))
    return first, second, np.diff(cuts, prepend=0.0)
