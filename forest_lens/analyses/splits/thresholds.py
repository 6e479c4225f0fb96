"""thresholds."""

from typing import Any

from forest_lens.core.result import Result


class Thresholds(Result):
    pass


def thresholds(study: Any) -> Any:
    raise NotImplementedError
