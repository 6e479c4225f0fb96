"""Not built yet."""

from forest_lens.analyses.study import Study


def shap_interactions(study: Study) -> None:
    raise NotImplementedError
