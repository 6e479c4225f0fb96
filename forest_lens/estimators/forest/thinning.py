"""A few weighted trees that do nearly the work of a whole forest."""

from typing import Any

import numpy as np
from scipy import linalg, optimize
from sklearn.linear_model import lars_path_gram

from forest_lens.arrays import Floats, Floats2, Ints
from forest_lens.core.forest import Forest
from forest_lens.core.limits import (
    NotApplicableError,
    require_choice,
    require_count,
    require_memory,
)
from forest_lens.core.links import IDENTITY
from forest_lens.core.rows import Rows
from forest_lens.estimators.forest.thinned import ThinnedForest, keep_trees
from forest_lens.estimators.given import with_target
from forest_lens.study.evidence import class_weighted, unseen_rows
from forest_lens.study.opening import open_model
from forest_lens.study.study import Study

# Keeps the equations solvable where trees are identical.
_RIDGE = 1e-6


def thin(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    n_trees: int = 25,
    sample_weight: Any = None,
    exposure: Any = None,
    on: str = "oob",
    n_jobs: int | None = -1,
) -> ThinnedForest:
    """Choose at most `n_trees` of a forest's trees, and their weights, by non-negative LASSO.

    The targets are regressed on the trees' predictions (Friedman and Popescu's post-processing).
    The chosen trees' weights are then refitted without the penalty, and sum to one. No tree is
    scored on a row of its own bag. Because the choice uses up the out-of-bag rows, the result has
    none: score it on test rows.

    Args:
        model: A fitted forest, our own or another library's, alone or in a pipeline.
        X: The training rows, in their original order; or with `on="test"`, rows it has not seen.
            An `fl.Data` may also hold `y`, the weights and the exposure.
        y: Their targets or classes.
        n_trees: The most trees to keep.
        sample_weight: The rows' weights.
        exposure: A positive exposure for each row. `y` is then a total, such as a claim count.
        on: `"oob"` or `"test"`.
        n_jobs: The number of threads; -1 for every core.

    Examples:
        >>> small = fl.thin(model, X, y, n_trees=10)
        >>> len(small.trees_), round(float(small.weights_.sum()), 6)
        (10, 1.0)
        >>> lens = fl.Lens(small, train=(X, y))
    """
    n_trees = require_count("n_trees", n_trees)
    data = with_target(X, y, sample_weight, exposure)
    out_of_bag = require_choice("on", on, ("oob", "test")) == "oob"
    study = Study(*open_model(model, *((data, None) if out_of_bag else (None, data))), n_jobs)
    forest = study.forest
    _check_model(forest, out_of_bag)
    rows = class_weighted(study, unseen_rows(study, on))
    total = len(forest.trees)
    require_memory(8.0 * total**2, "The products of every two trees", "Thin a smaller forest")
    centre = np.average(rows.observed, axis=0, weights=rows.weights)
    unseen = [rows.weights @ (bag == 0) / rows.weights.sum() for bag in rows.bags]
    parts = forest.map_rows(
        _products, rows, centre, np.array(unseen), n_jobs=n_jobs, label="Thinning",
        passes=2 + total / 100, bytes_each=32.0 * total * len(centre),
    )  # fmt: skip
    products = np.asarray(sum(parts))
    return keep_trees(forest, *_choose(products[:-1, :-1], products[:-1, -1], n_trees), n_jobs)


def _check_model(forest: Forest, out_of_bag: bool) -> None:
    if not forest.averaged or forest.link != IDENTITY or forest.n_rounds != len(forest.trees):
        raise TypeError(
            f"fl.thin needs a forest whose prediction is the mean of its trees', and this "
            f"{forest.source}'s is not. For a smaller booster, fit fewer rounds."
        )
    if forest.is_classifier and len(forest.targets) > 1:
        raise TypeError("fl.thin takes one set of classes. Fit and thin a forest for each.")
    if out_of_bag and forest.bags is None:
        raise NotApplicableError(
            f"The model has no out-of-bag rows, because {forest.why_no_bags}. Pass rows that it "
            'has not seen, with on="test".'
        )


def _products(forest: Forest, centre: Floats, unseen: Floats, rows: Rows) -> Floats2:
    """(trees + 1, trees + 1) weighted products of the trees' predictions and, last, the target.

    On a row of its own bag, a tree is replaced by the mean of the trees that did not draw the row.
    Its departures from that mean on the `unseen` share of rows are scaled up to stand for all.
    """
    by_tree = forest.round_predictions(rows)
    if len(rows.bags):
        left_out = rows.bags == 0
        mean = np.einsum("tr,trk->rk", left_out, by_tree) / left_out.sum(axis=0)[:, None]
        scale = left_out / np.where(unseen > 0, unseen, 1)[:, None]
        by_tree = mean + (by_tree - mean) * scale[..., None]
    columns = np.concatenate([by_tree, rows.observed[None]]) - centre
    flat = (columns * np.sqrt(rows.weights)[:, None]).reshape(len(columns), -1)
    products: Floats2 = flat @ flat.T
    return products


def _choose(gram: Floats2, with_target: Floats, n_trees: int) -> tuple[Ints, Floats]:
    """The last trees on the LASSO path that are few enough, and their refitted weights."""
    scale = gram.diagonal().mean() or 1.0
    gram, with_target = gram / scale + _RIDGE * np.eye(len(gram)), with_target / scale
    path = np.zeros((len(gram), 1))
    if with_target.max() > 0:
        path = lars_path_gram(
            with_target, gram, n_samples=1, max_iter=4 * n_trees, method="lasso", positive=True
        )[2]
    few_enough = (path > 0).sum(axis=0) <= n_trees
    kept = np.flatnonzero(path[:, np.flatnonzero(few_enough)[-1]] > 0)
    if len(kept) == 0:  # No tree beats a constant, so none has a better claim than another.
        kept = np.arange(min(n_trees, len(gram)))
    # A heavy extra equation holds the weights' sum at one.
    heavy = 1e4
    root = linalg.cholesky(gram[np.ix_(kept, kept)] + heavy)
    wanted = linalg.solve_triangular(root, with_target[kept] + heavy, trans="T")
    weights = optimize.nnls(root, wanted)[0]
    return kept[weights > 0], weights[weights > 0] / weights.sum()
