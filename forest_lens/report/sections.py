"""What goes into each section of the standard review."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from forest_lens.analyses.audit.finding import percent
from forest_lens.analyses.audit.run import audit
from forest_lens.analyses.contributions import contributions
from forest_lens.analyses.dependence import pair_dependence, partial_dependence
from forest_lens.analyses.error_curve import error_curve
from forest_lens.analyses.explain import explain
from forest_lens.analyses.impurity import ImpurityImportance, impurity_importance
from forest_lens.analyses.interactions import Interactions, interactions
from forest_lens.analyses.intervals import prediction_intervals
from forest_lens.analyses.lift import of_lens as lift
from forest_lens.analyses.observed_vs_modelled import of_lens as observed_vs_modelled
from forest_lens.analyses.pair_map import pair_grid
from forest_lens.analyses.performance import performance
from forest_lens.analyses.permutation import permutation_importance
from forest_lens.analyses.prediction_sets import prediction_sets
from forest_lens.analyses.shapley import shap_values
from forest_lens.analyses.split_map import split_map, trees_for_plots
from forest_lens.analyses.spread import spread
from forest_lens.analyses.study import Study, any_rows, background_rows, scoring_rows
from forest_lens.data import Rows
from forest_lens.report.document import Figure, Section
from forest_lens.results import Result, choose_output, number

_Result = TypeVar("_Result", bound=Result)

_MOST_FINDINGS = 20
# The most rows for the costly figures.
_ROWS_TO_CALIBRATE, _ROWS_TO_SCORE = 200_000, 20_000
_ROWS_TO_AVERAGE, _ROWS_FOR_PAIRS, _ROWS_TO_EXPLAIN = 2_000, 1_000, 500


@dataclass
class Review:
    """A study, with the choices that the sections share."""

    study: Study
    seed: int | None

    @cached_property
    def importance(self) -> ImpurityImportance:
        return impurity_importance(self.study)

    def top(self, count: int) -> list[Hashable]:
        """The most important features, and one at least."""
        table = self.importance.table
        names: list[Hashable] = table["feature"][table["count"] > 0][:count].tolist()
        return names or table["feature"][:1].tolist()

    def rows(self, most: int) -> Rows:
        return background_rows(self.study, None).sample(most, self.seed)

    def new_rows(self, most: int) -> Rows:
        """Test rows where there are any."""
        return (
            self.rows(most) if self.study.test is None else self.study.test.sample(most, self.seed)
        )

    @property
    def is_huge(self) -> bool:
        """Whether to avoid the methods that visit, or keep a figure for, every node."""
        return trees_for_plots(self.study.forest) < len(self.study.forest.trees)

    def bounded(self) -> Study:
        """The study itself, or where it has very many rows, a sample of its unseen ones."""
        given = [rows for rows in (self.study.train, self.study.test) if rows is not None]
        many = any(len(rows) > _ROWS_TO_CALIBRATE for rows in given)
        return self.on_unseen_sample(_ROWS_TO_CALIBRATE) if many else self.study

    def on_unseen_sample(self, most: int) -> Study:
        """The same forest, with a sample of its unseen rows as the test rows."""
        sample = scoring_rows(self.study, None).sample(most, self.seed)
        return Study(self.study.forest, None, sample, self.study.n_jobs)


def _add(
    section: Section, what: str, compute: Callable[[], _Result], **plot: Any
) -> _Result | None:
    """Add a result's figure, or the analysis's own reason why it does not apply."""
    try:
        result = compute()
    except ValueError as refusal:
        if not any(str(refusal) in note for note in section.notes):
            section.notes.append(f"{what} cannot be shown. {refusal}")
        return None
    section.figures.append(Figure.of(result, **plot))
    return result


def findings(review: Review, section: Section) -> None:
    found = audit(review.study)
    kinds, sentences = found.table["kind"].str.capitalize().tolist(), found.sentences()
    section.points += list(zip(kinds, sentences, strict=False))[:_MOST_FINDINGS]
    if len(kinds) > _MOST_FINDINGS:
        section.notes.append(f"`lens.audit()` lists all {len(kinds):,} findings.")
    section.points += [("", sentence) for sentence in sentences[len(kinds) :]]
    table = review.importance.table
    column, where = (
        ("unseen_gain", " that holds on unseen rows") if "unseen_gain" in table else ("gain", "")
    )
    gains = table[column].clip(lower=0)
    if leading := [
        f"{name} ({percent(g / gains.sum())})"
        for name, g in zip(table["feature"][:3], gains, strict=False)
        if g > 0
    ]:
        section.points.append(
            ("", f"By share of the gain{where}, the model rests most on {', '.join(leading)}.")
        )
    if found.maps is not None or not found.influence.empty:
        section.figures.append(Figure.of(found))


def performance_section(review: Review, section: Section) -> None:
    if scores := _add(section, "Performance", lambda: performance(review.study)):
        for on, own in scores.table.groupby("on", sort=False):
            means = own.groupby("metric", sort=False)["value"].mean().dropna()
            listed = ", ".join(f"{_METRICS.get(m, m)} {number(v, 3)}" for m, v in means.items())
            section.points.append(("", f"On the {_ROWS.get(on, on)} rows: {listed}."))
    if review.study.forest.n_rounds > 1:
        _add(section, "The error curve", lambda: error_curve(review.study))


_METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "auc": "AUC",
    "log_loss": "log loss",
    "brier": "Brier score",
}
_ROWS = {"oob": "out-of-bag"}


def importance(review: Review, section: Section) -> None:
    section.figures.append(Figure.of(review.importance, top=15))
    _add(
        section,
        "Permutation importance",
        lambda: permutation_importance(
            review.on_unseen_sample(_ROWS_TO_SCORE), random_state=review.seed
        ),
        top=15,
    )


def split_maps(review: Review, section: Section) -> None:
    forest = review.study.forest
    maps = split_map(review.study, review.top(12), n_trees=trees_for_plots(forest))
    section.figures.append(Figure.of(maps))
    if forest.is_classifier and len(forest.responses) > 2:
        section.figures.append(Figure.of(maps, "Split maps by class", by_class=True, top=6))


def pairs(review: Review, section: Section) -> None:
    study, n_trees = review.study, trees_for_plots(review.study.forest)
    if len(review.top(2)) < 2:
        section.notes.append("The model splits on fewer than two features, so there are no pairs.")
        return
    section.figures.append(Figure.of(pair_grid(study, review.top(4), n_trees=n_trees)))
    pair, title = review.top(2), "The two leading features"
    if review.is_huge:
        section.notes.append(
            "Pairs are not ranked here, as that visits every node of a very large forest. "
            "`lens.interactions()` does it."
        )
    elif strengths := _add(section, "Interactions", lambda: _interactions(review)):
        pair = [strengths.table[side].iloc[0] for side in ("feature_a", "feature_b")]
        title = "The strongest pair"
    if any_rows(study) is not None:
        surface = pair_dependence(study, pair[0], pair[1], review.rows(_ROWS_TO_AVERAGE), grid=30)
        section.figures.append(Figure.of(surface, f"{title}: {pair[0]} and {pair[1]}"))


def _interactions(review: Review) -> Interactions:
    return interactions(review.study, review.top(12), review.rows(_ROWS_FOR_PAIRS))


def effects(review: Review, section: Section) -> None:
    _add(
        section,
        "Partial dependence",
        lambda: partial_dependence(review.study, review.top(9), review.rows(_ROWS_TO_AVERAGE)),
    )


def explanations(review: Review, section: Section) -> None:
    study, forest, count = review.study, review.study.forest, _ROWS_TO_EXPLAIN
    method = contributions if review.is_huge else shap_values
    values = _add(section, "Explanations", lambda: method(study, review.new_rows(count)))
    if values is None:
        return
    rows, column = review.new_rows(count), choose_output(forest.outputs, None, values.about)
    prediction = values.prediction.reshape(len(rows), -1)[:, column]
    for word, place in {"highest": prediction.argmax(), "lowest": prediction.argmin()}.items():
        why = explain(study, rows[np.array([place])], output=forest.outputs[column])
        title = f"The {word} of those predictions: row {rows.index[place]}"
        section.figures.append(Figure.of(why, title, top=10))


def uncertainty(review: Review, section: Section) -> None:
    study = review.study
    if study.forest.is_classifier:
        _add(section, "Prediction sets", lambda: prediction_sets(review.bounded()))
    else:
        method = "plain" if review.is_huge else "scaled"
        _add(section, "Intervals", lambda: prediction_intervals(review.bounded(), method=method))
    if len(study.forest.trees) > 1:
        _add(section, "The spread", lambda: spread(study, review.new_rows(_ROWS_TO_AVERAGE)))


def pricing(review: Review, section: Section) -> None:
    study = review.study
    _add(section, "Lift", lambda: lift(study, random_state=review.seed))
    _add(
        section,
        "Observed versus modelled",
        lambda: observed_vs_modelled(review.bounded(), review.top(6)),
    )


#: Each section's name in `sections=`, its heading, and what fills it.
SECTIONS: dict[str, tuple[str, Callable[[Review, Section], None]]] = {
    "findings": ("Findings", findings),
    "performance": ("Performance", performance_section),
    "importance": ("Importance", importance),
    "split_maps": ("Split maps", split_maps),
    "pairs": ("Pairs", pairs),
    "effects": ("Effects", effects),
    "explanations": ("Example explanations", explanations),
    "uncertainty": ("Uncertainty", uncertainty),
    "pricing": ("Pricing", pricing),
}
