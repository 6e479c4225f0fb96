"""The rows, choices and results that a review's sections share."""

import contextlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from forest_lens.analyses.audit.drift import Drift, drift
from forest_lens.analyses.common.what_if import in_users_columns
from forest_lens.analyses.importance.impurity import ImpurityImportance, impurity_importance
from forest_lens.analyses.importance.permutation import (
    PermutationImportance,
    permutation_importance,
)
from forest_lens.analyses.performance.performance import Performance, performance
from forest_lens.analyses.performance.weak_segments import WeakSegments, weak_segments
from forest_lens.analyses.pricing.lens_charts import lift
from forest_lens.analyses.pricing.lift import Lift
from forest_lens.analyses.splits.split_map import trees_for_plots
from forest_lens.analyses.splits.thresholds import Thresholds, thresholds
from forest_lens.analyses.uncertainty.intervals import PredictionIntervals, prediction_intervals
from forest_lens.analyses.uncertainty.prediction_sets import PredictionSets, prediction_sets
from forest_lens.core.forest import Forest
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.rows import Rows
from forest_lens.core.schema import Schema
from forest_lens.study.evidence import sampled
from forest_lens.study.study import Study, any_rows

_ROWS_TO_CALIBRATE, _ROWS_TO_SCORE = 200_000, 20_000
#: A model without trees is called for every shuffle and every point of a curve.
_ROWS_TO_SCORE_BY_PREDICTING = 5_000
_MAX_OUTPUTS_SEARCHED = 10


@dataclass
class Evidence:
    """A study under review. What needs rows that it lacks raises `NotApplicableError`.

    `output` is the class or target that the user chose to follow, if any.
    """

    study: Study
    seed: int | None
    output: Hashable
    show_rows: bool

    @property
    def has_trees(self) -> bool:
        return isinstance(self.study.model, Forest)

    @property
    def given(self) -> list[Rows]:
        return [rows for rows in (self.study.train, self.study.test) if rows is not None]

    @property
    def is_priced(self) -> bool:
        return any(rows.exposure is not None for rows in self.given)

    @property
    def is_huge(self) -> bool:
        """Whether to avoid the methods that visit, or keep a figure for, every node."""
        model = self.study.model
        return isinstance(model, Forest) and trees_for_plots(model) < len(model.trees)

    @property
    def target(self) -> Hashable:
        """The target that `output` is, or is a class of."""
        model = self.study.model
        pairs = zip(model.targets, model.target_columns, strict=True)
        return next(
            (t.name for t, columns in pairs if self.output in model.responses[columns]), None
        )

    @property
    def searched_output(self) -> Hashable:
        """The one output that searches keep to, or None for all."""
        responses = self.study.model.responses
        many = self.output is None and len(responses) > _MAX_OUTPUTS_SEARCHED
        return responses[0] if many else self.output

    @cached_property
    def importance(self) -> ImpurityImportance:
        return impurity_importance(self.study)

    @cached_property
    def scores(self) -> Performance:
        return performance(self.study)

    @cached_property
    def coverage(self) -> PredictionSets | PredictionIntervals:
        if self.study.model.is_classifier:
            return prediction_sets(self.bounded())
        return prediction_intervals(self.bounded(), method="plain" if self.is_huge else "scaled")

    @cached_property
    def lift(self) -> Lift:
        return lift(self.study, output=self.output, random_state=self.seed)

    @cached_property
    def shuffled(self) -> PermutationImportance:
        return permutation_importance(
            self.on_unseen_sample(self._most_scored), random_state=self.seed
        )

    @cached_property
    def segments(self) -> WeakSegments:
        return weak_segments(self.bounded(), output=self.searched_output, random_state=self.seed)

    @cached_property
    def steps(self) -> Thresholds:
        """Along the leading numeric features."""
        schema = self.columns
        numeric = [f.name for f in schema.features if f.levels is None and not f.ignored]
        if not (names := [name for name in self.top_columns(9) if name in numeric][:6]):
            raise NotApplicableError("None of the leading features is numeric.")
        return thresholds(self.bounded(self._most_scored), names, output=self.searched_output)

    @cached_property
    def drift(self) -> Drift:
        """Of the test rows from the training rows."""
        test = self.study.test
        rows = None if test is None else test.sample(self._most_scored, self.seed)
        return drift(self.study, rows, output=self.output)

    @property
    def _most_scored(self) -> int:
        return _ROWS_TO_SCORE if self.has_trees else _ROWS_TO_SCORE_BY_PREDICTING

    @cached_property
    def columns(self) -> Schema:
        """The user's own columns, which may not be the trees' features."""
        return in_users_columns(self.study, self.rows(1))[0].schema

    def reason(self, refusal: Exception | str) -> str:
        """Why an analysis declined, in its own words if those may quote the data."""
        return str(refusal) if self.show_rows else "The report with show_rows=True says why."

    def top(self, count: int) -> list[Hashable]:
        """The most important of the trees' features, and one at least."""
        table = self.importance.table.set_index("feature")
        if "unseen_gain" not in table and not self.runs_steps:
            table = table.loc[self._by_shuffling(table.index)]
        names: list[Hashable] = table.index[table["count"] > 0][:count].tolist()
        return names or table.index[:1].tolist()

    def top_columns(self, count: int) -> list[Hashable]:
        """The most important of the user's own columns."""
        if self.has_trees and not self.runs_steps:
            return self.top(count)
        return self._by_shuffling(self.columns.names)[:count]

    @property
    def runs_steps(self) -> bool:
        return any(rows.given is not None for rows in self.given)

    def _by_shuffling(self, names: Iterable[Hashable]) -> list[Hashable]:
        """The columns by permutation importance, or else as they are."""
        with contextlib.suppress(NotApplicableError):
            names = self.shuffled.table["feature"]
        return list(names)

    def rows(self, most: int) -> Rows:
        """A sample of the rows that stand for the data."""
        if (rows := any_rows(self.study)) is None:
            raise NotApplicableError(
                "This needs rows. Pass Lens(model, train=X) or Lens(model, test=X)."
            )
        return rows.sample(most, self.seed)

    def new_rows(self, most: int) -> Rows:
        """A sample of the test rows, where there are any."""
        test = self.study.test
        return self.rows(most) if test is None else test.sample(most, self.seed)

    def bounded(self, most: int | None = None) -> Study:
        """The study itself, or where it has very many rows, a sample of its unseen ones."""
        most = most or _ROWS_TO_CALIBRATE
        many = any(len(rows) > most for rows in self.given)
        return self.on_unseen_sample(most) if many else self.study

    def on_unseen_sample(self, most: int) -> Study:
        """The study, with a sample of its unseen rows as all the evidence that there is."""
        return sampled(self.study, most, self.seed)
