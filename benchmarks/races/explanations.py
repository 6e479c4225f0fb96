"""Counterfactuals, and Shapley values of groups and of the response."""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor

import forest_lens as fl
from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import THREADS


def races(work):
    if work.shape != "reference":
        return
    import xgboost

    X, y = make_friedman1(5000, 9, noise=1, random_state=0)
    booster = xgboost.XGBRegressor(n_estimators=200, max_depth=4, n_jobs=THREADS)
    forest = RandomForestRegressor(100, max_features=1 / 3, n_jobs=THREADS, random_state=0)
    for name, model in (("booster", booster), ("deep forest", forest)):
        model.fit(X, y)
        for n_rows in (1, 10):
            yield _counterfactuals(name, model, X, n_rows)
    yield _groups(work)
    yield _oblivious(work)
    X, y = work.X[:5000].astype(float), work.y[:5000] > np.median(work.y)
    model = xgboost.XGBClassifier(n_estimators=300, learning_rate=0.05, n_jobs=THREADS)
    yield _probabilities(model.fit(X, y), X)


def _counterfactuals(name, model, X, n_rows):
    lens, predicted = fl.Lens(model, train=X, n_jobs=THREADS), model.predict(X)
    target = float(np.quantile(predicted, 0.3))
    rows = X[predicted > np.median(predicted)][:n_rows]

    def peers():
        import treecf

        explainer = treecf.Explainer(model, X)

        def run():
            return [
                explainer.explain(row, treecf.Target.raw(op="<=", value=target), seed=0)
                for row in rows
            ]

        return [Peer("treecf's heuristic", run, None, 2)]

    job = f"counterfactuals, {name}, {n_rows} row{'s' * (n_rows > 1)}"
    return Race(job, lambda: lens.counterfactuals(rows, below=target).table, peers)


def _groups(work):
    X, groups = work.X_new[:256], np.arange(20).reshape(5, 4).tolist()
    apart = Peer("the same ungrouped", lambda: work.lens.shap_values(X), None, 1)
    return Race(
        "shap_values, 5 groups", lambda: work.lens.shap_values(X, groups=groups), lambda: [apart]
    )


def _oblivious(work):
    import catboost

    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": THREADS}
    model = catboost.CatBoostRegressor(500, depth=6, **quiet).fit(work.X[:5000], work.y[:5000])
    lens, X = fl.Lens(model, n_jobs=THREADS), work.X_new[:5000]

    def theirs():
        pool = catboost.Pool(X)
        return model.get_feature_importance(pool, "ShapValues", thread_count=THREADS)[:, :-1]

    peer = Peer("CatBoost", theirs, close, 5)
    return Race(
        "shap_values, CatBoost (5,000 rows)", lambda: lens.shap_values(X).values, lambda: [peer]
    )


def _probabilities(model, X):
    """shap's error falls with the root of its work, so its share is the ratio of squared errors."""
    lens, rows, background = fl.Lens(model, n_jobs=THREADS), X[-6:], X[:100]

    def ours(**options):
        return lens.shap_values(rows, background, "response", **options).values

    def peers():
        import shap

        explainer = shap.PermutationExplainer(
            lambda mixed: model.predict_proba(mixed)[:, 1], background, seed=0
        )

        def run():
            return explainer(rows, silent=True).values

        truth = ours(n_permutations=20_000, random_state=1)
        share = np.square(ours() - truth).mean() / np.square(run() - truth).mean()
        return [Peer("shap's permutations, to the same error", run, None, 20, share)]

    return Race("shap_values, probabilities (6 rows)", ours, peers)
