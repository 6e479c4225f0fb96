"""Not built yet."""

from forest_lens.analyses.study import Study


def stability(study: Study) -> None:
    raise NotImplementedError
