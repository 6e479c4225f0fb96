"""select."""

from typing import Any

from forest_lens.core.result import Result


class Selection(Result):
    pass


def select(study: Any) -> Any:
    raise NotImplementedError


class ForestSelector:
    pass
