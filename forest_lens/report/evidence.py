"""The rows, choices and results that a review's sections share."""

import contextlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from forest_lens.analyses.common.what_if import in_users_columns
from forest_lens.analyses.importance.impurity import ImpurityImportance, impurity_importance
from forest_lens.analyses.importance.permutation import (
    PermutationImportance,
    permutation_importance,
)
from forest_lens.analyses.performance.performance import Performance, performance
from forest_lens.analyses.pricing.lens_charts import lift
from forest_lens.analyses.pricing.lift import Lift
from forest_lens.analyses.splits.split_map import trees_for_plots
from forest_lens.analyses.uncertainty.intervals import PredictionIntervals, prediction_intervals
from forest_lens.analyses.uncertainty.prediction_sets import PredictionSets, prediction_sets
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.rows import Rows
from forest_lens.study.evidence import sampled
from forest_lens.study.study import Study, any_rows

_ROWS_TO_CALIBRATE, _ROWS_TO_SCORE = 200_000, 20_000


@dataclass
class Evidence:
    """A study under review. What needs rows that it lacks raises `NotApplicableError`.

    `output` is the class or target that the user chose to follow, if any.
    """

    study: Study
    seed: int | None
    output: Hashable

    @property
    def given(self) -> list[Rows]:
        return [rows for rows in (self.study.train, self.study.test) if rows is not None]

    @property
    def is_priced(self) -> bool:
        return any(rows.exposure is not None for rows in self.given)

    @property
    def is_huge(self) -> bool:
        """Whether to avoid the methods that visit, or keep a figure for, every node."""
        return trees_for_plots(self.study.forest) < len(self.study.forest.trees)

    @property
    def target(self) -> Hashable:
        """The target that `output` is, or is a class of."""
        forest = self.study.forest
        pairs = zip(forest.targets, forest.target_columns, strict=True)
        return next(
            (t.name for t, columns in pairs if self.output in forest.responses[columns]), None
        )

    @cached_property
    def importance(self) -> ImpurityImportance:
        return impurity_importance(self.study)

    @cached_property
    def scores(self) -> Performance:
        return performance(self.study)

    @cached_property
    def coverage(self) -> PredictionSets | PredictionIntervals:
        if self.study.forest.is_classifier:
            return prediction_sets(self.bounded())
        return prediction_intervals(self.bounded(), method="plain" if self.is_huge else "scaled")

    @cached_property
    def lift(self) -> Lift:
        return lift(self.study, output=self.output, random_state=self.seed)

    @cached_property
    def shuffled(self) -> PermutationImportance:
        return permutation_importance(self.on_unseen_sample(_ROWS_TO_SCORE), random_state=self.seed)

    def top(self, count: int) -> list[Hashable]:
        """The most important of the trees' features, and one at least."""
        table = self.importance.table.set_index("feature")
        if "unseen_gain" not in table and not self.runs_steps:
            table = table.loc[self._by_shuffling(table.index)]
        names: list[Hashable] = table.index[table["count"] > 0][:count].tolist()
        return names or table.index[:1].tolist()

    def top_columns(self, count: int) -> list[Hashable]:
        """The most important of the user's own columns, which may not be the trees' features."""
        if not self.runs_steps:
            return self.top(count)
        model, _ = in_users_columns(self.study, self.given[0][:1])
        return self._by_shuffling(model.schema.names)[:count]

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

    def bounded(self) -> Study:
        """The study itself, or where it has very many rows, a sample of its unseen ones."""
        many = any(len(rows) > _ROWS_TO_CALIBRATE for rows in self.given)
        return self.on_unseen_sample(_ROWS_TO_CALIBRATE) if many else self.study

    def on_unseen_sample(self, most: int) -> Study:
        """The study, with a sample of its unseen rows as all the evidence that there is."""
        return sampled(self.study, most, self.seed)
