"""Not built yet."""

from forest_lens.analyses.study import Study


def error_curve(study: Study) -> None:
    raise NotImplementedError
