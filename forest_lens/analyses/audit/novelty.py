"""novelty."""

from typing import Any

from forest_lens.core.result import Result


class Novelty(Result):
    pass


def novelty(study: Any) -> Any:
    raise NotImplementedError
