"""Not built yet."""

from forest_lens.analyses.study import Study


def performance(study: Study) -> None:
    raise NotImplementedError
