"""Not built yet."""

from forest_lens.analyses.study import Study


def confidence_intervals(study: Study) -> None:
    raise NotImplementedError
