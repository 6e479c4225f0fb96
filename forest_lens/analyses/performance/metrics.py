"""Weighted scores, calibration and confusion for one target on one set of rows."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forest_lens.arrays import Floats, Floats2, Ints
from forest_lens.core.arithmetic import divide, group_means
from forest_lens.core.bands import equal_groups
from forest_lens.core.losses import LOSSES, Loss
from forest_lens.core.objective import Objective
from forest_lens.core.result import long_table

_GROUPS = 10
_MIN_ROWS_IN_GROUP = 10


class Scored(NamedTuple):
    """`observed` and `predicted` are (rows, 1), or (rows, classes) with one-hot observations."""

    observed: Floats2
    predicted: Floats2
    weights: Floats
    clusters: Ints | None

    def mean(self, loss: Loss) -> float:
        counted = self.weights > 0
        losses = loss.per_row(self.observed, self.predicted)
        return float(np.average(np.where(counted, losses, 0.0), weights=self.weights))


def for_numbers(scored: Scored, own_loss: Loss | None, index: pd.Index) -> dict[str, pd.DataFrame]:
    """The scores, calibration and residuals of a numeric target."""
    observed, predicted, weights = scored.observed[:, 0], scored.predicted[:, 0], scored.weights
    squared_error = scored.mean(LOSSES["squared_error"])
    variance = np.average((observed - np.average(observed, weights=weights)) ** 2, weights=weights)
    varies = np.ptp(observed[weights > 0]) > 0
    scores = {
        "rmse": np.sqrt(squared_error),
        "mae": scored.mean(LOSSES["absolute_error"]),
        "r2": 1 - squared_error / variance if varies else np.nan,
    }
    if own_loss is not None:
        with np.errstate(divide="ignore", invalid="ignore"):  # Targets outside its range give NaN.
            scores["deviance"] = scored.mean(own_loss)
        if own_loss.quantiles:
            scores["below"] = np.average(observed <= predicted, weights=weights)
    residuals = {"prediction": predicted, "observed": observed, "residual": observed - predicted}
    return {
        "table": _score_table(scores),
        "calibration": pd.DataFrame({"class": None} | _calibration(scored, 0)),
        "residuals": pd.DataFrame(residuals | {"weight": weights}, index=index),
    }


def for_classes(
    scored: Scored, classes: Sequence[Hashable], objective: Objective
) -> dict[str, pd.DataFrame]:
    """The scores, calibration, confusion and figures by class of a set of classes."""
    n_classes = len(classes)
    labels = pd.Index(classes, tupleize_cols=False)
    cell = scored.observed.argmax(axis=1) * n_classes + objective.own_decision()(scored.predicted)
    confusion = np.bincount(cell, scored.weights, n_classes**2).reshape(n_classes, n_classes)
    right = confusion.diagonal()
    present = confusion.sum(axis=1)
    called = confusion.sum(axis=0)
    shown = [objective.positive] if n_classes == 2 else list(range(n_classes))
    by_class = pd.DataFrame(
        {
            "class": labels,
            "weight": present,
            # As in scikit-learn, a class that occurs but is never predicted has no precision.
            "precision": divide(right, np.where(called > 0, called, present)),
            "recall": divide(right, present),
            "auc": np.resize([_auc(scored, column) for column in shown], n_classes),
        }
    )
    means = by_class[["precision", "recall", "auc"]].iloc[shown].mean()
    scores = {
        "accuracy": right.sum() / present.sum(),
        "precision": means["precision"],
        "recall": means["recall"],
        "log_loss": scored.mean(LOSSES["log_loss"]),
        "brier": scored.mean(LOSSES["brier"]),
        "auc": means["auc"],
    }
    curves = [
        pd.DataFrame({"class": classes[j]} | _calibration(scored, j, n_classes)) for j in shown
    ]
    return {
        "table": _score_table(scores),
        "calibration": pd.concat(curves),
        "by_class": by_class,
        "confusion": long_table([("observed", labels), ("predicted", labels)], weight=confusion),
    }


def _score_table(scores: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({"metric": list(scores), "value": list(scores.values())})


def _calibration(scored: Scored, column: int, n_classes: int = 1) -> dict[str, Floats]:
    prediction, volume = scored.predicted[:, column], scored.weights
    if n_classes > 2:
        # Most rows are nowhere near any one class. Sharing out its expected rows too keeps groups
        # for those that are.
        volume = volume * (1 + divide(prediction, np.average(prediction, weights=volume) or 1.0))
    min_rows = _MIN_ROWS_IN_GROUP * (1 if n_classes == 1 else max(n_classes, 3))
    groups = equal_groups(prediction, volume, _GROUPS, min_rows)
    predicted = group_means(groups, prediction, scored.weights).mean
    observed, error, weight, _ = group_means(
        groups, scored.observed[:, column], scored.weights, scored.clusters
    )
    return {"predicted": predicted, "observed": observed, "std_error": error, "weight": weight}


def _auc(scored: Scored, column: int) -> float:
    """The chance that a row of the class outranks another row, with ties counting half."""
    # scikit-learn's `roc_auc_score` takes longer than the prediction, and refuses absent classes.
    _, rank = np.unique(scored.predicted[:, column].round(12), return_inverse=True)
    inside = np.bincount(rank, scored.weights * scored.observed[:, column])
    outside = np.bincount(rank, scored.weights * (1 - scored.observed[:, column]))
    pairs = inside.sum() * outside.sum()
    return float(inside @ (np.cumsum(outside) - outside / 2) / pairs) if pairs else np.nan
