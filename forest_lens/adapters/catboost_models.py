"""CatBoost's models, read from their JSON export."""

import json
import sys
import tempfile
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from forest_lens.adapters import boosting
from forest_lens.adapters.boosting import boosted_forest, by_output
from forest_lens.adapters.source import (
    FLOAT32_MAX,
    Export,
    Given,
    Imported,
    above,
    before_float32,
    given_frame,
    numeric_schema,
    require_fitted,
    require_known,
    response,
)
from forest_lens.arrays import Flags, Floats2, Ints
from forest_lens.core import losses
from forest_lens.core.links import IDENTITY, LOG, separate_logits
from forest_lens.core.objective import ClassWeights, Decision, Objective
from forest_lens.core.schema import Schema, default_names
from forest_lens.core.trees import LevelSets, Trees

_OBJECTIVES = {
    "RMSE": boosting.SQUARED,
    "MultiRMSE": boosting.SQUARED,
    "MultiRMSEWithMissingValues": boosting.SQUARED,
    "MAE": boosting.ABSOLUTE,
    "Poisson": boosting.POISSON,
    "Logloss": boosting.BINARY,
    "CrossEntropy": boosting.BINARY,
    "MultiClass": boosting.MULTICLASS,
    "MultiClassOneVsAll": Objective(separate_logits(), losses.ONE_AGAINST_ALL),
    "MultiLogloss": boosting.SHARES,
    "MultiCrossEntropy": boosting.SHARES,
    "LogCosh": Objective(IDENTITY, losses.LOG_COSH),
    "MAPE": Objective(IDENTITY, losses.PERCENTAGE_ERROR),
    "YetiRank": boosting.RANKING,
    "PairLogit": boosting.RANKING,
}
#: Losses of a plain sum that take numbers, with the name and the default of their parameter.
_WITH_NUMBERS: dict[str, tuple[Any, str, str]] = {
    "Quantile": (losses.pinball, "alpha", "0.5"),
    "MultiQuantile": (losses.pinball, "alpha", "0.5"),
    "Expectile": (losses.expectile, "alpha", "0.5"),
    "Huber": (losses.huber, "delta", ""),
    "Lq": (losses.power_error, "q", ""),
}
_EXTREMES = {
    -FLOAT32_MAX: (-np.inf, -FLOAT32_MAX),
    FLOAT32_MAX: (float(above(FLOAT32_MAX)), np.inf),
}
_export = partial(Export, "CatBoost")


class _Rule(NamedTuple):
    """One split, on one of the user's columns: `x <= border`, or the levels that go left."""

    position: int
    border: float = 0.0
    missing_left: bool = True
    levels_left: Flags | None = None


def read(model: Any, given: Given) -> Imported:
    """Read any CatBoost model. The user's rows supply the labels, which it keeps only as hashes."""
    require_fitted(model, hasattr(model, "is_fitted") and model.is_fitted())
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise TypeError(
            f"This {type(model).__name__} has text or embedding features, which its trees read "
            "through statistics of their own. Turn them into numeric columns first."
        )
    names: list[Any] = model.feature_names_
    named = names != [str(position) for position in range(len(names))]
    schema = numeric_schema(names if named else [*default_names(len(names))], named, spelling=str)
    labels = _labels(model, schema, given)
    export = _exported(model, labels)
    columns = export["features_info"]
    if "ctrs" in columns:
        raise TypeError(
            f"This {type(model).__name__} splits on target statistics of its categories, which "
            "depend on the order of the training rows and on several columns at once. Fit it with "
            "`one_hot_max_size` at least as large as the number of levels."
        )
    if model.get_cat_feature_indices() and not labels:
        raise ValueError(
            f"This {type(model).__name__} keeps its categories only as hashes. Pass rows that hold "
            "their labels, as Lens(model, train=X)."
        )
    if "params" not in model.get_metadata():  # As after `sum_models`.
        boosting.refuse_objective(model, "unknown")
    settings = json.loads(model.get_metadata()["params"], object_hook=_export)
    objective = _objective(model, settings)
    hashes = _hashes(columns, labels)
    scale, base = export["scale_and_bias"]
    trees = _trees(export, scale, hashes)
    forest = boosted_forest(
        model,
        trees,
        _described(schema, columns, labels, hashes),
        objective,
        base=np.broadcast_to(base or 0.0, trees.value.shape[1]),
        tree_weights=scale * settings["boosting_options"]["learning_rate"],
        **by_output(len(trees), 1),
        cover_means="weighted rows",
        gain_means=None,
    )
    respond: Any = response if hasattr(model, "score") else partial(_native_response, objective)
    return Imported(forest, model, respond, dtypes=dict.fromkeys(labels, object))


def _native_response(objective: Objective, model: Any, X: Any) -> Floats2:
    """The response of the general `CatBoost` class, whose `predict` gives the raw output."""
    link = objective.link
    kind = "RawFormulaVal" if link == IDENTITY else "Exponent" if link == LOG else "Probability"
    return np.asarray(model.predict(X, prediction_type=kind))


def _labels(model: Any, schema: Schema, given: Given) -> dict[int, list[Hashable]]:
    """The distinct labels in each categorical column of the user's rows."""
    positions = model.get_cat_feature_indices()
    if not positions or (frame := given_frame(given, schema)) is None:
        return {}
    labels = {}
    for position in positions:
        found = frame.iloc[:, position].dropna().unique().tolist()
        whole = {int(x) if isinstance(x, float) else x for x in found}
        labels[position] = sorted(whole, key=lambda x: (isinstance(x, str), x))
    return labels


def _exported(model: Any, labels: dict[int, list[Hashable]]) -> Any:
    """The JSON export, which lists the hash of each label in the pool that it is given."""
    pool = None
    if labels:
        table = np.zeros((max(map(len, labels.values())), len(model.feature_names_)), object)
        for position, levels in labels.items():
            table[:, position] = np.resize(np.array([str(x) for x in levels], object), len(table))
        pool = sys.modules["catboost"].Pool(table, cat_features=list(labels))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_bytes(), object_hook=_export)


def _hashes(columns: Any, labels: dict[int, list[Hashable]]) -> dict[int, Ints]:
    """The hash of each label, signed as the splits have it."""
    entries = columns["cat_features_hash"] if labels else []
    signed = {entry["value"]: (entry["hash"] + 2**31) % 2**32 - 2**31 for entry in entries}
    return {j: np.array([signed[str(x)] for x in levels]) for j, levels in labels.items()}


def _objective(model: Any, settings: dict[str, Any]) -> Objective:
    saved = settings["loss_function"]
    objective = _named_objective(model, saved["type"], saved["params"])
    weights = settings["data_processing_options"]["class_weights"]
    objective = replace(objective, name=saved["type"], class_weights=ClassWeights.listed(weights))
    has_cut = objective.link is boosting.BINARY.link and hasattr(model, "score")
    threshold = model.get_probability_threshold() if has_cut else 0.5
    return objective if threshold == 0.5 else replace(objective, decision=Decision(threshold))


def _named_objective(model: Any, name: str, options: dict[str, str]) -> Objective:
    if name == "Tweedie":
        return Objective(LOG, losses.deviance(float(options["variance_power"])))
    if name in _WITH_NUMBERS:
        loss, parameter, default = _WITH_NUMBERS[name]
        return Objective(IDENTITY, loss(*map(float, options.get(parameter, default).split(","))))
    if name not in _OBJECTIVES:
        boosting.refuse_objective(model, name)
    return _OBJECTIVES[name]


def _described(
    schema: Schema, columns: Any, labels: dict[int, list[Hashable]], hashes: dict[int, Ints]
) -> Schema:
    """The schema with its levels and missing values. The export leaves out an empty list."""
    features = list(schema.features)
    for column in columns.get("float_features", ()):
        j = column["flat_feature_index"]
        # A missing value is stored as the most extreme float32, with a border of its own.
        ranges = tuple(_EXTREMES[x] for x in column["borders"] or () if x in _EXTREMES)
        features[j] = replace(features[j], missing_ranges=ranges)
    for column in columns["categorical_features"] if labels else ():
        j = column["flat_feature_index"]
        # A new label could be one that the trees test for but the user's rows did not hold.
        complete = set(column.get("values", ())) <= set(hashes[j].tolist())
        features[j] = replace(
            features[j], levels=tuple(labels[j]), allows_missing=False, allows_unseen=complete
        )
    return replace(schema, features=tuple(features))


def _rule(split: Any, columns: Any, hashes: dict[int, Ints]) -> _Rule:
    """A split of any kind, in the user's columns. A row goes right when its test holds."""
    require_known("CatBoost", "splits", [split["split_type"]], ["FloatFeature", "OneHotFeature"])
    if split["split_type"] == "FloatFeature":
        column = columns["float_features"][split["float_feature_index"]]
        missing_left = column["nan_value_treatment"] != "AsTrue"
        return _Rule(column["flat_feature_index"], split["border"], missing_left)
    position = columns["categorical_features"][split["cat_feature_index"]]["flat_feature_index"]
    # The last code is that of an unseen label.
    return _Rule(position, levels_left=np.append(hashes[position] != split["value"], True))


def _nested(tree: Any) -> Any:
    """A symmetric tree in the form of the others. Its first split is the one above the leaves."""
    weights = tree["leaf_weights"]
    values = np.reshape(tree["leaf_values"], (len(weights), -1)).tolist()
    level = [{"value": v, "weight": w} for v, w in zip(values, weights, strict=True)]
    for split in tree["splits"] or ():
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [{"split": split, "left": left, "right": right} for left, right in pairs]
    return level[0]


def _breadth_first(root: Any) -> list[Any]:
    """A tree's nodes. Each split gains its `weight`, and the place of its `first_child`."""
    nodes = [root]
    for node in nodes:
        if "split" in node:
            node["first_child"] = len(nodes)
            nodes += node["left"], node["right"]
    for node in reversed(nodes):
        if "split" in node:
            node["weight"] = node["left"]["weight"] + node["right"]["weight"]
    return nodes


def _trees(export: Any, scale: float, hashes: dict[int, Ints]) -> Trees:
    roots = export["trees"] if "trees" in export else map(_nested, export["oblivious_trees"])
    members = [_breadth_first(root) for root in roots]
    nodes = [node for member in members for node in member]
    left = np.array([node["first_child"] if "split" in node else -1 for node in nodes])
    leaf_values = np.array([node["value"] for node in nodes if "split" not in node])
    value = np.zeros((len(nodes), leaf_values[0].size))
    value[left < 0] = scale * leaf_values.reshape(len(leaf_values), -1)
    # Each distinct split is read once. Leaves share a spare rule, which comes first.
    splits = {node["split"]["split_index"]: node["split"] for node in nodes if "split" in node}
    rules = [_Rule(0), *(_rule(x, export["features_info"], hashes) for x in splits.values())]
    numbers = {index: number for number, index in enumerate(splits, start=1)}
    which = np.array([numbers[x["split"]["split_index"]] if "split" in x else 0 for x in nodes])
    level_sets = LevelSets(len(rules))
    for number, rule in enumerate(rules):
        if rule.levels_left is not None:
            level_sets.add(np.array([number]), rule.levels_left[None])
    level_sets.offsets = level_sets.offsets[which]
    border = np.array([rule.border for rule in rules], np.float32)
    threshold = np.where(np.abs(border) < FLOAT32_MAX, before_float32(border.astype(float)), np.inf)
    # The least float32 as a border parts missing values from the rest, which go to the right.
    swapped = border[which] == -FLOAT32_MAX
    return Trees.from_links(
        starts=np.cumsum([0, *map(len, members)]),
        left=left + swapped,
        right=left + ~swapped,
        feature=np.array([rule.position for rule in rules])[which],
        threshold=threshold[which],
        shown=border.astype(str).astype(float)[which],
        missing_left=np.array([rule.missing_left for rule in rules])[which] ^ swapped,
        level_sets=level_sets,
        value=value,
        cover=[node["weight"] for node in nodes],
        gain=np.zeros(len(nodes)),
    )
