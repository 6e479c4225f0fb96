"""See what a fitted random forest has learned, and where it should not be trusted.

`Lens` is the entrance. Names load on first use, which keeps the import quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from forest_lens.stored import _blank as _blank

if TYPE_CHECKING:
    from forest_lens import datasets as datasets
    from forest_lens import results as results
    from forest_lens.analyses.performance.comparison import compare as compare
    from forest_lens.analyses.pricing.double_lift import double_lift as double_lift
    from forest_lens.analyses.pricing.lift import lift as lift
    from forest_lens.analyses.pricing.observed_vs_modelled import (
        observed_vs_modelled as observed_vs_modelled,
    )
    from forest_lens.core.limits import NotApplicableError as NotApplicableError
    from forest_lens.core.rows import Data as Data
    from forest_lens.estimators.forest.imputation import impute as impute
    from forest_lens.estimators.forest.random_forest import ForestClassifier as ForestClassifier
    from forest_lens.estimators.forest.random_forest import ForestRegressor as ForestRegressor
    from forest_lens.estimators.forest.selection import ForestSelector as ForestSelector
    from forest_lens.estimators.forest.selection import select as select
    from forest_lens.estimators.forest.thinned import ThinnedForest as ThinnedForest
    from forest_lens.estimators.forest.thinning import thin as thin
    from forest_lens.estimators.forest.tuning import tune as tune
    from forest_lens.estimators.glm.frequency_severity import FrequencySeverity as FrequencySeverity
    from forest_lens.estimators.glm.residual_ensemble import ResidualEnsemble as ResidualEnsemble
    from forest_lens.estimators.glm.score_glm import ScoreGLM as ScoreGLM
    from forest_lens.estimators.glm.stepwise import StepwiseGLM as StepwiseGLM
    from forest_lens.lens import Lens as Lens

__version__ = "0.1.0"

_HOMES = {
    "FrequencySeverity": "estimators.glm.frequency_severity",
    "ForestSelector": "estimators.forest.selection",
    "compare": "analyses.performance.comparison",
    "select": "estimators.forest.selection",
    "Data": "core.rows",
    "Lens": "lens",
    "NotApplicableError": "core.limits",
    "ForestClassifier": "estimators.forest.random_forest",
    "ForestRegressor": "estimators.forest.random_forest",
    "tune": "estimators.forest.tuning",
    "thin": "estimators.forest.thinning",
    "ThinnedForest": "estimators.forest.thinned",
    "impute": "estimators.forest.imputation",
    "lift": "analyses.pricing.lift",
    "double_lift": "analyses.pricing.double_lift",
    "observed_vs_modelled": "analyses.pricing.observed_vs_modelled",
    "StepwiseGLM": "estimators.glm.stepwise",
    "ResidualEnsemble": "estimators.glm.residual_ensemble",
    "ScoreGLM": "estimators.glm.score_glm",
}
__all__ = [*_HOMES, "datasets", "results"]


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> Any:
    if name in ("datasets", "results"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
