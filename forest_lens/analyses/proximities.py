"""Not built yet."""

from forest_lens.analyses.study import Study


def proximities(study: Study) -> None:
    raise NotImplementedError
