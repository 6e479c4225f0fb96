"""Not built yet."""

from forest_lens.analyses.study import Study


def interactions(study: Study) -> None:
    raise NotImplementedError
