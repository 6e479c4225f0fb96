"""The table for scikit-learn's models and ours."""

from tests.contract.table import cells, run


@cells("scikit-learn")
def test_the_cell_is_true_or_declined_on_purpose(family, way, claim):
    run(family, way, claim)
