"""Not built yet."""

from forest_lens.analyses.study import Study


def of_lens(study: Study) -> None:
    raise NotImplementedError
