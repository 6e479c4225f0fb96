"""drift."""

from typing import Any

from forest_lens.core.result import Result


class Drift(Result):
    pass


def drift(study: Any) -> Any:
    raise NotImplementedError
