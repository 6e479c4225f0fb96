"""Shapley values and interactions, Friedman's H, and the methods for correlated features.

Peers build their explainers before the clock starts. Those that take one row at a time are timed
on a few rows; woodelf, whose time hardly depends on the rows, is timed on a few trees.
"""

import copy
import json

import numpy as np
import pandas as pd
from sklearn import inspection
from sklearn.base import is_classifier

import forest_lens as fl
from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import THREADS, load

#: The rows to explain. Anything else gets 256.
_ROWS = {"reference": 1024, "booster": 100_000}
_SAME_AS_REFERENCE = ("1,000,000 rows", "pandas", "polars")


def races(work):
    X, jobs = _rows(work), []
    if work.shape != "1,000,000 rows":
        few = X[: 1 if work.shape == "2,000 columns" else len(X) // 8 or 1][:2000]
        jobs += [("shap_values", X, None), ("shap_values, 100 background rows", X, work.X[:100])]
        jobs += [("shap_interactions", few, None)]
    if work.shape == "booster":
        jobs += [("shap_values, 20,000 background rows", X, work.X)]
    for job, rows, background in jobs:
        yield _shapley_race(work, job, rows, background)
    if work.shape != "1 row":
        yield from _effects(work)


def _rows(work):
    count = _ROWS.get(work.shape, 256)
    return (load("1,000,000 rows") if count > len(work.X_new) > 1000 else work).X_new[:count]


def _shapley_race(work, job, X, background):
    pairs = job == "shap_interactions"

    def ours():
        if pairs:
            return work.lens.shap_interactions(X).values
        return work.lens.shap_values(X, background).values

    def peers():
        if work.shape in ("categories", "pipeline", *_SAME_AS_REFERENCE):
            return []  # No peer explains the first two in the user's own columns.
        makers = [_xgboost, _shap, _shapiq, _woodelf]
        if background is not None and len(background) > 100:
            makers = [_woodelf]
        return [peer for make in makers if (peer := make(work, X, background, pairs))]

    return Race(f"{job} ({len(X):,} rows)" if len(X) > 1 else job, ours, peers)


def _on_some_rows(name, explain, X, count, tolerance, target, pick=lambda ours: ours, part=1.0):
    count = min(count, len(X))
    return Peer(
        name,
        lambda: explain(X[:count]),
        lambda ours, theirs: close(pick(ours[:count]), theirs, tolerance),
        target,
        share=part * count / len(X),
    )


def _shap(work, X, background, pairs):
    import shap

    if pairs and work.shape not in ("reference", "300 rows", "booster"):
        return None  # One row takes from ten seconds to an hour.
    explainer = shap.TreeExplainer(work.model, background)
    if work.shape == "booster" and background is None:
        return None  # shap hands this to XGBoost.

    def explain(rows):
        if pairs:
            return explainer.shap_interaction_values(rows)
        return explainer.shap_values(rows, check_additivity=False)

    stated = work.shape == "reference" and background is None
    count = 1 if pairs else 50 if work.shape in ("booster", "300 rows") else 3
    # With a background, shap rounds thresholds and leaves to float32.
    tolerance = 1e-9 if background is None else 1e-4
    target = (100 if pairs else 40) if stated else None
    return _on_some_rows("shap", explain, X, count, tolerance, target)


def _shapiq(work, X, background, pairs):
    import shapiq

    if pairs and work.shape == "2,000 columns":
        return None
    n_classes = len(work.model.classes_) if is_classifier(work.model) else 0
    options = {"index": "SII", "max_order": 2} if pairs else {}
    if background is not None:
        options = {"mode": "interventional", "reference_dataset": background, "backend": "shapiq"}
    explainer = shapiq.TreeExplainer(work.model, class_index=0 if n_classes else None, **options)
    explainer.explain(X[0])
    upper = np.triu_indices(X.shape[1], 1) if pairs else (np.arange(X.shape[1]),)
    cells = list(zip(*(side.tolist() for side in upper), strict=True))

    def explain(rows):
        return [[found[cell] for cell in cells] for found in explainer.explain_X(rows)]

    def pick(ours):
        return (1 + pairs) * (ours[..., 0] if n_classes else ours)[:, *upper]

    count = 50 if work.shape in ("booster", "300 rows") else 3
    return _on_some_rows("shapiq", explain, X, count, 1e-4, None, pick, 1 / max(n_classes, 1))


def _xgboost(work, X, background, pairs):
    import xgboost

    if background is not None or is_classifier(work.model):
        return None
    booster = _as_booster(work.lens.forest) if work.is_forest else work.model.get_booster()
    option = {"pred_interactions" if pairs else "pred_contribs": True}
    without_bias = (slice(None), *[slice(-1)] * (1 + pairs))

    def explain(rows):
        return booster.predict(xgboost.DMatrix(rows), **option)[without_bias]

    count = (1000 if work.shape in ("booster", "300 rows") else 32) // (4 if pairs else 1)
    target = {"reference": 4 if pairs else 6, "booster": 4}.get(work.shape)
    return _on_some_rows("XGBoost", explain, X, count, 1e-4, target)


def _as_booster(forest):
    """The same trees in XGBoost's format, as its kernel reads no other."""
    import xgboost

    trees, width = forest.trees, len(forest.schema)
    blank = xgboost.DMatrix(np.zeros((1, width)), [0])
    model = json.loads(xgboost.train({"base_score": 0}, blank, len(trees)).save_raw("json"))
    written = model["learner"]["gradient_booster"]["model"]["trees"]
    for tree, start, stop in zip(written, trees.starts[:-1], trees.starts[1:], strict=True):
        nodes, is_split = trees.nodes[start:stop], trees.is_split[start:stop]
        left, value = nodes["left"].astype(int) - start, trees.value[start:stop, 0]
        near = nodes["threshold"].clip(max=1e38).astype(np.float32)
        above = np.where(near > nodes["threshold"], near, np.nextafter(near, np.float32(np.inf)))
        arrays = {
            "left_children": np.where(is_split, left, -1),
            "right_children": np.where(is_split, left + 1, -1),
            "parents": np.r_[2**31 - 1, trees.parent[start + 1 : stop].astype(int) - start],
            "split_indices": nodes["feature"],
            "split_conditions": np.where(is_split, above, value),
            "split_type": 0 * left,
            "default_left": nodes["missing_left"].astype(int),
            "base_weights": value,
            "loss_changes": 0 * value,
            "sum_hessian": trees.cover[start:stop],
        }
        tree.update({name: array.tolist() for name, array in arrays.items()})
        tree["tree_param"]["num_nodes"] = str(len(nodes))
    return xgboost.Booster({"nthread": THREADS}, model_file=bytearray(json.dumps(model).encode()))


def _woodelf(work, X, background, pairs):
    from woodelf import WoodelfExplainer

    if pairs or work.shape not in ("reference", "booster"):
        return None
    if work.is_forest:
        model = copy.copy(work.model)
        model.estimators_, model.n_estimators = model.estimators_[:2], 2
        share = 2 / work.model.n_estimators
    else:
        model, share = work.model.get_booster()[::20], 1 / 20
    expected = fl.Lens(model).shap_values(X, background).values

    def frame(rows):
        return None if rows is None else pd.DataFrame(rows).add_prefix("x")

    def agrees(_, theirs):
        # woodelf and XGBoost route a few rows in 100,000 differently, and we follow XGBoost.
        return np.quantile(abs(expected - theirs).max(axis=1), 0.999) < 1e-4 * abs(theirs).max()

    explainer, rows = WoodelfExplainer(model, frame(background)), frame(X)
    return Peer(
        "woodelf",
        lambda: explainer.shap_values(rows, verbose=False),
        agrees,
        share=share,
    )


def _effects(work):
    lens, X = work.lens, work.X_new[:2000]
    plain = isinstance(X, np.ndarray) and not is_classifier(work.model)

    def brute_pair():
        def run():
            return inspection.partial_dependence(
                work.model, X, [0, 1], grid_resolution=5, method="brute"
            )

        return [Peer("one scikit-learn pair, 20 x 20", run, None, 1, 25 / 400)] if plain else []

    def moved_rows():
        def agrees(ours, theirs):
            return close(
                np.diff(ours.table.query("feature == 'x0'")["effect"])[: len(theirs)], theirs, 1e-4
            )

        edges = lens.accumulated_effects(0, X=X).table["value"].dropna().to_numpy()
        peer = Peer("the model's own predictions", lambda: _local_effects(work, X, edges), agrees)
        peer.share = 1 / X.shape[1]
        return [peer] if plain else []

    yield Race("interactions", lambda: lens.interactions(X=X), brute_pair)
    yield Race("accumulated_effects", lambda: lens.accumulated_effects(X=X), moved_rows)
    if work.shape in ("reference", "categories", "2,000 columns"):
        options = {"conditional": True, "groups": "correlated"}
        yield Race("conditional importance", lambda: lens.permutation_importance(**options))


def _local_effects(work, X, edges):
    """The first feature's mean change over each bin, as model-agnostic tools find it."""
    X = X[~np.isnan(X[:, 0])]
    bins = np.searchsorted(edges, X[:, 0]).clip(min=1)
    moved = np.tile(X, (2, 1))
    moved[:, 0] = np.r_[edges[bins - 1], edges[bins]]
    lower, upper = work.predict(moved).reshape(2, -1)
    return np.bincount(bins - 1, upper - lower) / np.bincount(bins - 1)
