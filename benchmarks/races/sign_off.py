"""Scores by group, operating points and weak segments."""

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier

from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import forgetting


def races(work):
    if work.shape == "1 row":
        return
    twenty = Peer("twenty predictions", lambda: work.predict(work.X), None, target=1, share=1 / 20)
    yield Race("weak_segments", lambda: forgetting(work.lens).weak_segments(), lambda: [twenty])
    if is_classifier(work.model):
        yield Race(
            "operating_points",
            lambda: forgetting(work.lens).operating_points(),
            lambda: [_curves(work)],
        )
    else:
        by = np.arange(len(work.y_new)) % 5
        yield Race(
            "performance by group",
            lambda: forgetting(work.lens).performance(by),
            lambda: [_by_group(work, by)],
        )


def _curves(work):
    def curves():
        given = work.y_new == work.model.classes_[0], work.predict(work.X_new)[:, 0]
        metrics.precision_recall_curve(*given)
        return metrics.auc(*metrics.roc_curve(*given)[:2])

    return Peer("scikit-learn", curves, lambda ours, theirs: close(ours.about["auc"], theirs, 1e-5))


def _by_group(work, by):
    def scores():
        predicted = work.predict(work.X_new)
        scorers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
        return [[f(work.y_new[by == g], predicted[by == g]) for f in scorers] for g in range(5)]

    def agrees(ours, theirs):
        return close(
            ours.table.query("metric in ['rmse', 'mae', 'r2']")["value"], np.ravel(theirs), 1e-5
        )

    return Peer("scikit-learn's metrics, without intervals", scores, agrees)
