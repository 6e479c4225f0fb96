"""Results in plain words. A point with a tag is a warning."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import pandas as pd

from forest_lens.analyses.audit import finding
from forest_lens.analyses.audit.run import Audit
from forest_lens.analyses.importance.permutation import PermutationImportance
from forest_lens.analyses.performance.performance import Performance
from forest_lens.analyses.pricing.lift import Lift
from forest_lens.analyses.uncertainty.intervals import PredictionIntervals
from forest_lens.analyses.uncertainty.prediction_sets import PredictionSets
from forest_lens.core.links import Scale
from forest_lens.core.losses import Loss
from forest_lens.core.model import Model
from forest_lens.core.result import number
from forest_lens.core.rows import Weighting
from forest_lens.core.tables import listed
from forest_lens.report.document import Point

ROW_SETS = {"test": "test rows", "oob": "out-of-bag rows", "cv": "cross-validated rows"}

_MAX_FINDINGS, _MAX_NAMED = 20, 6
#: Where one class has more than this share of the rows, accuracy says little.
_LOPSIDED = 0.8
_WORTH_NAMING = 0.01
_WHOLE = 1 - 1e-12
# Coverage is faulted when it is short by both this much and so many standard errors.
_SHORTFALL, _STANDARD_ERRORS = 0.05, 3


def of_audit(audit: Audit, show_rows: bool) -> Iterator[Point]:
    """The findings, with several overfitted features told as one, and what was not checked."""
    table = audit.table
    if not show_rows:
        yield from _kinds_of_finding(table)
        table = table[table["kind"] == "overfit"]
    overfit = table[table["kind"] == "overfit"]
    alike = overfit if len(overfit) > 2 else overfit[:0]
    apart = table.drop(alike.index)
    for found in apart[:_MAX_FINDINGS].itertuples():
        yield Point(found.kind.replace("_", " ").capitalize(), found.message)
    if len(apart) > _MAX_FINDINGS:
        yield Point("More", f"lens.audit() lists all {len(table):,} findings.")
    if len(alike):
        yield Point(
            "Overfit",
            f"{joined(alike['feature'])} earn {percent(alike['share'].sum())} of the gain on the "
            "fitted rows between them, but no more than noise would on unseen rows. Do not trust "
            "their ranking; refit without them, or with larger leaves, and compare.",
        )
    if audit.table.empty:
        yield Point("", f"The audit found no {audit.about['checked']}.")


def _kinds_of_finding(table: pd.DataFrame) -> Iterator[Point]:
    """The faults in the data, without the messages, which quote rows and values."""
    for kind, found in table[table["kind"] != "overfit"].groupby("kind", sort=False):
        name, features = kind.replace("_", " "), found["feature"].dropna().unique()
        count = "one finding" if len(found) == 1 else f"{len(found):,} findings"
        where = f", concerning {joined(features)}" if len(features) else ""
        yield Point(
            name.capitalize(),
            f"The audit has {count} of this kind{where}. lens.audit() gives the details.",
        )


def of_gains(table: pd.DataFrame) -> Iterator[Point]:
    """The leading features, from the table of impurity importance."""
    honest = "unseen_gain" in table
    if honest and not table["unseen_gain"].sum() > 0:
        yield Point("", "Taken together, the splits gain nothing on unseen rows.")
        return
    gains = table["unseen_gain" if honest else "gain"].clip(lower=0)
    leading = zip(table["feature"][:3], gains / (gains.sum() or 1), strict=False)
    if named := [f"{name} ({percent(share)})" for name, share in leading if share >= _WORTH_NAMING]:
        which = "that holds on unseen rows" if honest else "on the fitted rows"
        yield Point("", f"By share of the gain {which}, the model rests most on {joined(named)}.")


def of_shuffling(shuffled: PermutationImportance) -> Iterator[Point]:
    """The features that are shown to help, and whether there are trees enough to rank them."""
    table = shuffled.table
    if advice := shuffled.about.get("too_few_trees"):
        yield Point("Too few trees", f"In permutation importance, {advice}.")
    if table["std_error"].isna().all():
        return
    helpful = table["feature"][table["importance"] > 2 * table["std_error"]]
    which = f"{len(helpful):,} of the {len(table):,} features: {joined(helpful)}"
    yield Point(
        "",
        "Shuffling makes the model worse, by more than two standard errors, for "
        f"{which if len(helpful) else 'none of the features'}.",
    )


def of_scores(scores: Performance, model: Model, clustered: bool) -> Iterator[Point]:
    """For each target, how the model does on the best unseen rows against using no features."""
    on = scores.table["on"].iloc[0]
    weighted = scores.about["weights"] is not Weighting.NONE and not scores.about["scale"].is_rate
    for target in model.targets:
        which = f" for {target.name}," * (model.is_classifier and len(model.targets) > 1)
        opening = f"On the {'weighted ' * weighted}{ROW_SETS[on]},{which} the model"
        score = _on(scores.table, on, target.name).set_index("metric")["value"]
        groups = _on(scores.calibration, on, target.name)
        if target.classes is not None:
            confusion = _on(scores.confusion, on, target.name)
            table = _on(scores.table, on, target.name).set_index("metric")
            yield from _of_classes(table, confusion, target.name, opening)
            yield from _of_probabilities(groups, opening, model, clustered)
        elif (loss := model.objective.loss) is not None and loss.quantiles:
            level = loss.quantiles[0] if target.quantile is None else target.quantile
            yield Point(
                "",
                f"{opening} aims at the {level:g} quantile, and {score['below']:.1%} of the "
                "observations lie at or below it.",
            )
        else:
            yield from _of_numbers(score, groups, target.name, opening, scores.about["scale"], loss)
            yield from _of_level(groups, score, opening, scores.about["scale"], loss, clustered)
    if on == "cv":
        yield Point("", "These scores are of copies of the model, each refitted without one fold.")
    elif on == "oob" and not clustered:
        yield Point(
            "",
            "These are out-of-bag figures, which are too good if the rows come in clusters, such "
            "as several to a patient or a paper.",
        )


def _of_numbers(
    score: pd.Series,
    groups: pd.DataFrame,
    target: Hashable,
    opening: str,
    scale: Scale,
    loss: Loss | None,
) -> Iterator[Point]:
    means = np.average(groups[["predicted", "observed"]], axis=0, weights=groups["weight"])
    level = f"{number(means[0], 3)} on average, against {number(means[1], 3)} observed"
    if scale.is_rate:  # Chance makes nearly all the variance of a rate, so R² says little.
        yield Point("", f"{opening} puts {target} per unit of exposure at {level}.")
        return
    r2 = score["r2"]
    rmse = number(score["rmse"], 3)
    if r2 <= 0:
        # A model of medians or of logarithms may do its own job well and still fail at this one.
        tag = "No skill" if loss is not None and loss.for_mean else ""
        yield Point(
            tag, f"{opening} predicts {target} no better than its mean would, by squared error."
        )
    skill = f"explains {percent(r2)} of the variance of" if r2 > 0 else "predicts"
    error = f"with a root mean square error of {rmse}"
    yield Point("", f"{opening} {skill} {target}, {error}. It predicts {level}.")


def _of_level(
    groups: pd.DataFrame,
    score: pd.Series,
    opening: str,
    scale: Scale,
    loss: Loss | None,
    clustered: bool,
) -> Iterator[Point]:
    """A mean prediction that is far from the mean outcome, if the model aims at that."""
    predicted, observed, error = _means(groups, clustered)
    gap = abs(predicted - observed)
    large = abs(observed) / 10 if scale.is_rate else score["rmse"] / 3
    if (loss is None or loss.for_mean) and gap > _STANDARD_ERRORS * error and gap > large:
        side = "high" if predicted > observed else "low"
        yield Point(
            "Biased",
            f"{opening} puts {groups['output'].iloc[0]} too {side} "
            f"by {number(gap, 3)} on average, which is more than chance explains.",
        )


def _means(groups: pd.DataFrame, clustered: bool) -> tuple[float, float, float]:
    """From a calibration table, the mean prediction, the mean outcome and its standard error."""
    shares = groups["weight"] / groups["weight"].sum()
    # Clusters can move all the groups together, so their errors are added in full.
    errors = (shares * groups["std_error"]).to_numpy()
    error = errors.sum() if clustered else np.linalg.norm(errors)
    return shares @ groups["predicted"], shares @ groups["observed"], error


def _of_classes(
    scores: pd.DataFrame, confusion: pd.DataFrame, target: Hashable, opening: str
) -> Iterator[Point]:
    score = scores["value"]
    observed, predicted = (
        confusion.groupby(side, sort=False, observed=True)["weight"].sum()
        / confusion["weight"].sum()
        for side in ("observed", "predicted")
    )
    if len(missed := observed[(observed > 0) & (predicted == 0)]):
        yield Point(
            "Never predicted",
            f"{opening} never gives {listed(missed.index)} as its answer, though that is the truth "
            f"{percent(missed.sum())} of the time. Use its probabilities, with a threshold that "
            "suits the cost of each error.",
        )
    lower, upper = scores.loc["auc", ["lower", "upper"]]
    if score["auc"] <= 0.5:
        yield Point("No skill", f"{opening} ranks the classes of {target} no better than chance.")
    elif lower <= 0.5:
        yield Point(
            "Skill not shown", f"{opening}'s ranking of {target} cannot be told from chance."
        )
    if np.isfinite(score["auc"]):
        limits = f" (95% interval {lower:.3f} to {upper:.3f})" if np.isfinite(lower) else ""
        yield Point(
            "",
            f"{opening}'s {'mean ' * (len(observed) > 2)}AUC is {score['auc']:.3f} for {target}"
            f"{limits}, where 0.5 is chance and 1 is perfect.",
        )
    if observed.max() <= _LOPSIDED:
        yield Point(
            "",
            f"{opening} gets {target} right {as_share(score['accuracy'])} of the time, against "
            f"{observed.max():.1%} for always answering {listed([observed.idxmax()])}.",
        )
        return
    rarest = observed[observed > 0].idxmin() if len(observed) > 2 else observed.idxmin()
    right = confusion[(confusion["observed"] == rarest) & (confusion["predicted"] == rarest)]
    if (share := observed.loc[rarest]) > 0 and (answered := predicted.loc[rarest]) > 0:
        hits = right["weight"].sum() / confusion["weight"].sum()
        yield Point(
            "",
            f"{opening} answers {listed([rarest])} in {percent(answered)} of cases, and is right "
            f"in {percent(hits / answered)} of those, where {percent(share)} would be chance. "
            f"That finds {percent(hits / share)} of the class.",
        )


def _of_probabilities(
    calibration: pd.DataFrame, opening: str, model: Model, clustered: bool
) -> Iterator[Point]:
    """The mean probability against the share: for the positive class, and any that is far off."""
    cause = " It was fitted with class weights." * (model.objective.class_weights is not None)
    for label, groups in calibration.groupby("class", sort=False):
        predicted, observed, error = _means(groups, clustered)
        said = (
            f"{opening} gives {listed([label])} a mean probability of {as_share(predicted)}, where "
            f"its share is {as_share(observed)}."
        )
        gap, rarer = abs(predicted - observed), min(observed, 1 - observed)
        if not error > 0:  # Rows that are all alike, or one cluster, give no standard error.
            error = 0.05 / _STANDARD_ERRORS
        if gap > _STANDARD_ERRORS * error and gap > rarer / 4:
            yield Point("Miscalibrated", f"{said}{cause} Do not read its probabilities as risks.")
        elif calibration["class"].nunique() == 1:
            yield Point("", said)


def percent(share: float) -> str:
    """A round share, which is never rounded up to the whole."""
    return "over 99%" if 0.995 <= share < _WHOLE else finding.percent(share)


def as_share(share: float) -> str:
    """Likewise, to a tenth of one per cent."""
    if 0.9995 <= share < _WHOLE:
        return "over 99.9%"
    return percent(share) if 0 < share < 0.01 else f"{share:.1%}"


def of_coverage(result: PredictionSets | PredictionIntervals) -> Iterator[Point]:
    """For each target, whether the level was kept: over all rows, and for each class."""
    is_sets = isinstance(result, PredictionSets)
    level = result.about["level"]
    table = result.by_class if isinstance(result, PredictionSets) else result.by_width
    what = f"{level:.0%} prediction {'sets' if is_sets else 'intervals'}"
    for target, groups in table.groupby("output", sort=False) if len(table) else ():
        # A group that is never covered has no standard error of its own.
        error = np.maximum(
            groups["std_error"], np.sqrt(level * (1 - level) / groups["effective_rows"])
        )
        short = level - groups["coverage"] > np.maximum(_SHORTFALL, _STANDARD_ERRORS * error)
        whole, classes = groups.iloc[0], groups[short & (np.arange(len(groups)) > 0)]
        size = (
            f"{whole['size']:.2f} classes" if is_sets else f"a width of {number(whole['width'], 3)}"
        )
        yield Point(
            "Undercovered" if short.iloc[0] else "",
            f"The {what} for {target} hold the truth {whole['coverage']:.1%} of the time, with "
            f"{size} on average (checked on {result.about['checked_on']}).",
        )
        if is_sets and len(classes):
            missed = (
                f"{percent(row.coverage)} of the time for {listed([row.group])}"
                for row in classes.itertuples()
            )
            yield Point(
                "Class missed",
                f"The {what} hold the true class only {joined(missed)}. "
                "lens.prediction_sets(per_class=True) covers each class.",
            )


def of_lift(lift: Lift) -> Iterator[Point]:
    """How far apart the model sets the lowest and the highest bin."""
    if len(lift.table) == 1:
        yield Point("", "The predicted rates are too alike to be sorted into bins.")
        return
    value = {name: number(figure, 3) for name, figure in lift.measures["value"].items()}
    gini = f" The Gini index is {value['gini']}." if np.isfinite(lift.gini) else ""
    yield Point(
        "",
        f"Over {len(lift.table)} bins of prediction, the observed rate of {lift.about['output']} "
        f"runs from {value['lowest']} in the lowest to {value['highest']} in the highest.{gini}",
    )


def _on(table: pd.DataFrame, on: str, target: Hashable = None) -> pd.DataFrame:
    return table[(table["on"] == on) & (target is None or table["output"] == target)]


def joined(items: Iterable[object]) -> str:
    """Such as "a, b and c"."""
    names = [str(item) for item in items]
    if len(names) > _MAX_NAMED:
        names[_MAX_NAMED - 1 :] = [f"{len(names) - _MAX_NAMED + 1:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
