"""The table for pipelines."""

from tests.contract.table import cells, run


@cells("pipeline")
def test_the_cell_is_true_or_declined_on_purpose(family, way, claim):
    run(family, way, claim)
