"""Not built yet."""

from forest_lens.analyses.study import Study


def neighbours(study: Study) -> None:
    raise NotImplementedError
