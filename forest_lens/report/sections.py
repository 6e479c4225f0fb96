"""What goes into each section of the standard review."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from forest_lens.analyses.audit.run import audit
from forest_lens.analyses.effects.dependence import pair_dependence, partial_dependence
from forest_lens.analyses.effects.interactions import interactions
from forest_lens.analyses.explanations.contributions import contributions
from forest_lens.analyses.explanations.explain import Explanation
from forest_lens.analyses.explanations.shapley import shap_values
from forest_lens.analyses.performance.error_curve import loss_curve
from forest_lens.analyses.performance.performance import Performance
from forest_lens.analyses.pricing.lens_charts import observed_vs_modelled
from forest_lens.analyses.splits.pair_map import pair_grid
from forest_lens.analyses.splits.split_map import split_map, trees_for_plots
from forest_lens.analyses.uncertainty.spread import spread
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.result import Result, choose_output
from forest_lens.core.rows import Weighting
from forest_lens.report import verdicts
from forest_lens.report.document import Figure, Point, Section, Table
from forest_lens.report.evidence import Evidence

_Result = TypeVar("_Result", bound=Result)

# The most rows for the costly figures.
_ROWS_TO_AVERAGE, _ROWS_FOR_PAIRS, _ROWS_TO_EXPLAIN = 2_000, 1_000, 500
# Where a step must be run, ranking pairs takes the square of the rows.
_ROWS_FOR_PAIRS_BY_PREDICTING = 150

_INFLUENCE_ALONE = (
    "Each bar is the share of all gain that the trees earn by cutting off one training row. A bar "
    "that dwarfs the rest would deserve a look."
)
_METRICS = {
    "below": "share of rows below the prediction",
    "rmse": "root mean square error",
    "mae": "mean absolute error",
    "r2": "R²",
    "auc": "AUC",
    "log_loss": "log loss",
    "brier": "Brier score",
}


def _attempt(section: Section, what: str, compute: Callable[[], _Result]) -> _Result | None:
    """A result; or else None, and a note of the analysis's own reason why it does not apply."""
    try:
        return compute()
    except NotApplicableError as refusal:
        if not any(str(refusal) in note for note in section.notes):
            section.notes.append(f"{what} cannot be shown. {refusal}")
        return None


def findings(evidence: Evidence, section: Section) -> None:
    found = audit(evidence.study)
    points = list(verdicts.of_audit(found))
    try:
        clustered = any(rows.groups is not None for rows in evidence.given)
        points += verdicts.of_scores(evidence.scores, evidence.study.forest, clustered)
    except NotApplicableError as refusal:
        points.append(Point("Not scored", f"The model's accuracy is unknown. {refusal}"))
    # Their own sections say why these are left out.
    with contextlib.suppress(NotApplicableError):
        points += verdicts.of_lift(evidence.lift) if evidence.is_priced else []
    with contextlib.suppress(NotApplicableError):
        points += verdicts.of_coverage(evidence.coverage)
    points += verdicts.of_gains(evidence.importance.table)
    section.points += sorted(points, key=lambda point: not point.tag)
    if found.maps is not None:
        section.figures.append(Figure.of(found))
    elif not found.influence.empty:
        section.figures.append(replace(Figure.of(found), guide=_INFLUENCE_ALONE))


def performance(evidence: Evidence, section: Section) -> None:
    forest = evidence.study.forest
    if not (scores := _attempt(section, "Performance", lambda: evidence.scores)):
        return
    section.tables += _score_tables(scores)
    figure = Figure.of(scores, "Calibration and errors", output=evidence.target)
    section.figures.append(replace(figure, tables=[Table.of(scores.calibration)]))
    if forest.n_rounds > 1 and (
        curve := _attempt(section, "The curve", lambda: loss_curve(evidence.study, None, None))
    ):
        section.figures.append(Figure.of(curve))


def _score_tables(scores: Performance) -> list[Table]:
    """The scores on each set of rows, and then each class's own on the first set."""
    wide = scores.summary().rename(columns=verdicts.ROW_SETS)
    names = _METRICS | {"deviance": f"mean {scores.about.get('deviance')}"}
    # Precision and recall would be those of one class, which may not be the one that matters.
    wide = wide[~wide["metric"].isin(["precision", "recall"])].replace({"metric": names})
    tables = [wide]
    if len(by_class := scores.by_class):
        on = by_class["on"].iloc[0]
        size = verdicts.ROW_SETS[on] if scores.about["weights"] is Weighting.NONE else "weight"
        classes = by_class[by_class["on"] == on].drop(columns="on")
        tables.append(classes.rename(columns={"weight": size, **_METRICS}))
    one_target = wide["output"].nunique() == 1
    return [Table.of(table.drop(columns=["output"] * one_target)) for table in tables]


def importance(evidence: Evidence, section: Section) -> None:
    section.figures.append(Figure.of(evidence.importance, top=15))
    if shuffled := _attempt(section, "Permutation importance", lambda: evidence.shuffled):
        section.points += verdicts.of_shuffling(shuffled.table)
        section.figures.append(Figure.of(shuffled, top=15))


def split_maps(evidence: Evidence, section: Section) -> None:
    forest = evidence.study.forest
    maps = split_map(evidence.study, evidence.top(9), n_trees=trees_for_plots(forest))
    section.figures.append(Figure.of(maps))
    if forest.is_classifier and len(forest.responses) > 2:
        section.figures.append(Figure.of(maps, "Split maps by class", by_class=True, top=6))


def pairs(evidence: Evidence, section: Section) -> None:
    study = evidence.study
    pair = evidence.top(2)
    title = "The two leading features"
    if len(pair) < 2:
        section.notes.append("The model splits on fewer than two features, so there are no pairs.")
        return
    grid = pair_grid(study, evidence.top(4), n_trees=trees_for_plots(study.forest))
    section.figures.append(Figure.of(grid))
    pair = evidence.top_columns(2)
    runs_steps = evidence.runs_steps
    n_rows, n_features = (_ROWS_FOR_PAIRS_BY_PREDICTING, 6) if runs_steps else (_ROWS_FOR_PAIRS, 12)
    if len(pair) < 2:
        return
    if evidence.is_huge:
        section.notes.append(
            "Pairs are not ranked here, as that visits every node of a very large forest. "
            "lens.interactions() does it."
        )
    elif strengths := _attempt(
        section,
        "Interactions",
        lambda: interactions(
            study, evidence.top_columns(n_features), evidence.rows(n_rows), output=evidence.output
        ),
    ):
        section.figures.append(Figure.of(strengths, top=10))
        pair = [strengths.table[side].iloc[0] for side in ("feature_a", "feature_b")]
        title = "The strongest pair"
    if evidence.given:
        surface = pair_dependence(
            study, pair[0], pair[1], evidence.rows(_ROWS_TO_AVERAGE), grid=12 if runs_steps else 25
        )
        title = f"{title}: {pair[0]} and {pair[1]}"
        section.figures.append(Figure.of(surface, title, output=evidence.output))


def effects(evidence: Evidence, section: Section) -> None:
    if curves := _attempt(
        section,
        "Partial dependence",
        lambda: partial_dependence(
            evidence.study, evidence.top_columns(9), evidence.rows(_ROWS_TO_AVERAGE)
        ),
    ):
        section.figures.append(Figure.of(curves, output=evidence.output))


def explanations(evidence: Evidence, section: Section) -> None:
    study, count = evidence.study, _ROWS_TO_EXPLAIN
    method = contributions if evidence.is_huge else shap_values
    parts = _attempt(section, "Explanations", lambda: method(study, evidence.new_rows(count)))
    if parts is None:
        return
    rows = evidence.new_rows(count)
    outputs = study.forest.outputs
    column = choose_output(outputs, evidence.output, parts.about["scale"])
    section.figures.append(Figure.of(parts, output=outputs[column]))
    prediction = parts.prediction.reshape(len(rows), -1)[:, column]
    for word, place in {"highest": prediction.argmax(), "lowest": prediction.argmin()}.items():
        why = method(study, rows[np.array([place])])
        title = f"The {word} of those predictions: row {rows.index[place]}"
        figure = Figure.of(why, title, output=outputs[column], top=8)
        steps = why.table[why.table["output"] == outputs[column]][["feature", "contribution"]]
        numbers = Table.of(steps.sort_values("contribution", key=np.abs, ascending=False))
        # Its caption would only repeat that of the figure above.
        section.figures.append(replace(figure, guide=Explanation.guide, about="", tables=[numbers]))


def uncertainty(evidence: Evidence, section: Section) -> None:
    study = evidence.study
    what = "Prediction sets" if study.forest.is_classifier else "Prediction intervals"
    if coverage := _attempt(section, what, lambda: evidence.coverage):
        section.figures.append(Figure.of(coverage, output=evidence.target))
    # A booster's trees are no predictions of their own, so it has no spread to be missed.
    if (study.forest.averaged and len(study.forest.trees) > 1) and (
        ranges := _attempt(
            section, "The spread", lambda: spread(study, evidence.new_rows(_ROWS_TO_AVERAGE))
        )
    ):
        section.figures.append(Figure.of(ranges, output=evidence.output))


def pricing(evidence: Evidence, section: Section) -> None:
    if lift := _attempt(section, "Lift", lambda: evidence.lift):
        section.figures.append(Figure.of(lift))
    if charts := _attempt(
        section,
        "Observed versus modelled",
        lambda: observed_vs_modelled(
            evidence.bounded(), evidence.top_columns(6), output=evidence.output
        ),
    ):
        section.figures.append(Figure.of(charts))


#: Each section's name in `sections=`, its heading, and what fills it.
SECTIONS: dict[str, tuple[str, Callable[[Evidence, Section], None]]] = {
    "findings": ("Findings", findings),
    "performance": ("Performance", performance),
    "importance": ("Importance", importance),
    "split_maps": ("Split maps", split_maps),
    "pairs": ("Pairs", pairs),
    "effects": ("Effects", effects),
    "explanations": ("Example explanations", explanations),
    "uncertainty": ("Uncertainty", uncertainty),
    "pricing": ("Pricing", pricing),
}
