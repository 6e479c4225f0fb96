"""Which steps of a pipeline can be shown not to have seen the training targets."""

from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from forest_lens.adapters import sklearn_private
from forest_lens.adapters.pipeline import foreign

#: Packages whose transformers say so in their tags if they use the target.
_TRUTHFUL = (
    "sklearn.cluster",
    "sklearn.decomposition",
    "sklearn.feature_extraction",
    "sklearn.impute",
    "sklearn.kernel_approximation",
    "sklearn.manifold",
    "sklearn.preprocessing",
    "sklearn.random_projection",
    "category_encoders",
)
_RECORDS_OF_X = ("n_features_in_", "feature_names_in_", sklearn_private.OUTPUT_CONFIG)


def may_have_seen_y(step: Any) -> bool:
    """True unless the step is of a kind that ignores `y`, or has learnt nothing at all."""
    if isinstance(step, str) or step is None or type(step) is VarianceThreshold:
        return False
    if foreign.ignores_y(step):
        return False
    if (parts := _parts(step)) is not None:
        return any(may_have_seen_y(part) for part in parts)
    if type(step).__module__.startswith(_TRUTHFUL):
        return bool(get_tags(step).target_tags.required)
    return not _is_stateless(step)


def _parts(step: Any) -> list[Any] | None:
    if type(step) is FrozenEstimator:
        return [step.estimator]
    if type(step) is Pipeline:
        return [part for _, part in step.steps]
    if type(step) is FeatureUnion:
        return [part for _, part in step.transformer_list]
    if type(step) is ColumnTransformer:
        return [part for _, part, _ in step.transformers_]
    return list(step.transformers_.values()) if foreign.is_vectorizer(step) else None


def _is_stateless(step: Any) -> bool:
    """Whether it holds nothing but single settings. A list could have been filled in by `fit`."""
    settings = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    return hasattr(step, "__dict__") and all(
        name in _RECORDS_OF_X
        or isinstance(value, bool)
        or (name in settings and isinstance(value, str | int | float | None))
        for name, value in vars(step).items()
    )
