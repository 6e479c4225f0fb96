"""The entrance: a fitted model, its rows, and every analysis as a method."""

from dataclasses import replace
from typing import Any

from forest_lens.adapters import read_model
from forest_lens.adapters.check import check_import
from forest_lens.analyses import (
    accumulated,
    confidence,
    contributions,
    dependence,
    error_curve,
    explain,
    impurity,
    interactions,
    intervals,
    lift,
    neighbours,
    observed_vs_modelled,
    pair_map,
    performance,
    permutation,
    prediction,
    prediction_sets,
    proximities,
    shap_interactions,
    shapley,
    split_map,
    splits,
    spread,
    stability,
    tree_view,
)
from forest_lens.analyses.audit.run import audit
from forest_lens.analyses.study import Study
from forest_lens.data import as_data, name_targets
from forest_lens.limits import require_count


class Lens(Study):
    """Read a fitted tree ensemble once, and ask it questions.

    The model is checked against its own predictions as it is read. It and the rows are copied,
    so later changes to either do not reach the lens.

    Args:
        model: A fitted tree, forest or booster, alone or in a pipeline.
        train: The rows that the model was fitted on, in the same order: `X`, `(X, y)` or `Data`.
        test: Rows that the model has not seen, in any of the same forms.
        n_jobs: The number of threads; -1 for every core. No result depends on it.

    Examples:
        >>> lens = fl.Lens(model, train=(X, y))
        >>> lens
        Lens(RandomForestRegressor: 50 trees, 6 features, 500 training rows)
    """

    def __init__(
        self, model: Any, *, train: Any = None, test: Any = None, n_jobs: int | None = -1
    ) -> None:
        if n_jobs is not None and require_count("n_jobs", n_jobs, least=-1024) == 0:
            raise ValueError("`n_jobs` cannot be 0. Pass a number of threads, or -1 for all cores.")
        pairs = {"training": train, "test": test}.items()
        given = {name: as_data(rows) for name, rows in pairs if rows is not None}
        X = next((data.X for data in given.values()), None)
        y = next((data.y for data in given.values() if data.y is not None), None)
        imported = read_model(model, X, with_bags=train is not None)
        forest = imported.forest
        forest = replace(
            forest,
            schema=forest.schema if X is None else forest.schema.named_after(X),
            targets=forest.targets if y is None else name_targets(forest.targets, y),
        )
        rows = {name: forest.read(data, name) for name, data in given.items()}
        check_import(imported, list(rows.values()))
        super().__init__(forest, rows.get("training"), rows.get("test"), n_jobs)

    def __repr__(self) -> str:
        forest = self.forest
        parts = [f"{len(forest.trees):,} trees", f"{len(forest.schema):,} features"]
        parts += [f"{len(r):,} {r.name} rows" for r in (self.train, self.test) if r is not None]
        return f"Lens({forest.source}: {', '.join(parts)})"

    # Each analysis takes the study first, so its signature and docstring are written once.
    predict = prediction.predict

    splits = splits.splits
    split_map = split_map.split_map
    pair_grid = pair_map.pair_grid
    pair_map = pair_map.pair_map
    tree = tree_view.tree
    audit = audit

    impurity_importance = impurity.impurity_importance
    permutation_importance = permutation.permutation_importance

    partial_dependence = dependence.partial_dependence
    pair_dependence = dependence.pair_dependence
    accumulated_effects = accumulated.accumulated_effects
    interactions = interactions.interactions

    contributions = contributions.contributions
    explain = explain.explain
    shap_values = shapley.shap_values
    shap_interactions = shap_interactions.shap_interactions

    spread = spread.spread
    confidence_intervals = confidence.confidence_intervals
    prediction_intervals = intervals.prediction_intervals
    prediction_sets = prediction_sets.prediction_sets
    performance = performance.performance
    error_curve = error_curve.error_curve
    neighbours = neighbours.neighbours
    proximities = proximities.proximities

    observed_vs_modelled = observed_vs_modelled.of_lens
    lift = lift.of_lens
    stability = stability.stability
