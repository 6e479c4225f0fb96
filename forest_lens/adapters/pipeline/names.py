"""Names for the outputs of steps that are run, so that none passes for a column that it is not."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import pandas as pd

from forest_lens.adapters.pipeline.feed import run_feed, with_plain_types
from forest_lens.adapters.pipeline.graph import Graph, Opaque
from forest_lens.core.schema import Feature, Schema
from forest_lens.core.tables import as_table


def named_apart(
    graph: Graph, features: dict[int, Feature], inputs: Schema | None, rows: Any
) -> dict[int, Feature]:
    """`features`, with the step's label before the name of any output whose name is taken."""
    labels = {source: step.label for step in graph.opaque for source in step.columns}
    names: dict[int, Hashable] = {source: feature.name for source, feature in features.items()}
    for step in graph.opaque:
        for source in _under_false_names(step, names, inputs, rows):
            names[source] = f"{step.label}__{names[source]}"
    for pattern in ("{label}__{name}", "{name}_{source}"):
        counts = Counter(names.values())
        for source, name in names.items():
            if counts[name] > 1 and source in labels:
                names[source] = pattern.format(label=labels[source], name=name, source=source)
    return {source: replace(feature, name=names[source]) for source, feature in features.items()}


def _under_false_names(
    step: Opaque, names: dict[int, Hashable], inputs: Schema | None, rows: Any
) -> list[int]:
    """The step's outputs that bear an input's name, unless the rows show them to be that input."""
    outputs = {source: slot for slot, source in enumerate(step.columns) if source in names}
    if rows is None:
        return [source for source in outputs if inputs is None or names[source] in inputs.names]
    columns = getattr(rows, "columns", ()) if inputs is None else inputs.names
    place = {name: position for position, name in enumerate(columns)}
    if not (alike := [source for source in outputs if names[source] in place]):
        return []
    rows = with_plain_types(rows)
    given, made = (pd.DataFrame(as_table(table)) for table in (rows, run_feed(step.feed, rows)))
    return [
        source
        for source in alike
        if not _same(given.iloc[:, place[names[source]]], made.iloc[:, outputs[source]])
    ]


def _same(first: pd.Series, second: pd.Series) -> bool:
    known = first.notna().to_numpy()
    if (second.notna().to_numpy() != known).any():
        return False
    return bool((first.to_numpy()[known] == second.to_numpy()[known]).all())
