"""CatBoost's models, read from their saved file."""

import json
import sys
import tempfile
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from forest_lens.adapters import boosting, catboost_file
from forest_lens.adapters.boosting import boosted_forest, by_output
from forest_lens.adapters.catboost_file import ModelFile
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
from forest_lens.arrays import Floats, Floats2, Ints
from forest_lens.core import losses
from forest_lens.core.links import IDENTITY, LOG, separate_logits
from forest_lens.core.objective import ClassWeights, Decision, Objective
from forest_lens.core.schema import Feature, Schema, default_names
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


class _Links(NamedTuple):
    """Trees end to end, with each node's test and, at a leaf, its number among the leaves."""

    sizes: Ints
    left: Ints
    right: Ints
    split: Ints
    leaf: Ints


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
    saved = catboost_file.parse(_saved(model, "cbm"))
    if saved.has_statistics:
        raise TypeError(
            f"This {type(model).__name__} splits on target statistics of its categories, which "
            "depend on the order of the training rows and on several columns at once. Fit it with "
            "`one_hot_max_size` at least as large as the number of levels."
        )
    settings = json.loads(model.get_metadata().get("params", "{}"))
    objective = _objective(model, settings)
    labels = _labels(model, schema, given)
    hashes = _hashes(model, labels, symmetric=len(saved.steps) == 0)
    scale, base = model.get_scale_and_bias()
    forest = boosted_forest(
        model,
        _trees(saved, scale, hashes),
        _described(schema, saved, labels, hashes),
        objective,
        base=np.broadcast_to(base, saved.n_outputs),
        tree_weights=scale * settings.get("boosting_options", {}).get("learning_rate", 1.0),
        **by_output(len(saved.sizes), 1),
        cover_means="weighted rows",
        gain_means=None,
    )
    respond: Any = response if hasattr(model, "score") else _Native(objective)
    return Imported(forest, model, respond, dtypes=dict.fromkeys(labels, object))


class _Native(NamedTuple):
    """The response of the general `CatBoost` class, whose `predict` gives the raw output."""

    objective: Objective

    def __call__(self, model: Any, X: Any) -> Floats2:
        link = self.objective.link
        kind = "RawFormulaVal" if link == IDENTITY else "Exponent" if link == LOG else "Probability"
        return np.asarray(model.predict(X, prediction_type=kind))


def _saved(model: Any, file_format: str, pool: Any = None) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        model.save_model(str(path), format=file_format, pool=pool)
        return path.read_bytes()


def _labels(model: Any, schema: Schema, given: Given) -> dict[int, list[Hashable]]:
    """The distinct labels in each categorical column of the user's rows."""
    if not (positions := model.get_cat_feature_indices()):
        return {}
    if (frame := given_frame(given, schema)) is None:
        raise ValueError(
            f"This {type(model).__name__} keeps its categories only as hashes. Pass rows that hold "
            "their labels, as Lens(model, train=X)."
        )
    labels = {}
    for position in positions:
        found = frame.iloc[:, position].dropna().unique().tolist()
        whole = {int(x) if isinstance(x, float) else x for x in found}
        labels[position] = sorted(whole, key=lambda x: (isinstance(x, str), x))
    return labels


def _hashes(model: Any, labels: dict[int, list[Hashable]], symmetric: bool) -> dict[int, Ints]:
    """The hash of each label. A JSON export lists those of the pool that it is given."""
    if not labels:
        return {}
    table = np.zeros((max(map(len, labels.values())), len(model.feature_names_)), object)
    for position, own in labels.items():
        table[:, position] = np.resize(np.array([str(x) for x in own], object), len(table))
    if symmetric:  # One tree makes a small export, but only symmetric models can be cut short.
        model = model.copy()
        model.shrink(1)
    pool = sys.modules["catboost"].Pool(table, cat_features=list(labels))
    entries = json.loads(_saved(model, "json", pool))["features_info"]["cat_features_hash"]
    signed = {entry["value"]: (entry["hash"] + 2**31) % 2**32 - 2**31 for entry in entries}
    return {j: np.array([signed[str(x)] for x in own], np.int64) for j, own in labels.items()}


def _objective(model: Any, settings: dict[str, Any]) -> Objective:
    saved = settings.get("loss_function", {"type": "unknown"})
    objective = _named_objective(model, saved["type"], saved.get("params", {}))
    weights = settings.get("data_processing_options", {}).get("class_weights", [])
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
    schema: Schema, saved: ModelFile, labels: dict[int, list[Hashable]], hashes: dict[int, Ints]
) -> Schema:
    """The schema with its levels and missing values."""
    features = [
        Feature(feature.name, tuple(labels[j]), allows_missing=False) if j in labels else feature
        for j, feature in enumerate(schema.features)
    ]
    for rule in saved.rules:
        # A missing value is stored as the most extreme float32, with a border of its own.
        ranges = tuple(beyond for border, beyond in _EXTREMES.items() if border in rule.borders)
        # A new label could be one that the trees test for but the user's rows did not hold.
        complete = set(rule.hashes.tolist()) <= set(hashes.get(rule.position, ()))
        features[rule.position] = replace(
            features[rule.position], missing_ranges=ranges, allows_unseen=complete
        )
    return replace(schema, features=tuple(features))


def _symmetric(saved: ModelFile) -> _Links:
    """Each tree in full, breadth first. Its last split, a leaf's highest bit, is the root."""
    depths = saved.sizes
    sizes = 2 ** (depths + 1) - 1
    node = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    level = np.frexp(node + 1)[1] - 1
    is_leaf = level == np.repeat(depths, sizes)
    split = np.append(saved.splits, 0)[np.repeat(np.cumsum(depths), sizes) - 1 - level]
    left = np.where(is_leaf, -1, 2 * node + 1)
    return _Links(sizes, left, left + 1, split, np.cumsum(is_leaf) - 1)


def _asymmetric(saved: ModelFile) -> _Links:
    """Each stored node followed by a leaf, which is its child on any side where it has no other."""
    sizes, steps = saved.sizes, saved.steps
    node = np.arange(len(steps)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    children = np.full((2 * len(steps), 2), -1)
    children[::2] = np.where(steps > 0, 2 * (node[:, None] + steps), 2 * node[:, None] + 1)
    children[::2][~steps.any(axis=1)] = -1
    leaf = np.where(steps.all(axis=1), 0, saved.first_value // saved.n_outputs)
    return _Links(2 * sizes, children[:, 0], children[:, 1], saved.splits.repeat(2), leaf.repeat(2))


def _trees(saved: ModelFile, scale: float, hashes: dict[int, Ints]) -> Trees:
    links, rules = _asymmetric(saved) if len(saved.steps) else _symmetric(saved), saved.rules
    counts = [len(rule.borders) + len(rule.hashes) for rule in rules]
    firsts = np.cumsum([0, *counts])
    # A spare test at the end serves a model of lone leaves, which has none.
    feature = np.repeat([*(rule.position for rule in rules), 0], [*counts, 1])
    missing_left = np.repeat([*(rule.missing_left for rule in rules), True], [*counts, 1])
    border, level_sets = np.zeros(len(feature), np.float32), LevelSets(len(feature))
    for rule, first in zip(rules, firsts, strict=False):
        border[first : first + len(rule.borders)] = rule.borders
        if len(rule.hashes):
            with_unseen = np.append(hashes[rule.position], 2**32)
            level_sets.add(first + np.arange(len(rule.hashes)), with_unseen != rule.hashes[:, None])
    level_sets.offsets = level_sets.offsets[links.split]
    threshold = np.where(np.abs(border) < FLOAT32_MAX, before_float32(border.astype(float)), np.inf)
    # The least float32 as a border parts missing values from the rest, which go to the right.
    swapped = (border == -FLOAT32_MAX)[links.split] & (links.left >= 0)
    trees = Trees.from_links(
        starts=np.cumsum([0, *links.sizes]),
        left=np.where(swapped, links.right, links.left),
        right=np.where(swapped, links.left, links.right),
        feature=feature[links.split],
        threshold=threshold[links.split],
        shown=border.astype(str).astype(float)[links.split],
        missing_left=missing_left[links.split] ^ swapped,
        level_sets=level_sets,
        value=scale * saved.leaf_values.reshape(-1, saved.n_outputs)[links.leaf],
        cover=saved.leaf_weights[links.leaf],
        gain=np.zeros(len(swapped)),
    )
    return replace(trees, cover=_summed_upwards(trees))


def _summed_upwards(trees: Trees) -> Floats:
    """The covers, with each inner node's the sum of its leaves'."""
    cover, left = trees.cover.copy(), trees.nodes["left"]
    for depth in range(trees.max_depth - 1, -1, -1):
        nodes = np.flatnonzero(trees.is_split & (trees.depth == depth))
        cover[nodes] = cover[left[nodes]] + cover[left[nodes] + 1]
    return cover
