"""Sets of classes that hold a new observation's class, with the coverage that they achieve."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forest_lens.analyses.common.panels import chosen_kinds, chosen_output
from forest_lens.analyses.uncertainty import conformal
from forest_lens.arrays import Flags2, Floats, Floats2
from forest_lens.core.forest import Forest
from forest_lens.core.limits import NotApplicableError, require_fraction
from forest_lens.core.result import About, Drawn, Result, per_row_table
from forest_lens.core.rows import Rows
from forest_lens.study.evidence import checking_rows, predictions, unseen_rows
from forest_lens.study.study import Study, about, cached


class PredictionSets(Result):
    """The classes that a new observation may have.

    Attributes:
        table: `row, output, prediction, classes, size`, and `observed` for labelled rows. `classes`
            is a tuple in the model's order, and `output` is the target's name.
        by_size: `output, group, size, coverage, std_error, weight, effective_rows` on rows that
            took no part in calibration: for all of them, then by set size. `about["checked_on"]`
            names the rows. A cluster counts as one effective row.
        by_class: The same, by observed class.
    """

    table: pd.DataFrame
    by_size: pd.DataFrame
    by_class: pd.DataFrame
    about: About
    _own_rows: bool

    title = "Prediction sets"
    guide = (
        "Each point is the share of unseen rows whose set held their class, with a bar of two "
        "standard errors. All rows together should reach the dotted line. A class far below it is "
        "one that the sets tend to miss."
    )

    @property
    def coverage(self) -> float:
        """The weighted share of the checked rows whose set held their class."""
        return conformal.overall(self.by_size)

    def summary(self) -> pd.DataFrame:
        """The sets of the rows that were passed, or else the coverage by size and by class."""
        if not self._own_rows:
            return self.table
        classes = self.by_class[self.by_class["output"].duplicated()]
        named = classes.assign(group="class " + classes["group"].astype(str))
        return pd.concat([self.by_size, named], ignore_index=True)

    def plot(self, kind: str | None = None, *, output: Hashable = None, ax: Any = None) -> Drawn:
        """Draw the coverage by set size, beside the coverage by class.

        Args:
            kind: One panel only: `"size"` or `"class"`.
            output: The target, if there are several.
            ax: The axes to draw on. Without `kind`, they get the coverage by size.
        """
        from forest_lens.plots import uncertainty

        tables = {"size": self.by_size, "class": self.by_class}
        shown = {name: tables[name] for name in chosen_kinds(list(tables), kind, ax)}
        return uncertainty.prediction_sets(
            shown, chosen_output(self.by_size, output), self.about, ax
        )


def prediction_sets(
    study: Study,
    X: Any = None,
    level: float = 0.9,
    *,
    on: str | None = None,
    per_class: bool = False,
    allow_empty: bool = False,
) -> PredictionSets:
    """The smallest sets of classes that hold a new observation's with probability `level`.

    A set has the predicted class, and every class whose probability reaches a threshold that is
    calibrated on unseen rows. A model whose accuracy is above `level` therefore covers more. The
    promise, and the rows that check it, are as for `prediction_intervals`.

    Args:
        X: The rows, as `X`, `(X, y)` or `Data`; by default the lens's own unseen rows.
        level: The share of outcomes to cover.
        on: The rows to calibrate on: `"oob"` where the model has them, or `"test"`.
        per_class: Cover each class at `level`, however rare. A class with too few rows to
            calibrate on is in every set.
        allow_empty: Let the predicted class miss the threshold too, for coverage close to `level`.

    Examples:
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> high = y > 0
        >>> forest = RandomForestClassifier(random_state=0).fit(X, high)
        >>> sets = fl.Lens(forest, train=(X, high)).prediction_sets(level=0.95)
        >>> sorted(set(sets.table["classes"]))
        [(False,), (False, True), (True,)]
    """
    forest, level = study.forest, require_fraction("level", level)
    if not forest.is_classifier:
        raise NotApplicableError(
            "This model predicts a number, not a class. Use `prediction_intervals`."
        )
    given = None if X is None else forest.read(X)
    own = unseen_rows(study, on, prefer="oob")
    conformal.require_enough_rows(own, level)
    rule = _Rule(study, level, own, bool(per_class), bool(allow_empty))
    if given is None:
        rows, probability, inside, checked_on = rule.own_sets()
        by_size, by_class = _coverage(forest, rows, inside)
    else:
        rows, probability = given, forest.predict(given, study.n_jobs)
        inside = rule.sets(probability)
        if (new := checking_rows(study, given, own.on)) is not None:
            new_sets = inside if new is given else rule.sets(forest.predict(new, study.n_jobs))
            by_size, by_class, checked_on = *_coverage(forest, new, new_sets), f"{new.name} rows"
        else:
            by_size, by_class, checked_on = cached(study, ("check", *rule.key), rule.check)
    more = {
        "level": level,
        "calibrated_on": f"{len(own):,} {own.name} rows" + ", class by class" * rule.per_class,
        "checked_on": checked_on,
        "coverage": conformal.overall(by_size),
    }
    return PredictionSets(
        table=_table(forest, rows, probability, inside),
        by_size=by_size.copy(),
        by_class=by_class.copy(),
        about=about(study, rows, forest.response_scale, **more),
        _own_rows=given is None,
    )


@dataclass(frozen=True)
class _Rule:
    """How sets are made. Arrays are (rows, response columns)."""

    study: Study
    level: float
    calibrating: Rows
    per_class: bool
    allow_empty: bool

    @property
    def key(self) -> tuple[Hashable, ...]:
        return "sets", self.level, self.calibrating.on, self.per_class, self.allow_empty

    def sets(self, probability: Floats2) -> Flags2:
        study, own = self.study, self.calibrating

        def thresholds() -> Floats:
            return self._thresholds(own, self._doubt(predictions(study, own)), own.weights)

        return self._doubt(probability) <= cached(study, self.key, thresholds)

    def own_sets(self) -> tuple[Rows, Floats2, Flags2, str]:
        """Rows of the lens, their probabilities, sets that owe nothing to their own classes."""
        if (test := checking_rows(self.study, None, self.calibrating.on)) is not None:
            probability = predictions(self.study, test)
            return test, probability, self.sets(probability), f"{test.name} rows"
        own = self.calibrating
        probability = predictions(self.study, own)
        doubt, inside = self._doubt(probability), np.empty(probability.shape, bool)
        for held, weights in conformal.folds(own):
            inside[held] = doubt[held] <= self._thresholds(own, doubt, weights)
        return own, probability, inside, conformal.cross_checked(own)

    def check(self) -> tuple[pd.DataFrame, pd.DataFrame, str]:
        rows, _, inside, name = self.own_sets()
        return *_coverage(self.study.forest, rows, inside), name

    def _doubt(self, probability: Floats2) -> Floats2:
        """One less the probability; below any other for a class that is always in the set."""
        doubt = 1 - probability
        if not self.allow_empty:
            decide = self.study.forest.objective.own_decision()
            for columns in self.study.forest.target_columns:
                top = columns.start + decide(probability[:, columns])
                doubt[np.arange(len(doubt)), top] = -1.0
        return doubt

    def _thresholds(self, own: Rows, doubt: Floats2, weights: Floats) -> Floats:
        """(response columns) the most doubt that lets a class in."""
        thresholds = np.ones(doubt.shape[1])
        for columns in self.study.forest.target_columns:
            observed = own.observed[:, columns]
            scores = np.einsum("rc,rc->r", doubt[:, columns], observed)
            if not self.per_class:
                ranking = conformal.Ranking(scores, weights, own.clusters)
                thresholds[columns] = ranking.at_least(self.level)
                continue
            for column, in_class in enumerate(observed.T * weights, columns.start):
                if in_class.any() and conformal.is_enough(in_class, own.clusters, self.level):
                    ranking = conformal.Ranking(scores, in_class, own.clusters)
                    thresholds[column] = ranking.at_least(self.level)
        return thresholds + 1e-12  # Equal shares of the vote can round differently.


def _table(forest: Forest, rows: Rows, probability: Floats2, inside: Flags2) -> pd.DataFrame:
    targets = []
    for target, columns in zip(forest.targets, forest.target_columns, strict=True):
        labels = pd.Series(target.classes).to_numpy()
        own = {
            "prediction": labels[forest.objective.own_decision()(probability[:, columns])],
            "classes": _as_tuples(inside[:, columns], labels),
            "size": np.count_nonzero(inside[:, columns], axis=1),
        }
        if rows.target is not None:
            own["observed"] = labels[rows.target[:, columns].argmax(axis=1)]
        targets.append(own)
    joined = {name: np.column_stack([own[name] for own in targets]) for name in targets[0]}
    names = pd.Index([target.name for target in forest.targets], tupleize_cols=False)
    return per_row_table(rows.index, names, **joined)


def _as_tuples(inside: Flags2, labels: NDArray[Any]) -> NDArray[Any]:
    """(rows) tuples of labels, each distinct one built once."""
    packed = np.packbits(inside, axis=1)
    _, first, which = np.unique(
        packed.view(f"S{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    distinct = np.fromiter((tuple(labels[inside[row]].tolist()) for row in first), object)
    return distinct[which]


def _coverage(forest: Forest, rows: Rows, inside: Flags2) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By set size, and by observed class."""
    by_size, by_class = [], []
    for target, columns in zip(forest.targets, forest.target_columns, strict=True):
        observed = rows.observed[:, columns].argmax(axis=1)
        size = np.count_nonzero(inside[:, columns], axis=1)
        shared = target.name, inside[np.arange(len(rows)), columns.start + observed], rows
        classes = target.classes or ()
        by_size.append(conformal.coverage_table(*shared, size, "size {}".format, size=size))
        by_class.append(conformal.coverage_table(*shared, observed, classes.__getitem__, size=size))
    return pd.concat(by_size, ignore_index=True), pd.concat(by_class, ignore_index=True)
