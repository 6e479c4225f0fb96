"""CatBoost's models, read from their JSON export."""

import json
import sys
import tempfile
from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forest_lens.adapters import boosting
from forest_lens.adapters.boosting import Objective, boosted_forest, by_output
from forest_lens.adapters.source import (
    FLOAT32_MAX,
    Given,
    Imported,
    above,
    before_float32,
    given_frame,
    numeric_schema,
    require_fitted,
    response,
)
from forest_lens.kernels.types import Floats, Floats2, Ints
from forest_lens.losses import IDENTITY, LOG, LOSSES, deviance, pinball, separate_logits
from forest_lens.schema import Feature, Schema, default_names
from forest_lens.trees import LevelSets, Trees

_SEPARATE = Objective(separate_logits(), LOSSES["squared_error"], own_loss=False)
_OBJECTIVES = {
    "RMSE": boosting.SQUARED,
    "MultiRMSE": boosting.SQUARED,
    "MultiRMSEWithMissingValues": boosting.SQUARED,
    "MAE": boosting.ABSOLUTE,
    "Poisson": boosting.POISSON,
    "Logloss": boosting.BINARY,
    "CrossEntropy": boosting.BINARY,
    "MultiClass": boosting.MULTICLASS,
    "MultiClassOneVsAll": Objective(separate_logits(), LOSSES["brier"], own_loss=False),
    "MultiLogloss": _SEPARATE,
    "MultiCrossEntropy": _SEPARATE,
    **dict.fromkeys(
        ["Huber", "LogCosh", "Expectile", "Lq", "MAPE", "MultiQuantile", "YetiRank", "PairLogit"],
        boosting.OTHER,
    ),
}
_EXTREMES = {
    -FLOAT32_MAX: (-np.inf, -FLOAT32_MAX),
    FLOAT32_MAX: (float(above(FLOAT32_MAX)), np.inf),
}


class _Links(NamedTuple):
    """Trees end to end. `split` indexes `splits`, and `leaf` the leaves' figures."""

    sizes: Ints
    left: Ints
    split: Ints
    leaf: Ints
    splits: list[dict[str, Any]]
    leaf_value: Floats2
    leaf_weight: Floats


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
    export = _export(model, labels, len(names))
    if export["features_info"].get("ctrs"):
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
    settings = export["model_info"].get("params", {})
    objective = _objective(model, settings.get("loss_function", {"type": "unknown"}))
    scale, base = export["scale_and_bias"]
    links = _symmetric(export["oblivious_trees"]) if "oblivious_trees" in export else None
    links = links or _nested(export["trees"])
    schema, hashes = _described(schema, labels, export["features_info"])
    forest = boosted_forest(
        model,
        _trees(links, scale, export["features_info"], hashes),
        schema,
        objective,
        base=np.broadcast_to(base, links.leaf_value.shape[1]),
        tree_weights=scale * settings["boosting_options"]["learning_rate"],
        **by_output(len(links.sizes), 1),
        cover_means="weighted rows",
        gain_means=None,
    )
    respond = response if hasattr(model, "score") else _Native(objective)
    return Imported(forest, model, respond, dtypes=dict.fromkeys(labels, object))


class _Native(NamedTuple):
    """The response of the general `CatBoost` class, whose `predict` gives the raw output."""

    objective: Objective

    def __call__(self, model: Any, X: Any) -> Floats2:
        link = self.objective.link
        kind = "RawFormulaVal" if link == IDENTITY else "Exponent" if link == LOG else "Probability"
        return np.asarray(model.predict(X, prediction_type=kind))


def _labels(model: Any, schema: Schema, given: Given) -> dict[int, list[Hashable]]:
    """The distinct labels in each categorical column of the user's rows."""
    positions = model.get_cat_feature_indices()
    if not positions or (frame := given_frame(given, schema)) is None:
        return {}
    columns = {j: frame.iloc[:, j].dropna().unique().tolist() for j in positions}
    return {j: sorted(own, key=lambda x: (isinstance(x, str), x)) for j, own in columns.items()}


def _export(model: Any, labels: dict[int, list[Hashable]], n_features: int) -> Any:
    pool = None
    if labels:  # The export lists the hash of each label in the pool.
        table = np.zeros((max(map(len, labels.values())), n_features), object)
        for position, own in labels.items():
            table[:, position] = np.resize(np.array([_text(x) for x in own], object), len(table))
        pool = sys.modules["catboost"].Pool(table, cat_features=list(labels))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_bytes())


def _text(label: Hashable) -> str:
    return str(int(label)) if isinstance(label, float) else str(label)


def _objective(model: Any, saved: dict[str, Any]) -> Objective:
    name, options = saved["type"], saved.get("params", {})
    if name == "Tweedie":
        return Objective(LOG, deviance(float(options["variance_power"])))
    if name == "Quantile":
        return Objective(IDENTITY, pinball(float(options.get("alpha", 0.5))))
    if name not in _OBJECTIVES:
        boosting.refuse_objective(model, name)
    return _OBJECTIVES[name]


def _described(
    schema: Schema, labels: dict[int, list[Hashable]], info: Any
) -> tuple[Schema, dict[int, Ints]]:
    """The schema with its levels and missing values, and the hash of each level."""
    features, hashes = list(schema.features), {}
    hash_of = {entry["value"]: entry["hash"] for entry in info.get("cat_features_hash", [])}
    for entry in info.get("categorical_features", []):
        position = entry["flat_feature_index"]
        own = [hash_of[_text(label)] for label in labels[position]]
        hashes[position] = np.array(own, np.uint32).astype(np.int32).astype(np.int64)
        # A new label could be one that the trees test for but the user's rows did not hold.
        complete = bool(np.isin(entry.get("values", []), hashes[position]).all())
        levels = tuple(int(x) if isinstance(x, float) else x for x in labels[position])
        features[position] = Feature(features[position].name, levels, False, complete)
    for entry in info.get("float_features", []):
        # A missing value is stored as the most extreme float32, with a border of its own.
        position, borders = entry["flat_feature_index"], np.float32(entry["borders"] or [])
        ranges = tuple(beyond for border, beyond in _EXTREMES.items() if border in borders)
        features[position] = replace(features[position], missing_ranges=ranges)
    return replace(schema, features=tuple(features)), hashes


def _symmetric(members: list[Any]) -> _Links:
    """Each tree in full, breadth first. Its last split, a leaf's highest bit, is the root."""
    splits = [split for tree in members for split in tree["splits"] or ()]
    depths = np.array([len(tree["splits"] or ()) for tree in members])
    n_leaves = 2**depths
    sizes = 2 * n_leaves - 1

    def each_node(per_tree: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(per_tree, sizes)

    node = np.arange(sizes.sum()) - each_node(np.cumsum(sizes) - sizes)
    level = np.frexp(node + 1)[1] - 1
    is_leaf = level == each_node(depths)
    weight = np.fromiter(chain.from_iterable(tree["leaf_weights"] for tree in members), float)
    value = np.fromiter(chain.from_iterable(tree["leaf_values"] for tree in members), float)
    return _Links(
        sizes=sizes,
        left=np.where(is_leaf, -1, 2 * node + 1),
        split=np.where(is_leaf, -1, each_node(np.cumsum(depths)) - 1 - level),
        leaf=np.where(is_leaf, np.cumsum(is_leaf) - 1, -1),
        splits=splits,
        leaf_value=value.reshape(len(weight), -1),
        leaf_weight=weight,
    )


def _nested(members: list[Any]) -> _Links:
    sizes, links, splits, leaves = [], [], [], []
    for root in members:
        queue = [root]
        for node in queue:
            if "split" in node:
                links.append((len(queue), len(splits), -1))
                splits.append(node["split"])
                queue += [node["left"], node["right"]]
            else:
                links.append((-1, -1, len(leaves)))
                leaves.append(node)
        sizes.append(len(queue))
    left, split, leaf = np.array(links).T
    value = np.array([node["value"] for node in leaves], float).reshape(len(leaves), -1)
    weight = np.array([node["weight"] for node in leaves], float)
    return _Links(np.array(sizes), left, split, leaf, splits, value, weight)


def _trees(links: _Links, scale: float, info: Any, hashes: dict[int, Ints]) -> Trees:
    rules = [*(_rule(split, info) for split in links.splits), (0, 0.0, True, 0)]
    feature, border, missing_left, tested = (np.array(own) for own in zip(*rules, strict=True))
    border = border.astype(np.float32)
    # The least float32 as a border parts missing values from the rest, which go to the right.
    swapped = (border == -FLOAT32_MAX)[links.split]
    threshold = np.where(np.abs(border) < FLOAT32_MAX, before_float32(border.astype(float)), np.inf)
    level_sets = LevelSets(len(rules))
    for position, own in hashes.items():
        splits = np.flatnonzero(feature[:-1] == position)
        level_sets.add(splits, np.append(own, 2**32) != tested[splits, None])
    level_sets.offsets = level_sets.offsets[links.split]
    starts = np.cumsum([0, *links.sizes])
    trees = Trees.from_links(
        starts=starts,
        left=links.left + swapped,
        right=links.left + ~swapped,
        feature=feature[links.split],
        threshold=threshold[links.split],
        shown=border.astype(str).astype(float)[links.split],
        missing_left=missing_left[links.split] ^ swapped,
        level_sets=level_sets,
        value=scale * links.leaf_value[links.leaf],
        cover=links.leaf_weight[links.leaf],
        gain=np.zeros(starts[-1]),
    )
    return replace(trees, cover=_summed_upwards(trees))


def _rule(split: dict[str, Any], info: Any) -> tuple[int, float, bool, int]:
    """A split's feature, border, whether a missing value goes left, and the hash it tests for."""
    if split["split_type"] == "FloatFeature":
        entry = info["float_features"][split["float_feature_index"]]
        missing_left = entry["nan_value_treatment"] != "AsTrue"
        return entry["flat_feature_index"], split["border"], missing_left, 0
    if split["split_type"] == "OneHotFeature":
        entry = info["categorical_features"][split["cat_feature_index"]]
        return entry["flat_feature_index"], 0.0, True, split["value"]
    raise TypeError(
        f"This CatBoost model has splits of the kind {split['split_type']!r}, which are not rules "
        "on one column. Fit it on numeric and one-hot features only."
    )


def _summed_upwards(trees: Trees) -> Floats:
    """The covers, with each inner node's the sum of its leaves'."""
    cover, left = trees.cover.copy(), trees.nodes["left"]
    for depth in range(trees.max_depth - 1, -1, -1):
        nodes = np.flatnonzero(trees.is_split & (trees.depth == depth))
        cover[nodes] = cover[left[nodes]] + cover[left[nodes] + 1]
    return cover
