"""Slow, obvious versions that read scikit-learn's trees directly."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Member(NamedTuple):
    """One fitted tree, the model's column for each of its own, and rows as it reads them."""

    tree: object
    columns: np.ndarray
    matrix: np.ndarray

    @property
    def values(self):
        """(nodes, response columns)"""
        tree = self.tree
        return np.hstack([tree.value[:, k, : tree.n_classes[k]] for k in range(tree.n_outputs)])

    def paths(self):
        """The nodes from the root to each row's leaf, found by climbing from `apply`."""
        tree, parent = self.tree, {}
        for node in np.flatnonzero(tree.children_left >= 0):
            parent[tree.children_left[node]] = parent[tree.children_right[node]] = node
        for leaf in tree.apply(self.matrix):
            path = [leaf]
            while path[0] in parent:
                path.insert(0, parent[path[0]])
            yield path

    def reaches(self):
        """(nodes, rows) whether each row passes each node."""
        passed = np.zeros((self.tree.node_count, len(self.matrix)), bool)
        for row, path in enumerate(self.paths()):
            passed[path, row] = True
        return passed

    def splits(self):
        """Each split's node, left child, right child and gain."""
        tree = self.tree
        impurity = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
        for node in np.flatnonzero(tree.children_left >= 0):
            left, right = tree.children_left[node], tree.children_right[node]
            yield node, left, right, impurity[node] - impurity[left] - impurity[right]


def members(model, X):
    if getattr(model, "is_categorical_", None) is not None:
        X = model._preprocess_X(X, reset=False)
    matrix = np.asarray(X, np.float32)
    fitted = getattr(model, "estimators_", [model])
    every = [np.arange(matrix.shape[1])] * len(fitted)
    pairs = zip(fitted, getattr(model, "estimators_features_", every), strict=True)
    return [Member(one.tree_, own, np.ascontiguousarray(matrix[:, own])) for one, own in pairs]


def path_contributions(model, X):
    """The baseline, and (rows, features, response columns) contributions."""
    trees = members(model, X)
    credit = np.zeros((*X.shape, trees[0].values.shape[1]))
    for member in trees:
        values = member.values
        for row, path in enumerate(member.paths()):
            for parent, child in zip(path, path[1:], strict=False):  # noqa: RUF007
                feature = member.columns[member.tree.feature[parent]]
                credit[row, feature] += values[child] - values[parent]
    return np.mean([member.values[0] for member in trees], axis=0), credit / len(trees)


def gains(model, X):
    """Each feature's gain per tree, by the trees' own arithmetic."""
    trees, total = members(model, X), np.zeros(X.shape[1])
    for member in trees:
        np.add.at(total, member.columns, member.tree.compute_feature_importances(normalize=False))
    return pd.Series(total / len(trees), X.columns)


def unseen_gains(model, X, target, weights_by_tree):
    """Each feature's gain per tree, with one factor of each step measured on other rows."""
    trees, total = members(model, X), np.zeros(X.shape[1])
    for member, weights in zip(trees, weights_by_tree, strict=True):
        reached, values = member.reaches() * weights, member.values
        for node, left, right, gain in member.splits():
            step = values[left] - values[right]
            if reached[left].any() and reached[right].any() and step.any():
                means = [np.average(target, 0, reached[child]) for child in (left, right)]
                ratio = step @ (means[0] - means[1]) / (step @ step)
                total[member.columns[member.tree.feature[node]]] += gain * ratio
    return pd.Series(total / len(trees), X.columns)


def class_weights(model, y, weights):
    """(rows) the factors that balance the classes if the model did, averaging one."""
    if getattr(model, "class_weight", None) is None:
        return np.ones(len(weights))
    y = np.asarray(y)
    totals = np.array([weights[y == label].sum() for label in y])
    return weights.sum() / len(set(y)) / totals
