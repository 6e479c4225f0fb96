"""The table for LightGBM."""

from tests.contract.table import cells, run


@cells("lightgbm")
def test_the_cell_is_true_or_declined_on_purpose(family, way, claim):
    run(family, way, claim)
