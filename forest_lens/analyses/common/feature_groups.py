"""The argument `groups`, where it means groups of features."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from forest_lens.arrays import Ints
from forest_lens.core.schema import Schema

#: The positions of each group's features, by the group's name.
Groups = dict[Hashable, list[int]]


def resolve_groups(schema: Schema, groups: Any) -> Groups:
    """A dictionary or a list of lists of features, and then each other feature on its own."""
    if isinstance(groups, str):
        raise ValueError(f"`groups` must be a dictionary or a list of lists, not {groups!r}.")
    if isinstance(groups, Mapping):
        members = {name: schema.positions(keys) for name, keys in groups.items()}
    else:
        listed = [schema.positions(keys) for keys in ([] if groups is None else groups)]
        members = {" + ".join(map(str, schema.names[group])): group for group in listed}
    taken = np.bincount([j for group in members.values() for j in group], minlength=len(schema))
    if taken.max() > 1:
        name = schema.names[taken.argmax()]
        raise ValueError(f"{name!r} is in more than one group. Use a separate call for each.")
    alone = {schema.features[j].name: [j] for j in np.flatnonzero(taken == 0).tolist()}
    if clash := alone.keys() & members.keys():
        raise ValueError(
            f"The group {clash.pop()!r} is named after a feature outside it. Rename it."
        )
    return members | alone


def group_numbers(groups: Groups) -> Ints:
    """(features) the place of each feature's group."""
    places = np.repeat(np.arange(len(groups)), [len(members) for members in groups.values()])
    return places[np.argsort(np.concatenate(list(groups.values())))].astype(np.int64)
