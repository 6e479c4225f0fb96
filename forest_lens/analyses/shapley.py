"""Not built yet."""

from forest_lens.analyses.study import Study


def shap_values(study: Study) -> None:
    raise NotImplementedError
