"""A user's model and rows, read together and checked against each other."""

from dataclasses import replace
from typing import Any

from forest_lens.adapters import read_model
from forest_lens.adapters.check import check_import, decides_as_read
from forest_lens.adapters.files import loaded
from forest_lens.core.forest import Forest
from forest_lens.core.quiet import quietly
from forest_lens.core.rows import Rows, as_data, name_targets
from forest_lens.study.declared import Declared


def open_model(
    model: Any, train: Any, test: Any, declared: Declared | None = None
) -> tuple[Forest, Rows | None, Rows | None]:
    """The model's forest under the user's own names, the training rows and the test rows."""
    model = loaded(model)
    pairs = {"training": train, "test": test}.items()
    given = {name: as_data(rows) for name, rows in pairs if rows is not None}
    X = next((data.X for data in given.values()), None)
    y = next((data.y for data in given.values() if data.y is not None), None)
    with quietly():  # Models warn of the unseen levels that the check's rows hold on purpose.
        imported = read_model(model, X, with_bags=train is not None)
        forest = (declared or Declared()).applied_to(imported.forest)
        forest = replace(
            forest,
            schema=forest.schema if X is None else forest.schema.named_after(X),
            targets=forest.targets if y is None else name_targets(forest.targets, y),
        )
        rows = {name: forest.read(data, name) for name, data in given.items()}
        check_import(imported, [(data.X, rows[name]) for name, data in given.items()])
        rule_was_read = declared is None or declared.decision_threshold is None
        if rule_was_read and not decides_as_read(imported, list(rows.values())):
            forest = replace(forest, objective=replace(forest.objective, decision=None))
    return forest, rows.get("training"), rows.get("test")
