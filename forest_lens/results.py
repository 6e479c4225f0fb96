"""Every kind of result, to annotate with and to test for."""

from forest_lens.analyses.audit.drift import Drift
from forest_lens.analyses.audit.novelty import Novelty
from forest_lens.analyses.audit.run import Audit
from forest_lens.analyses.effects.accumulated import AccumulatedEffects
from forest_lens.analyses.effects.dependence import PairDependence, PartialDependence
from forest_lens.analyses.effects.interactions import Interactions
from forest_lens.analyses.effects.monotonicity import Monotonicity
from forest_lens.analyses.explanations.attributions import Attributions
from forest_lens.analyses.explanations.counterfactuals import Counterfactuals
from forest_lens.analyses.explanations.explain import Explanation
from forest_lens.analyses.explanations.shap_interactions import ShapInteractions
from forest_lens.analyses.importance.impurity import ImpurityImportance
from forest_lens.analyses.importance.permutation import PermutationImportance
from forest_lens.analyses.performance.comparison import Comparison
from forest_lens.analyses.performance.error_curve import ErrorCurve
from forest_lens.analyses.performance.operating_points import OperatingPoints
from forest_lens.analyses.performance.performance import Performance
from forest_lens.analyses.performance.weak_segments import WeakSegments
from forest_lens.analyses.pricing.double_lift import DoubleLift
from forest_lens.analyses.pricing.lift import Lift
from forest_lens.analyses.pricing.observed_vs_modelled import ObservedVsModelled
from forest_lens.analyses.pricing.stability import Stability
from forest_lens.analyses.proximity.neighbours import Neighbours
from forest_lens.analyses.proximity.proximities import Proximities
from forest_lens.analyses.splits.level_groups import LevelGroups
from forest_lens.analyses.splits.pair_map import PairGrid, PairMap
from forest_lens.analyses.splits.split_map import SplitMap
from forest_lens.analyses.splits.thresholds import Thresholds
from forest_lens.analyses.splits.tree_view import TreeView
from forest_lens.analyses.uncertainty.confidence import ConfidenceIntervals
from forest_lens.analyses.uncertainty.intervals import PredictionIntervals
from forest_lens.analyses.uncertainty.prediction_sets import PredictionSets
from forest_lens.analyses.uncertainty.spread import Spread
from forest_lens.core.result import Result
from forest_lens.estimators.forest.selection import Selection
from forest_lens.estimators.forest.tuning import Tuning
from forest_lens.report.document import Report

__all__ = [
    "AccumulatedEffects",
    "Attributions",
    "Audit",
    "Comparison",
    "ConfidenceIntervals",
    "Counterfactuals",
    "DoubleLift",
    "Drift",
    "ErrorCurve",
    "Explanation",
    "ImpurityImportance",
    "Interactions",
    "LevelGroups",
    "Lift",
    "Monotonicity",
    "Neighbours",
    "Novelty",
    "ObservedVsModelled",
    "OperatingPoints",
    "PairDependence",
    "PairGrid",
    "PairMap",
    "PartialDependence",
    "Performance",
    "PermutationImportance",
    "PredictionIntervals",
    "PredictionSets",
    "Proximities",
    "Report",
    "Result",
    "Selection",
    "ShapInteractions",
    "SplitMap",
    "Spread",
    "Stability",
    "Thresholds",
    "TreeView",
    "Tuning",
    "WeakSegments",
]
