"""weak_segments."""

from typing import Any

from forest_lens.core.result import Result


class WeakSegments(Result):
    pass


def weak_segments(study: Any) -> Any:
    raise NotImplementedError
