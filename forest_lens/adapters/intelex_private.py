"""The one private name of scikit-learn-intelex that is read."""

from typing import Any

from forest_lens.adapters.source import private


def is_accelerated(model: Any, members: list[Any]) -> bool:
    """Whether oneDAL fitted it. Nothing public says whether it fell back on scikit-learn."""
    if not type(model).__module__.startswith(("sklearnex", "daal4py")):
        return False
    # A model that fell back lacks the attribute too, but then its roots have values.
    if not hasattr(model, "_onedal_estimator") and any(m.tree_.value[0].any() for m in members):
        return False
    return private("scikit-learn-intelex", "_onedal_estimator", model) is not None
