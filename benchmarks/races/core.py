"""Opening a model, prediction, the split maps and the audit, dependence and path contributions."""

import numpy as np
import pandas as pd
from sklearn import inspection

import forest_lens as fl
from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import THREADS, forgetting

_TRAINED_ALIKE = ("1 row", "1,000,000 rows", "polars")


def races(work):
    lens, X = work.lens, work.X_new
    one_row, reference = work.shape == "1 row", work.shape == "reference"

    def target(ratio):
        return ratio if reference else None

    if work.shape not in _TRAINED_ALIKE:
        yield from _without_peers(work, reference)
    own = Peer("the model's own", lambda: work.predict(X), _near, 10 if one_row else target(4))
    yield Race("predict", lambda: lens.predict(X), lambda: [own, *_ydf(work)])
    yield Race("contributions", lambda: lens.contributions(X), lambda: _paths(work, target(5)))
    yardstick = Peer("the model's own prediction", lambda: work.predict(X[:1]), None, 10 * one_row)
    yield Race("explain", lambda: lens.explain(X[:1]), lambda: [yardstick])
    if lens.forest.averaged:
        yield Race("spread", lambda: lens.spread(X), lambda: _each_tree(work))
    rows = X[: 100_000 if work.shape == "1,000,000 rows" else 2000]
    for job, ice in (("partial_dependence", False), ("partial_dependence with ICE", True)):
        if not (ice and work.shape in ("2,000 columns", "1,000,000 rows")):
            yield Race(
                job,
                lambda ice=ice: lens.partial_dependence(X=rows, ice=ice),
                lambda: [_brute(work, rows, target(200))],
            )
    yield Race(
        "pair_dependence",
        lambda: lens.pair_dependence(0, 1, X=rows),
        lambda: [_brute_pair(work, rows, target(200))],
    )


def _near(ours, theirs):
    return close(ours, theirs, 1e-5 if theirs.dtype == np.float32 else 1e-9)


def _without_peers(work, reference):
    """No other tool does these, so they are measured in predictions of the training rows."""

    def opened():
        return fl.Lens(work.model, train=(work.X, work.y), n_jobs=THREADS)

    def fresh():
        return forgetting(work.lens)

    def yardstick(most):
        name = "one prediction of the training rows"
        return lambda: [
            Peer(name, lambda: work.predict(work.X), None, 1 / most if reference else 0)
        ]

    on = None if work.lens.forest.bags is None else "oob"
    yield Race("Lens(...)", opened, yardstick(2))
    yield Race("split_map", lambda: fresh().split_map(on=on), yardstick(2))
    yield Race("audit", lambda: fresh().audit(on=on), yardstick(5))
    yield Race("splits", lambda: fresh().splits())
    yield Race("impurity_importance", lambda: fresh().impurity_importance(on=on))
    yield Race("pair_map", lambda: work.lens.pair_map(0, 3))
    yield Race("pair_grid", lambda: fresh().pair_grid())
    yield Race("tree", lambda: work.lens.tree(0).table)
    if reference:
        yield Race("report", lambda: fresh().report())


def _ydf(work):
    if work.shape not in ("reference", "fully grown", "1,000,000 rows"):
        return []
    import ydf

    model = ydf.from_sklearn(work.model)

    def agrees(ours, theirs):  # Its import sends a row that lies on a threshold the other way.
        return np.isclose(ours, theirs, rtol=1e-5).mean() > 0.99

    return [Peer("YDF", lambda: model.predict({"features": work.X_new}), agrees)]


def _paths(work, target):
    X = work.X_new[:20_000]
    share = len(X) / len(work.X_new)
    if work.shape == "booster":
        import xgboost

        def run():
            booster, rows = work.model.get_booster(), xgboost.DMatrix(X)
            return booster.predict(rows, pred_contribs=True, approx_contribs=True)[:, :-1]

        return [Peer("XGBoost", run, lambda ours, theirs: close(ours.values, theirs, 1e-4))]
    if not work.is_forest or work.shape in ("categories", "polars"):
        return []
    import shap

    explainer = shap.TreeExplainer(work.model)

    def run():
        return explainer.shap_values(X, approximate=True, check_additivity=False)

    def agrees(ours, theirs):
        return close(ours.values[: len(X)], theirs)

    return [Peer("shap, approximate", run, agrees, target, share)]


def _each_tree(work):
    if not work.is_forest or work.shape in ("categories", "10 classes"):
        return []
    X = np.asarray(work.X_new[:100_000])

    def run():
        each = np.array([tree.predict(X) for tree in work.model.estimators_])
        return np.column_stack([each.std(axis=0), *np.quantile(each, [0.05, 0.95], axis=0)])

    def agrees(ours, theirs):
        return close(ours.table[["std", "lower", "upper"]][: len(X)], theirs)

    return [Peer("a loop over the trees", run, agrees, target=0, share=len(X) / len(work.X_new))]


def _scikit_learn(work, rows, grids):
    rows = rows.to_pandas() if work.shape == "polars" else rows
    keys = (
        list(rows.columns[: len(grids)]) if isinstance(rows, pd.DataFrame) else [0, 1][: len(grids)]
    )
    values = dict(zip(keys, grids, strict=True))
    result = inspection.partial_dependence(
        work.model, rows, keys, method="brute", custom_values=values
    )
    return np.moveaxis(result["average"], 0, -1).ravel()


def _brute(work, rows, target):
    """scikit-learn predicts once for each grid point, so it is timed on ten of them."""
    table = work.lens.partial_dependence(X=rows).table
    n_points = len(table) / table["output"].nunique()
    grid = table["value"][table["feature"] == "x0"].dropna().unique()[:10]

    def agrees(ours, theirs):
        return close(ours.table["prediction"][: len(theirs)], theirs, _precision(work))

    def run():
        return _scikit_learn(work, rows, [grid])

    return Peer("scikit-learn, brute", run, agrees, target, len(grid) / n_points)


def _brute_pair(work, rows, target):
    table = work.lens.pair_dependence(0, 1, X=rows).table
    n_cells = len(table) / table["output"].nunique()
    grids = [table["value_a"].unique()[:1], table["value_b"].dropna().unique()[:10]]

    def agrees(ours, theirs):
        return close(ours.table["prediction"][: len(theirs)], theirs, _precision(work))

    def run():
        return _scikit_learn(work, rows, grids)

    return Peer("scikit-learn, brute", run, agrees, target, len(grids[1]) / n_cells)


def _precision(work):
    return 1e-5 if work.shape == "booster" else 1e-9
