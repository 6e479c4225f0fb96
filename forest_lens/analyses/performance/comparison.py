"""compare."""

from typing import Any

from forest_lens.core.result import Result


class Comparison(Result):
    pass


def compare(study: Any) -> Any:
    raise NotImplementedError
