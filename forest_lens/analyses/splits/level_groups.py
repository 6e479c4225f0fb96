"""level_groups."""

from typing import Any

from forest_lens.core.result import Result


class LevelGroups(Result):
    pass


def level_groups(study: Any) -> Any:
    raise NotImplementedError
