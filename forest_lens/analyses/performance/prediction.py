"""The model's predictions."""

from typing import Any

from forest_lens.core.limits import require_choice
from forest_lens.study.study import Study


def predict(study: Study, X: Any, scale: str = "response") -> Any:
    """The model's predictions, as an array.

    Args:
        X: The rows to predict.
        scale: `"response"` gives what the model's `predict` gives, or for a classifier its
            `predict_proba`. `"link"` gives the raw output, before any inverse link.

    Examples:
        >>> lens.predict(X[:3]).shape
        (3,)
    """
    require_choice("scale", scale, ("response", "link"))
    forest = study.forest
    raw = forest.predict_raw(forest.read(X), study.n_jobs)
    if scale == "link":
        return raw[:, 0] if forest.n_outputs == 1 else raw
    return forest.as_predicted(forest.link.inverse(raw))
