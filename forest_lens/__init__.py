"""See what a fitted random forest has learned, and where it should not be trusted.

`Lens` is the entrance. Names load on first use, which keeps the import quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forest_lens import datasets as datasets
    from forest_lens.analyses.double_lift import double_lift as double_lift
    from forest_lens.analyses.imputation import impute as impute
    from forest_lens.analyses.lift import lift as lift
    from forest_lens.analyses.observed_vs_modelled import (
        observed_vs_modelled as observed_vs_modelled,
    )
    from forest_lens.analyses.thinning import thin as thin
    from forest_lens.analyses.tuning import tune as tune
    from forest_lens.data import Data as Data
    from forest_lens.estimators.random_forest import ForestClassifier as ForestClassifier
    from forest_lens.estimators.random_forest import ForestRegressor as ForestRegressor
    from forest_lens.estimators.residual_ensemble import ResidualEnsemble as ResidualEnsemble
    from forest_lens.estimators.score_glm import ScoreGLM as ScoreGLM
    from forest_lens.estimators.stepwise import StepwiseGLM as StepwiseGLM
    from forest_lens.estimators.thinned import ThinnedForest as ThinnedForest
    from forest_lens.lens import Lens as Lens
    from forest_lens.limits import NotApplicableError as NotApplicableError

__version__ = "0.1.0"

_HOMES = {
    "Data": "data",
    "Lens": "lens",
    "NotApplicableError": "limits",
    "ForestClassifier": "estimators.random_forest",
    "ForestRegressor": "estimators.random_forest",
    "tune": "analyses.tuning",
    "thin": "analyses.thinning",
    "ThinnedForest": "estimators.thinned",
    "impute": "analyses.imputation",
    "lift": "analyses.lift",
    "double_lift": "analyses.double_lift",
    "observed_vs_modelled": "analyses.observed_vs_modelled",
    "StepwiseGLM": "estimators.stepwise",
    "ResidualEnsemble": "estimators.residual_ensemble",
    "ScoreGLM": "estimators.score_glm",
}
__all__ = [*_HOMES, "datasets"]


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return importlib.import_module(f"{__name__}.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
