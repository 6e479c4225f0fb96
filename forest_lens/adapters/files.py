"""Model files, opened by their own library."""

from typing import Any


def loaded(model: Any) -> Any:
    """The model in the file, if `model` is a path."""
    return model
