"""Where each column of a pipeline comes from.

Every column that a folded step gives has one parent, and so goes back to one *source*: a column
of the user's, or an output of a step that cannot be folded.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from forest_lens.adapters import sklearn_private
from forest_lens.adapters.pipeline.feed import Feed, Pick, run_feed
from forest_lens.adapters.pipeline.foreign import Plan, plan_of
from forest_lens.adapters.pipeline.frame_steps import filler, parts_of, transformed
from forest_lens.adapters.pipeline.steps import Effect, Step, can_fold
from forest_lens.adapters.source import below
from forest_lens.arrays import Flags, Flags2, Floats, Ints
from forest_lens.core.tables import as_table

NamedSteps = Sequence[tuple[str, Any]]


class Column(NamedTuple):
    """A column at some point in the pipeline.

    Attributes:
        source: The number of its source, which is a column too.
        effect: What the steps since the source have done to it, all told.
        parent: The column that it was made from, and that column's `slot` among the inputs of
            step number `step`. All are -1 for a source.
    """

    source: int
    effect: Effect = Effect.KEEPS
    parent: int = -1
    step: int = -1
    slot: int = -1
    step_effect: Effect = Effect.KEEPS


class Table(NamedTuple):
    """What passes from one step to the next. `feed` computes it from the user's rows."""

    columns: list[int]
    dtypes: list[np.dtype[Any]]
    is_sparse: bool
    feed: Feed


class Expected(NamedTuple):
    """What is known of a step's outputs from the step after it."""

    width: int | None = None
    names: Sequence[Hashable] | None = None


class Opaque(NamedTuple):
    """A step that cannot be folded, whose outputs are the sources `columns`.

    `reads` are the sources that its inputs come from.
    """

    label: str
    transformer: Any
    columns: list[int]
    feed: Feed
    reads: set[int]


class Edges(NamedTuple):
    """Conditions `x <= limit` on sources. One that is `flipped` holds where its original fails."""

    limit: Floats
    flipped: Flags
    blur: Floats


@dataclass(eq=False)
class Graph:
    """The columns and steps of a pipeline. `sample` is some of the user's `rows`, or None."""

    sample: Any
    rows: Any = None
    columns: list[Column] = field(default_factory=list)
    names: dict[int, Hashable] = field(default_factory=dict)
    dtypes: dict[int, np.dtype[Any]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    opaque: list[Opaque] = field(default_factory=list)
    transformers: list[Any] = field(default_factory=list)

    def add_sources(self, names: Sequence[Hashable], dtypes: Sequence[Any]) -> Table:
        numbers = list(range(len(self.columns), len(self.columns) + len(names)))
        plain = [_plain(dtype) for dtype in dtypes]
        self.columns += map(Column, numbers)
        self.names.update(zip(numbers, names, strict=True))
        self.dtypes.update(zip(numbers, plain, strict=True))
        return Table(numbers, plain, False, ())

    def trace_all(self, steps: NamedSteps, table: Table, expected: Expected) -> Table:
        """Follow a table through steps in turn."""
        steps = [(name, step) for name, step in steps if not passes_on(step)]
        following = [_expected_by(step) for _, step in steps[1:]]
        for (name, step), wanted in zip(steps, [*following, expected], strict=False):
            table = self._trace(name, step, table, wanted)._replace(feed=(*table.feed, step))
        return table

    def _trace(self, name: str, step: Any, table: Table, expected: Expected) -> Table:
        if type(step) is FrozenEstimator:
            return self.trace_all([(name, step.estimator)], table, expected)
        if type(step) is Pipeline:
            return self.trace_all(step.steps, table, expected)
        if type(step) is ColumnTransformer and not step.transformer_weights:
            return self._trace_columns(step, table)
        if type(step) is FeatureUnion and not step.transformer_weights:
            branches = [(name, part) for name, part in step.transformer_list if part != "drop"]
            parts = [self.trace_all([branch], table, Expected()) for branch in branches]
            return _side_by_side(step, parts, any(part.is_sparse for part in parts))
        self.transformers.append(step)
        if can_fold(step) and table.columns:
            folded = Step(step, table.columns, _common(table.dtypes) == np.float32, table.is_sparse)
            numbers = self._add_step(folded)
            return Table(numbers, [folded.dtype] * len(numbers), folded.gives_sparse, ())
        plan = plan_of(step, table.dtypes) if table.columns else None
        if plan is not None and (self.sample is not None or not plan.run):
            return self._trace_plan(name, step, plan, table)
        return self.add_opaque(name, step, table, expected)

    def _trace_columns(self, step: Any, table: Table) -> Table:
        parts = []
        for name, transformer, chosen in step.transformers_:
            slots = list(sklearn_private.input_positions(step)[name])
            made = step.output_indices_[name]
            if made.stop > made.start:
                feed = (*table.feed, Pick(slots[0] if np.isscalar(chosen) else slots))
                columns, dtypes = ([entries[slot] for slot in slots] for entries in table[:2])
                part = Table(columns, dtypes, table.is_sparse, feed)
                width = Expected(made.stop - made.start)
                parts.append(self.trace_all([(name, transformer)], part, width))
        return _side_by_side(step, parts, step.sparse_output_)

    def _trace_plan(self, label: str, step: Any, plan: Plan, table: Table) -> Table:
        """Follow a step that takes a whole frame, and changes only some of its columns."""
        names = list(step.feature_names_in_)
        given = None
        if self.sample is not None:
            rows = run_feed(table.feed, self.sample if plan.lists_all else self.rows)
            given = pd.DataFrame(as_table(rows)).set_axis(names, axis=1).infer_objects()
            plan = plan if plan.lists_all else plan.with_labels_of(given)
        row = filler(names, plan, given)
        made = transformed(step, row)
        inputs = dict(zip(names, zip(table.columns, table.dtypes, strict=True), strict=True))
        columns = dict(zip(names, table.columns, strict=True))
        for part, outputs in parts_of(step, plan, row, made.columns, inputs):
            columns.update(zip(outputs, self._add_step(part), strict=True))
        if run := [output for outputs in plan.run.values() for output in outputs]:
            feed = (*table.feed, step, Pick(made.columns.get_indexer(run).tolist()))
            sources = self.add_sources(run, list(made.dtypes[run])).columns
            reads = {self.columns[inputs[name][0]].source for name in plan.run}
            self.opaque.append(Opaque(label, step, sources, feed, reads))
            columns.update(zip(run, sources, strict=True))
        kept = dict(inputs.values())
        numbers = [columns[name] for name in made.columns]
        dtypes = [kept.get(n, _plain(d)) for n, d in zip(numbers, made.dtypes, strict=True)]
        return Table(numbers, dtypes, False, ())

    def _add_step(self, step: Step) -> list[int]:
        first = len(self.columns)
        for slot, effect in step.outputs:
            parent = self.columns[step.inputs[slot]]
            overall = max(effect, parent.effect, key=lambda kind: kind.value)
            self.columns.append(
                Column(parent.source, overall, step.inputs[slot], len(self.steps), slot, effect)
            )
        self.steps.append(step)
        return list(range(first, len(self.columns)))

    def add_opaque(self, label: str, step: Any, table: Table, expected: Expected) -> Table:
        feed = (*table.feed, step)
        made = None if self.sample is None else run_feed(feed, self.sample)
        count = expected.width if made is None else made.shape[1]
        names = made.columns if isinstance(made, pd.DataFrame) else expected.names
        if names is None:
            names = self._output_names(step, table)
        if names is None and count is None:
            raise ValueError(
                f"The pipeline's step {label!r} does not say what columns it gives. Pass some "
                "rows, as Lens(model, train=X)."
            )
        if names is None or count not in (None, len(names)):
            names = [f"{label}{position}" for position in range(count or 0)]
        dtypes = [np.dtype(np.float64) if made is None else getattr(made, "dtype", None)]
        sources = self.add_sources(
            list(names),
            list(made.dtypes) if isinstance(made, pd.DataFrame) else dtypes * len(names),
        )
        reads = {self.columns[column].source for column in table.columns}
        self.opaque.append(Opaque(label, step, sources.columns, feed, reads))
        return sources._replace(is_sparse=sparse.issparse(made))

    def _output_names(self, step: Any, table: Table) -> list[Hashable] | None:
        """The names that a step gives its outputs, in terms of the user's columns if it can."""
        if not hasattr(step, "get_feature_names_out"):
            return None
        inputs = [str(self.names[self.columns[column].source]) for column in table.columns]
        usable = 0 < len(set(inputs)) == len(inputs) and not hasattr(step, "feature_names_in_")
        try:
            return list(step.get_feature_names_out(inputs if usable else None))
        except (AttributeError, TypeError):  # A step within it names nothing, or it takes no names.
            return None

    def evaluate(self, sources: dict[int, NDArray[Any]]) -> tuple[list[NDArray[Any]], Flags2]:
        """Every column for these values of the sources, and (columns, rows) which are refused."""
        values = [sources.get(number, np.empty(0)) for number in range(len(self.columns))]
        refused = np.zeros((len(values), len(next(iter(sources.values())))), bool)
        for step, outputs in zip(self.steps, self._outputs(), strict=True):
            made, refusals = step.run(np.array([values[column] for column in step.inputs]).T)
            np.logical_or.at(refused, [self.columns[c].source for c in step.inputs], refusals.T)
            for column, output in zip(outputs, made.T, strict=True):
                values[column] = output
        return values, refused

    def _outputs(self) -> list[Ints]:
        made_by = np.array([column.step for column in self.columns])
        return [np.flatnonzero(made_by == number) for number in range(len(self.steps))]

    def pull_back(self, columns: Ints, limits: Floats, blurs: Floats) -> Edges:
        """Conditions `x <= limit` on columns that are not coded, as conditions on their sources."""
        columns = columns.copy()
        edges = Edges(limits.copy(), np.zeros(len(limits), bool), blurs.copy())
        links = [(c.step, c.parent, c.slot, c.step_effect.value) for c in self.columns]
        made_by, parent, slot, effect = np.array(links).T
        for number, step in reversed(list(enumerate(self.steps))):
            here = made_by[columns] == number
            negated = here & (effect[columns] == Effect.NEGATES.value)
            edges.limit[negated] = below(-edges.limit[negated])
            edges.flipped[negated] ^= True
            rising = here & (effect[columns] == Effect.RISES.value) & np.isfinite(edges.limit)
            edges.limit[rising], edges.blur[rising] = step.pull_back(
                slot[columns[rising]], edges.limit[rising], edges.blur[rising]
            )
            columns[here] = parent[columns[here]]
        return edges


def passes_on(step: Any) -> bool:
    """Whether a step leaves new rows as they are. Samplers act only while a model is fitted."""
    identity = type(step) is FunctionTransformer and step.func is None
    return identity or step is None or isinstance(step, str) or hasattr(step, "fit_resample")


def _expected_by(step: Any) -> Expected:
    return Expected(getattr(step, "n_features_in_", None), getattr(step, "feature_names_in_", None))


def _plain(dtype: Any) -> np.dtype[Any]:
    return dtype if isinstance(dtype, np.dtype) else np.dtype(object)


def _common(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    numeric = all(dtype.kind in "biuf" for dtype in dtypes)
    return np.result_type(*set(dtypes)) if numeric else np.dtype(object)


def _side_by_side(step: Any, parts: list[Table], is_sparse: bool) -> Table:
    columns = [column for part in parts for column in part.columns]
    dtypes = [dtype for part in parts for dtype in part.dtypes]
    if (sklearn_private.output_container(step) or get_config()["transform_output"]) == "default":
        dtypes = [_common(dtypes)] * len(dtypes)
    return Table(columns, dtypes, is_sparse, ())
