"""Averaged forests as plain arrays and builtins, so that pickles outlive our own classes.

A change to this form takes a new `FORMAT`, and a step in `restore` that upgrades the old one.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from forest_lens.data import Target
from forest_lens.forest import Forest
from forest_lens.kernels.types import NODE
from forest_lens.losses import LOSSES
from forest_lens.schema import Feature, Schema
from forest_lens.trees import Trees

FORMAT = 1

_NODE_FIELDS = ("threshold", "left", "feature", "level_set", "missing_left")
_TREE_ARRAYS = ("starts", "sets", "value", "cover", "gain", "shown", "size", "source_id")
_PLAIN = (
    "source", "base", "tree_weights", "first_output", "rounds", "cover_means", "gain_means",
    "leaves_are_means", "bags", "why_no_bags",
)  # fmt: skip


def store(attributes: dict[str, Any]) -> dict[str, Any]:
    """The pickled state of an estimator that has these attributes."""
    others = {name: value for name, value in attributes.items() if name != "forest_"}
    forest = _flatten(attributes["forest_"]) if "forest_" in attributes else None
    return {"format": FORMAT, "attributes": others, "forest": forest}


def restore(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of the estimator whose pickled state this is."""
    if state.get("format") != FORMAT:
        raise ValueError(
            f"This model was saved in format {state.get('format')!r}, and this release of "
            f"forest_lens reads up to format {FORMAT}. Upgrade forest_lens."
        )
    forest = {} if state["forest"] is None else {"forest_": _rebuild(state["forest"])}
    return {**state["attributes"], **forest}


def _flatten(forest: Forest) -> dict[str, Any]:
    schema = forest.schema
    flat = {
        **{name: forest.trees.nodes[name] for name in _NODE_FIELDS},
        **{name: getattr(forest.trees, name) for name in _TREE_ARRAYS},
        **{name: getattr(forest, name) for name in _PLAIN},
        "notes": dict(forest.notes),
        "loss": next(
            (name for name, loss in LOSSES.items() if loss.name == forest.loss.name), None
        ),
        "targets": [(target.name, target.classes) for target in forest.targets],
        "features": [(f.name, f.levels, f.allows_missing) for f in schema.features],
        "named": schema.named,
        "largest": schema.largest,
    }
    # Trees thinned from a pipeline or another library can need more than the plain form holds.
    plain = _schema(flat)
    whole = all(getattr(plain, own.name) == getattr(schema, own.name) for own in fields(schema))
    flat["objects"] = {} if whole else {"schema": schema}
    flat["objects"] |= {} if flat["loss"] else {"loss": forest.loss}
    return flat


def _schema(flat: dict[str, Any]) -> Schema:
    features = (
        Feature(name, levels, allows_missing=gaps) for name, levels, gaps in flat["features"]
    )
    return Schema(tuple(features), named=flat["named"], largest=flat["largest"])


def _rebuild(flat: dict[str, Any]) -> Forest:
    nodes = np.zeros(len(flat["left"]), NODE)
    for name in _NODE_FIELDS:
        nodes[name] = flat[name]
    return Forest(
        trees=Trees(nodes=nodes, **{name: flat[name] for name in _TREE_ARRAYS}),
        schema=flat["objects"].get("schema") or _schema(flat),
        targets=tuple(Target(name, classes) for name, classes in flat["targets"]),
        loss=flat["objects"].get("loss") or LOSSES[flat["loss"]],
        averaged=True,
        notes=flat["notes"],
        **{name: flat[name] for name in _PLAIN},
    )
