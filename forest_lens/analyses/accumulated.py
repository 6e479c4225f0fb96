"""Not built yet."""

from forest_lens.analyses.study import Study


def accumulated_effects(study: Study) -> None:
    raise NotImplementedError
