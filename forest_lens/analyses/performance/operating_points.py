"""operating_points."""

from typing import Any

from forest_lens.core.result import Result


class OperatingPoints(Result):
    pass


def operating_points(study: Any) -> Any:
    raise NotImplementedError
