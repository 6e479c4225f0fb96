"""How well the model predicts rows that it has not seen."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from forest_lens.analyses.common.panels import chosen_kinds, chosen_output
from forest_lens.analyses.performance import metrics
from forest_lens.core.losses import pinball
from forest_lens.core.model import Model
from forest_lens.core.result import About, Drawn, Result
from forest_lens.study.evidence import about_sets, predictions, scoring_rows, sets_of_rows
from forest_lens.study.study import Study


class Performance(Result):
    """Scores on each set of unseen rows.

    Attributes:
        table: `on, output, metric, value`, where `output` is the target's name.
        calibration: `on, output, class, predicted, observed, std_error, weight`, in up to ten
            groups by prediction. The standard error allows for clusters.
        residuals: `on, output, prediction, observed, residual, weight` for each row; empty for a
            classifier.
        by_class: `on, output, class, weight, precision, recall, auc`; empty for regression.
        confusion: `on, output, observed, predicted, weight`; empty for regression.
    """

    table: pd.DataFrame
    calibration: pd.DataFrame
    residuals: pd.DataFrame
    by_class: pd.DataFrame
    confusion: pd.DataFrame
    about: About

    title = "Performance"
    guide = (
        "On the left, rows are grouped by prediction: a calibrated model follows the diagonal, "
        "within the bars of two standard errors. On the right are the errors themselves. Test "
        "figures much worse than out-of-bag ones point to clustered rows or to drift."
    )

    def summary(self) -> pd.DataFrame:
        """The scores side by side, with a column for each set of rows."""
        wide = self.table.pivot_table("value", ["output", "metric"], "on", sort=False)
        return wide.rename_axis(columns=None).reset_index()

    def plot(self, kind: str | None = None, *, output: Hashable = None, ax: Any = None) -> Drawn:
        """Draw calibration beside the residuals, or beside a classifier's confusion matrix.

        Args:
            kind: One panel only: `"calibration"`, `"residuals"` or `"confusion"`. The last two
                show the test rows if there are any.
            output: The target, if there are several.
            ax: The axes to draw on. Without `kind`, they get the calibration.
        """
        from forest_lens.plots import performance

        kinds = ["calibration", "residuals" if self.confusion.empty else "confusion"]
        target = chosen_output(self.table, output)
        tables = {name: getattr(self, name) for name in chosen_kinds(kinds, kind, ax)}
        shown = {name: table[table["output"] == target] for name, table in tables.items()}
        return performance.panels(shown, target, self.about, ax)


def performance(study: Study, *, on: str | None = None) -> Performance:
    """Weighted scores on the test rows and the out-of-bag rows, side by side.

    Regression gives `rmse`, `mae`, `r2` and, if it is known, the mean of the model's own loss as
    `deviance`. A quantile model adds the share of rows `below` it. Classification gives
    `accuracy`, `precision`, `recall`, `log_loss`, `brier` and `auc`: for the positive one of two
    classes, or the plain mean over more. Classes are decided as the model's `predict` decides
    them, and the rows keep their own weights whatever the class weights were in fitting.

    Args:
        on: `"test"`, `"oob"` or `"train"` for one set of rows; by default all the unseen ones.

    Examples:
        >>> lens.performance().table["metric"].tolist()
        ['rmse', 'mae', 'r2', 'deviance']
    """
    model, objective = study.model, study.model.objective
    objective.require_target_scale()
    sets = {name: scoring_rows(study, name) for name in sets_of_rows(study, on)}
    parts: dict[str, list[pd.DataFrame]] = {}
    for name, rows in sets.items():
        predicted = predictions(study, rows)
        for target, columns in zip(model.targets, model.target_columns, strict=True):
            scored = metrics.Scored(
                rows.observed[:, columns], predicted[:, columns], rows.weights, rows.clusters
            )
            if target.classes is None:
                loss = objective.loss if target.quantile is None else pinball(target.quantile)
                tables = metrics.for_numbers(scored, loss, rows.index)
            else:
                tables = metrics.for_classes(scored, target.classes, objective)
            for key, table in tables.items():
                table.insert(0, "on", name)
                table.insert(1, "output", [target.name] * len(table))
                parts.setdefault(key, []).append(table)
    joined = {key: pd.concat(each, ignore_index=key != "residuals") for key, each in parts.items()}
    return Performance(
        table=joined["table"],
        calibration=joined["calibration"],
        residuals=joined.get("residuals", pd.DataFrame()),
        by_class=joined.get("by_class", pd.DataFrame()),
        confusion=joined.get("confusion", pd.DataFrame()),
        about=about_sets(study, sets, **_definitions(model)),
    )


def _definitions(model: Model) -> About:
    """Which loss the deviance is; or which class precision and recall are of, and at what cut."""
    objective = model.objective
    if not model.is_classifier:
        return {} if objective.loss is None else {"deviance": objective.loss.name}
    classes = (target.classes or () for target in model.targets)
    positive = [str(labels[objective.positive]) for labels in classes if len(labels) == 2]
    facts: About = {"positive_class": ", ".join(positive)} if positive else {}
    if (decision := objective.own_decision()).threshold is not None:
        label = model.responses[decision.of_class]
        facts["decision"] = f"{label} from a probability of {decision.threshold:.4g}"
    return facts
