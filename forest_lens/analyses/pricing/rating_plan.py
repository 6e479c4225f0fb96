"""rating_plan."""

from typing import Any


def rating_plan(study: Any) -> Any:
    raise NotImplementedError
