"""Features that rank high on the rows that chose their splits, and earn nothing on others."""

import numpy as np
import pandas as pd

from forest_lens.analyses.audit.finding import Finding, percent
from forest_lens.core.arithmetic import cluster_likeness, independent_rows
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study

_MIN_SHARE = 0.05
_MAX_KEPT = 0.1
# A feature can be judged only if its gain is this many times what chance gives on unseen rows.
_MIN_SIGNAL = 4


def min_share(rows: Rows) -> float:
    """The share of the gain below which these rows could not tell a real feature from noise."""
    if not np.ptp(rows.observed[rows.weights > 0], axis=0).any():
        return np.inf
    return max(_MIN_SHARE, _MIN_SIGNAL**2 / _worth(rows))


def left_unjudged(rows: Rows, least: float) -> str:
    """What rows with this `min_share` are too few for; empty if they are enough."""
    clusters = "" if rows.clusters is None else f" in {rows.clusters.max() + 1:,} clusters"
    these = f"The {rows.name} rows ({len(rows):,}{clusters})"
    if least >= 1:
        return f"{these} are too few, or too alike in their target, to show overfitted features."
    if least > 2 * _MIN_SHARE:
        return (
            f"{these} are too few to show overfitting in a feature with under {percent(least)} "
            "of the gain."
        )
    return ""


def find_overfit(study: Study, importance: pd.DataFrame, rows: Rows) -> list[Finding]:
    """`importance` has `gain, share, unseen_gain` in the model's order, rescored on `rows`."""
    gain, share, unseen = (importance[name].to_numpy() for name in ("gain", "share", "unseen_gain"))
    # Noise's unseen gain is a covariance of two unrelated things over the rows: the feature's part
    # of the prediction, whose variance is at most its gain, and the target.
    chance = np.sqrt(np.abs(gain * gain.sum()) / _worth(rows))
    real = (unseen > chance) | (unseen > _MAX_KEPT * gain)
    outranks_real = gain > gain[real & (unseen > chance)].min(initial=np.inf)
    prominent = (share >= min_share(rows)) & ((share >= 1 / len(share)) | outranks_real)
    findings = []
    for position in np.flatnonzero(prominent & ~real).tolist():
        name, kept = study.forest.schema.names[position], unseen[position] / gain[position]
        holds = f"of that holds on the {rows.name} rows"
        little = f"only {percent(kept)} {holds}, no more than noise would show"
        message = (
            f"{name} ranks {1 + (gain > gain[position]).sum()} of {len(gain)} on the fitted rows, "
            f"with {percent(share[position])} of the gain, but "
            f"{little if kept >= 0.001 else 'none ' + holds}. {_advice(study, position)}"
        )
        findings.append(Finding("overfit", position, gain[position], share[position], message))
    return findings


def _worth(rows: Rows) -> float:
    """How many independent rows these are worth, to a feature that is constant in a cluster."""
    likeness = cluster_likeness(rows.observed, rows.weights, rows.clusters)
    return float(independent_rows(rows.weights, rows.clusters, likeness))


def _advice(study: Study, position: int) -> str:
    column = np.empty(0) if study.train is None else study.train.matrix[:10_000, position]
    if len(column) and not (column % 1).any() and len(np.unique(column)) > 0.95 * len(column):
        return "It looks like an identifier; drop it and refit."
    return "Do not trust its ranking; refit without it, or with larger leaves, and compare."
