"""How well the model predicts rows that it has not seen."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from forest_lens.analyses import metrics
from forest_lens.analyses.assessed import assessed_about, assessed_rows, predictions
from forest_lens.analyses.panels import chosen_kinds, chosen_output
from forest_lens.analyses.study import Study
from forest_lens.data import Rows
from forest_lens.forest import Forest
from forest_lens.losses import LOSSES, Loss
from forest_lens.results import About, Drawn, Result


class Performance(Result):
    """Scores on each set of unseen rows.

    Attributes:
        table: `on, output, metric, value`, where `output` is the target's name.
        calibration: `on, output, class, predicted, observed, std_error, weight`, in up to ten
            groups by prediction.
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

    Regression gives `rmse`, `mae`, `r2` and the mean `deviance`: that of the model's own family,
    Poisson for rates, or else the squared error. Classification gives `accuracy`, `precision`,
    `recall`, `log_loss`, `brier` and `auc`: for the second of two classes, or the plain mean over
    more. Out-of-bag scores flatter a model whose rows come in clusters.

    Args:
        on: `"test"`, `"oob"` or `"train"` for one set of rows; by default all the unseen ones.

    Examples:
        >>> lens.performance().table["metric"].tolist()
        ['rmse', 'mae', 'r2', 'deviance']
    """
    forest, sets = study.forest, assessed_rows(study, on)
    family = _family(forest, list(sets.values()))
    parts: dict[str, list[pd.DataFrame]] = {}
    for name, rows in sets.items():
        predicted = predictions(study, name, rows)
        for target, columns in zip(forest.targets, forest.target_columns, strict=True):
            scored = metrics.Scored(rows.observed[:, columns], predicted[:, columns], rows.weights)
            if target.classes is None:
                tables = metrics.for_numbers(scored, family, rows.index)
            else:
                tables = metrics.for_classes(scored, target.classes)
            for key, table in tables.items():
                table.insert(0, "on", name)
                table.insert(1, "output", [target.name] * len(table))
                parts.setdefault(key, []).append(table)
    joined = {key: pd.concat(each, ignore_index=key != "residuals") for key, each in parts.items()}
    more = _positive_class(forest) if forest.is_classifier else {"deviance": family.name}
    return Performance(
        table=joined["table"],
        calibration=joined["calibration"],
        residuals=joined.get("residuals", pd.DataFrame()),
        by_class=joined.get("by_class", pd.DataFrame()),
        confusion=joined.get("confusion", pd.DataFrame()),
        about=assessed_about(study, sets, **more),
    )


def _positive_class(forest: Forest) -> About:
    """Which class the precision and the recall are of, for each target that has two."""
    classes = (target.classes or () for target in forest.targets)
    positive = [str(labels[1]) for labels in classes if len(labels) == 2]
    return {"positive_class": ", ".join(positive)} if positive else {}


def _family(forest: Forest, sets: list[Rows]) -> Loss:
    """The deviance to report."""
    if forest.loss.non_negative:
        return forest.loss
    rates = all(rows.exposure is not None and np.min(rows.observed) >= 0 for rows in sets)
    return LOSSES["poisson" if rates else "squared_error"]
