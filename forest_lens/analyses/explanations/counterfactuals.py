"""counterfactuals."""

from typing import Any

from forest_lens.core.result import Result


class Counterfactuals(Result):
    pass


def counterfactuals(study: Any) -> Any:
    raise NotImplementedError
