"""A conformal p-value for how unlike the training rows a row is.

Each training row of a sample is scored against the folds that hold neither it nor its cluster. A
new row's p-value is the share of those scores that are as high as its own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forest_lens.analyses.common.oddities import Oddity, Patterns, Ranges
from forest_lens.arrays import Floats, Floats2, Ints
from forest_lens.core.forest import Forest
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.model import Model
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study, cached, training_rows

#: Rows are marked as unfamiliar at or below this p-value.
UNFAMILIAR = 0.01
#: What each score looks for, in the order of the scores.
REASONS = ("value", "pair", "relation", "distance")

_MIN_ROWS, _MAX_ROWS = 20, 4000
_MAX_IN_PATTERNS = 100
_BLOCK = 1000
# Each score is measured against this quantile of its own, or against its floor if that is higher.
_USUAL, _FLOORS = 0.985, np.array([1e-3, 0.5, 0.5, 0.05])


class Verdicts(NamedTuple):
    """(rows) each: positions among the model's features, or -1, and among `REASONS`."""

    p_value: Floats
    feature: Ints
    other: Ints
    reason: Ints


@dataclass(frozen=True, eq=False)
class Familiarity:
    """What the training rows are like in the features `used`, which come most used first."""

    used: Ints
    ranges: Ranges
    patterns: Patterns
    usual: Floats
    calibration: Floats

    def judge(self, rows: Rows, blame: bool = True) -> Verdicts:
        starts = range(0, len(rows), _BLOCK)
        blocks = [self._judge(rows.matrix[i : i + _BLOCK, self.used], blame) for i in starts]
        return Verdicts(*map(np.concatenate, zip(*blocks, strict=True)))

    def _judge(self, matrix: Floats2, blame: bool) -> Verdicts:
        oddities = _oddities(self.ranges, self.patterns, matrix, blame)
        scores, columns, others = (np.array(part) for part in zip(*oddities, strict=True))
        scores /= self.usual[:, None]
        lower = np.searchsorted(self.calibration, scores.max(axis=0) * (1 - 1e-6))
        # A value out of range breaks every pattern too, and is the plainer thing to say.
        reason = np.where(scores[0] > 1, 0, scores.argmax(axis=0))
        each, positions = (reason, np.arange(len(matrix))), np.r_[self.used, -1]
        p_value = 1 - lower / (len(self.calibration) + 1)
        return Verdicts(p_value, positions[columns[each]], positions[others[each]], reason)


def unfamiliar(study: Study, rows: Rows) -> Floats | None:
    """(rows) p-values for rows as `study.model` reads them; None without enough training rows."""
    try:
        return familiarity(study).judge(rows, blame=False).p_value
    except NotApplicableError:
        return None


def familiarity(study: Study) -> Familiarity:
    train = training_rows(study)
    return cached(study, "familiarity", lambda: _fit(study.model, train.counted()))


def _read_features(model: Model) -> Ints:
    """The features that the model reads, those with most splits first, and then by name."""
    features = model.schema.features
    splits = np.zeros(len(features), np.int64)
    if isinstance(model, Forest):
        splits += np.bincount(model.trees.nodes["feature"][model.trees.is_split], None, len(splits))
    read = [j for j, feature in enumerate(features) if not feature.ignored]
    return np.array(sorted(read, key=lambda j: (-splits[j], str(features[j].name))), np.int64)


def _fit(model: Model, train: Rows) -> Familiarity:
    used = _read_features(model)
    clusters = np.arange(len(train)) if train.clusters is None else train.clusters
    if len(train) < _MIN_ROWS or clusters.max() < 2 or not len(used):
        raise NotApplicableError(
            f"Telling unfamiliar rows needs a model that reads a feature, and {_MIN_ROWS} or more "
            "training rows from three or more groups. Pass them as Lens(model, train=X)."
        )
    n_codes = np.array([model.schema.features[j].n_codes for j in used])
    rng = np.random.default_rng(0)
    order = rng.permutation(len(train))
    n_folds = 5 if len(train) > 1000 else 10
    folds = rng.permutation(clusters.max() + 1)[clusters[order]] % n_folds
    sample, in_fold = train.matrix[np.ix_(order[:_MAX_ROWS], used)], folds[:_MAX_ROWS]
    # Ranges come from all the rows. Those beyond the sample belong to folds only by their cluster.
    rest, whole = order[_MAX_ROWS:], Ranges(sample[:0], n_codes)
    for start in range(0, len(rest), 100 * _BLOCK):
        whole = whole.widened(train.matrix[np.sort(rest[start : start + 100 * _BLOCK])][:, used])
    beyond = whole if train.clusters is None else Ranges(sample[:0], n_codes)

    n_independent = len(np.unique(clusters[order[:_MAX_ROWS]]))

    def patterns(matrix: Floats2) -> Patterns:
        return Patterns(matrix[:, :_MAX_IN_PATTERNS], n_codes[:_MAX_IN_PATTERNS], n_independent)

    held_out = []
    for fold in np.unique(in_fold):
        kept = sample[in_fold != fold]
        oddities = _oddities(beyond.widened(kept), patterns(kept), sample[in_fold == fold], False)
        held_out.append([oddity.score for oddity in oddities])
    scores = np.concatenate(held_out, axis=1)
    usual = np.maximum(np.quantile(scores, _USUAL, axis=1), _FLOORS)
    calibration = np.sort((scores / usual[:, None]).max(axis=0))
    return Familiarity(used, whole.widened(sample), patterns(sample), usual, calibration)


def _oddities(ranges: Ranges, patterns: Patterns, matrix: Floats2, blame: bool) -> list[Oddity]:
    return [ranges.oddity(matrix), *patterns.oddities(matrix[:, :_MAX_IN_PATTERNS], blame)]
