"""monotonicity."""

from typing import Any

from forest_lens.core.result import Result


class Monotonicity(Result):
    pass


def monotonicity(study: Any) -> Any:
    raise NotImplementedError
