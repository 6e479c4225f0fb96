"""Intervals, assessment, neighbours and imputation.

Calls start from a lens that remembers nothing, so its one-off work is part of our time. The
exception is "prepared": quantile-forest does the like while it is fitted, which is not timed.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.base import is_classifier

import forest_lens as fl
from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import THREADS, forgetting

_MAX_ROWS = 10_000


def races(work):
    lens, forest = work.lens, work.lens.forest
    X, bare = work.X_new, work.is_forest and isinstance(work.X, np.ndarray)
    without_test = fl.Lens(work.model, train=(work.X, work.y), n_jobs=THREADS)

    def fresh(opened=lens):
        return forgetting(opened)

    calibrating = lens if forest.bags is None else without_test
    if len(X) > 1:
        yield Race("performance", lambda: fresh().performance(on="test"), lambda: _scores(work))
        yield Race(
            "error_curve", lambda: fresh().error_curve(on="test"), lambda: _curve(work, bare)
        )
        yield _conformal_race(work)
    if not forest.is_classifier:
        calls = {"scaled": calibrating} | ({"quantile": lens} if forest.averaged else {})
        for method, opened in calls.items():
            job = f"prediction_intervals {method}"
            yield Race(
                f"{job}, first call",
                lambda m=method, o=opened: fresh(o).prediction_intervals(X, method=m),
            )
            yield Race(
                f"{job}, prepared",
                lambda m=method, o=opened: o.prediction_intervals(X, method=m),
                lambda m=method: _quantiles(work, m) if bare else [],
            )
    if forest.bags is not None:
        rows = X[:2000]
        yield Race(
            "confidence_intervals",
            lambda: fresh().confidence_intervals(rows),
            lambda: _jackknife(work, rows) if bare and not forest.is_classifier else [],
        )
        yield Race(
            "neighbours",
            lambda: fresh().neighbours(X[:_MAX_ROWS]),
            lambda: [_leaf_weights(work, X[:_MAX_ROWS])] if bare else [],
        )
    if work.shape in ("reference", "300 rows", "10 classes"):
        yield Race("proximities", lambda: fresh().proximities(), lambda: _shared_leaves(work))
    if work.shape == "missing values":
        holed = work.X[:1000]
        yield Race("impute", lambda: fl.impute(holed, n_jobs=THREADS), lambda: _imputer(holed))


def _scores(work):
    def score():
        y, predicted = work.y_new, work.predict(work.X_new)
        if not is_classifier(work.model):
            metrics.mean_absolute_error(y, predicted), metrics.r2_score(y, predicted)
            return metrics.root_mean_squared_error(y, predicted)
        called = predicted.argmax(axis=1)
        metrics.precision_recall_fscore_support(y, called), metrics.confusion_matrix(y, called)
        metrics.log_loss(y, predicted), metrics.roc_auc_score(y, predicted, multi_class="ovr")
        return metrics.accuracy_score(y, called)

    def agrees(ours, theirs):
        return close(ours.table["value"][0], theirs, 1e-5)

    return [Peer("scikit-learn's metrics", score, agrees)]


def _curve(work, bare):
    X, y = work.X_new[:100_000], work.y_new[:100_000]
    share = len(X) / len(work.X_new)

    def tree_by_tree():
        total, losses = 0.0, []
        for count, tree in enumerate(work.model.estimators_, 1):
            if is_classifier(tree):
                total = total + tree.predict_proba(X)
                losses.append(np.mean(total.argmax(axis=1) != y))
            else:
                total = total + tree.predict(X)
                losses.append(np.mean((total / count - y) ** 2))
        return losses

    def agrees(ours, theirs):
        return close(ours.table["loss"], theirs, 1e-3 if share == 1 else 0.02)

    return [Peer("scikit-learn, tree by tree", tree_by_tree, agrees, share=share)] if bare else []


def _conformal_race(work):
    """Both calibrate on the test rows, and then answer for half of the training rows."""
    X, classes = work.X[::2], work.lens.forest.is_classifier

    def ours():
        if classes:
            return forgetting(work.lens).prediction_sets(X, on="test", allow_empty=True)
        return forgetting(work.lens).prediction_intervals(X, method="plain", on="test")

    def peers():
        if work.shape in ("categories", "pipeline"):  # MAPIE tries a model on a row of zeros.
            return []
        from mapie.classification import SplitConformalClassifier
        from mapie.regression import SplitConformalRegressor

        def run():
            kind = SplitConformalClassifier if classes else SplitConformalRegressor
            fitted = kind(work.model, 0.9, prefit=True).conformalize(work.X_new, work.y_new)
            return (fitted.predict_set if classes else fitted.predict_interval)(X)[1][..., 0]

        def agrees(ours, theirs):
            if classes:
                return np.mean(ours.table["size"] == theirs.sum(axis=1)) > 0.99
            return close(ours.table[["lower", "upper"]], theirs, 0.01)

        return [Peer("MAPIE", run, agrees)]

    return Race("prediction_sets" if classes else "prediction_intervals plain", ours, peers)


def _quantiles(work, method):
    if work.shape not in ("reference", "300 rows", "fully grown"):  # Each needs a fit of its own.
        return []
    from quantile_forest import RandomForestQuantileRegressor

    names = ("n_estimators", "max_features", "min_samples_leaf", "random_state", "n_jobs")
    peer = RandomForestQuantileRegressor(**{name: getattr(work.model, name) for name in names})
    # By default it keeps one random row of each leaf; our quantiles use them all.
    peer.set_params(max_samples_leaf=None if method == "quantile" else 1).fit(work.X, work.y)
    X = work.X_new[:_MAX_ROWS]

    def agrees(ours, theirs):
        # It interpolates, and weighs leaves by their size, so only the averages can agree.
        return close(ours.table[["lower", "upper"]][: len(X)].mean(), theirs.mean(axis=0), 0.05)

    return [
        Peer(
            "quantile-forest" + ", whole leaves" * (method == "quantile"),
            lambda: peer.predict(X, quantiles=[0.05, 0.95]),
            agrees if method == "quantile" else None,
            target=3 if work.shape == "reference" else None,
            share=len(X) / len(work.X_new),
        )
    ]


def _jackknife(work, rows):
    import forestci

    def variances():
        return forestci.random_forest_error(work.model, work.X.shape, rows, calibrate=False)

    def agrees(ours, theirs):
        parts = ours.jackknife
        gap = parts["uncorrected"] - parts["correction"] - theirs
        return bool((gap.abs() < 0.02 * parts["correction"]).all())

    return [Peer("forestci", variances, agrees, target=10 if work.shape == "reference" else None)]


def _leaf_weights(work, X):
    model = work.model
    starts = np.cumsum([0, *(tree.tree_.node_count for tree in model.estimators_)])

    def by_leaf(rows, weights):
        leaves = model.apply(rows) + starts[:-1]
        firsts = np.arange(0, leaves.size + 1, leaves.shape[1])
        return sparse.csr_array((weights.ravel(), leaves.ravel(), firsts), (len(rows), starts[-1]))

    def product():
        bags = [np.bincount(drawn, minlength=len(work.X)) for drawn in model.estimators_samples_]
        members = by_leaf(work.X, np.column_stack(bags))
        shares = members.multiply(1 / members.sum(axis=0).clip(min=1)).T.tocsr()
        return by_leaf(X, np.full((len(X), len(bags)), 1 / len(bags))) @ shares

    def agrees(ours, theirs):
        heaviest = [np.sort(each[:100].toarray())[:, -5:] for each in (ours.matrix, theirs)]
        return close(*heaviest)

    return Peer("a sparse product of leaves (unranked)", product, agrees)


def _shared_leaves(work):
    from sklearn.preprocessing import OneHotEncoder

    def product():
        leaves = OneHotEncoder().fit_transform(work.model.apply(work.X))
        return leaves @ leaves.T / work.model.n_estimators

    def agrees(ours, theirs):
        kept = ours.matrix[:100].tocoo()
        return close(kept.data, theirs[:100].toarray()[kept.row, kept.col])

    return [Peer("a sparse product of leaves (no map or scores)", product, agrees)]


def _imputer(holed):
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    forest = RandomForestRegressor(50, min_samples_leaf=3, max_features=1 / 3, n_jobs=THREADS)
    imputer = IterativeImputer(forest, max_iter=1, random_state=0)

    def agrees(ours, theirs):
        return bool(pd.DataFrame(ours - theirs).where(np.isnan(holed)).abs().mean().max() < 0.1)

    return [Peer("IterativeImputer", lambda: imputer.fit_transform(holed), agrees, share=0.5)]
