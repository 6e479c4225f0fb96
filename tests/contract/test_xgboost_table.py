"""The table for XGBoost."""

from tests.contract.table import cells, run


@cells("xgboost")
def test_the_cell_is_true_or_declined_on_purpose(family, way, claim):
    run(family, way, claim)
