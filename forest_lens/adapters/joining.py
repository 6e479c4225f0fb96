"""The trees of several forests as one set, on one schema."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forest_lens.adapters.refusals import NoTreesError
from forest_lens.arrays import Floats2, Ints
from forest_lens.core.forest import Forest
from forest_lens.core.schema import Feature
from forest_lens.core.trees import LevelSets, Trees


class Part(NamedTuple):
    """One member's trees as they are to be joined.

    Attributes:
        columns: (member's features) the position of each among the joined ones.
        value: (nodes, width) what takes the place of its values.
        gain_factor: What multiplies its gains.
    """

    forest: Forest
    columns: Ints
    value: Floats2
    gain_factor: float


def joined_features(parts: Sequence[Part], names: Sequence[Any]) -> tuple[Feature, ...]:
    """Features that every member can read: with the levels of all, and the limits of each."""
    readings: list[list[Feature]] = [[] for _ in names]
    for part in parts:
        for position, feature in zip(part.columns, part.forest.schema.features, strict=True):
            readings[position].append(feature)
    return tuple(_joined_feature(*pair) for pair in zip(names, readings, strict=True))


def _joined_feature(name: Any, readings: list[Feature]) -> Feature:
    read = [feature for feature in readings if not feature.ignored]
    if not read:
        return replace(readings[0] if readings else Feature(name), name=name)
    levels = tuple(dict.fromkeys(level for feature in read for level in feature.levels or ()))
    shared = {
        "name": name,
        "allows_missing": all(feature.allows_missing for feature in read),
        "allows_unseen": all(feature.allows_unseen for feature in read),
    }
    first, *others = (
        replace(f, **shared, levels=None if f.levels is None else levels) for f in read
    )
    # Bands come last among the levels, and a member may refuse a level that only others know.
    fixed = (f.levels for f in read if f.levels and (f.edges is not None or not f.allows_unseen))
    if any(other != first for other in others) or any(len(own) != len(levels) for own in fixed):
        raise NoTreesError(f"Its members read the column {name!r} in different ways.")
    return first


def joined_trees(parts: Sequence[Part], features: Sequence[Feature], order: Ints) -> Trees:
    """All the members' trees, in `order`, which counts through them end to end."""
    each = [part.forest.trees for part in parts]
    sizes = np.concatenate([np.diff(trees.starts).astype(np.int64) for trees in each])
    starts = np.r_[0, np.cumsum(sizes[order])]
    taken = np.repeat((np.cumsum(sizes) - sizes)[order] - starts[:-1], sizes[order])
    taken += np.arange(starts[-1])

    def joined(arrays: Any) -> NDArray[Any]:
        return np.asarray(np.concatenate(list(arrays))[taken])

    def numbers(trees: Trees) -> Ints:
        return np.arange(len(trees.nodes))

    left = joined(
        np.where(t.is_split, t.nodes["left"] - np.repeat(t.roots, np.diff(t.starts)), np.int64(-1))
        for t in each
    )
    level_sets = _level_sets(parts, features, len(taken))
    level_sets.offsets = level_sets.offsets[taken]
    sized = all(trees.size is not None for trees in each)
    return Trees.from_links(
        starts=starts,
        left=left,
        right=left + 1,
        feature=joined(part.columns[part.forest.trees.nodes["feature"]] for part in parts),
        threshold=joined(trees.nodes["threshold"] for trees in each),
        shown=joined(trees.shown_threshold(numbers(trees)) for trees in each),
        missing_left=joined(trees.nodes["missing_left"] for trees in each),
        level_sets=level_sets,
        value=joined(part.value for part in parts),
        cover=joined(trees.cover for trees in each),
        gain=joined(part.gain_factor * part.forest.trees.gain for part in parts),
        size=joined(trees.size for trees in each) if sized else None,
        source_id=joined(trees.number_of(numbers(trees)) for trees in each),
    )


def _level_sets(parts: Sequence[Part], features: Sequence[Feature], n_nodes: int) -> LevelSets:
    """The members' sets, end to end. A level that a member lacks goes as its unseen ones do."""
    level_sets, first = LevelSets(n_nodes), 0
    for part in parts:
        trees = part.forest.trees
        on_levels = np.flatnonzero(trees.nodes["level_set"] > 0)
        split_on = trees.nodes["feature"][on_levels]
        for position in np.unique(split_on).tolist():
            own, nodes = part.forest.schema.features[position], on_levels[split_on == position]
            known = {level: code for code, level in enumerate(own.levels or ())}
            levels = features[part.columns[position]].levels or ()
            codes = [*(known.get(level, len(known)) for level in levels), len(known)]
            level_sets.add(first + nodes, trees.left_levels(nodes, own.n_codes)[:, codes])
        first += len(trees.nodes)
    return level_sets
