"""Permutation importance."""

import numpy as np
from sklearn import inspection, metrics
from sklearn.base import is_classifier

from benchmarks import ranger
from benchmarks.timing import Peer, Race, close


def races(work):
    if work.shape == "1 row":
        return
    yield Race(
        "permutation_importance",
        lambda: work.lens.permutation_importance(),
        lambda: [_scikit_learn(work)],
    )
    if work.lens.forest.bags is not None and work.shape != "1,000,000 rows":
        yield Race(
            "permutation_importance, per tree, out of bag",
            lambda: work.lens.permutation_importance(1, per_tree=True, on="oob"),
            lambda: [_ranger(work)] if ranger.can_race(work) else [],
        )


def _in_order(work, result):
    return result.table.set_index("feature").loc[work.lens.forest.schema.names]


def _ranger(work):
    """ranger shuffles once, and only while it fits. Its trees are its own, so answers are near."""
    fit = ranger.ranger(work)

    def agrees(ours, theirs):
        return close(_in_order(work, ours)["importance"], theirs, 0.05)

    return Peer("ranger, less its fit", lambda: fit("permutation"), agrees, target=4, less=fit)


def _scikit_learn(work):
    """scikit-learn's cost is one prediction for each column and repeat, so it does a share."""
    whole = work.shape == "reference"
    repeats, n_rows = (5 if whole else 1), min(len(work.y_new), 20_000)
    X, y = work.X_new[:n_rows], work.y_new[:n_rows]
    X = X.to_pandas() if work.shape == "polars" else X
    if is_classifier(work.model):
        scoring = metrics.make_scorer(
            metrics.brier_score_loss, greater_is_better=False, response_method="predict_proba"
        )
    else:
        scoring = "neg_mean_squared_error"
    if work.shape == "2,000 columns":
        return Peer("one prediction a shuffle", lambda: work.predict(X), None, share=1 / 10_000)

    def agrees(ours, theirs):
        table = _in_order(work, ours)
        gap = np.abs(table["importance"] - theirs.importances_mean)
        # The shuffles differ, so the answers agree only within their noise.
        return bool((gap <= 10 * table["std_error"] * np.sqrt(len(work.y_new) / n_rows)).all())

    return Peer(
        "scikit-learn",
        lambda: inspection.permutation_importance(
            work.model, X, y, scoring=scoring, n_repeats=repeats, random_state=0
        ),
        agrees,
        target=12 if whole else None,
        share=repeats / 5 * n_rows / len(work.y_new),
    )
