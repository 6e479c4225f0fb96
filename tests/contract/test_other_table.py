"""The table for sums of trees under other names, and for models without trees."""

from tests.contract.table import cells, run


@cells("other")
def test_the_cell_is_true_or_declined_on_purpose(family, way, claim):
    run(family, way, claim)
