"""Shapley values and partial dependence by their definitions, one subset of features at a time."""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np


def subsets(features):
    return (frozenset(s) for size in range(len(features) + 1) for s in combinations(features, size))


def goes_left(trees, index, values):
    node = trees.nodes[index]
    if node["level_set"]:
        bits = np.unpackbits(trees.sets[node["level_set"] :], bitorder="little")
        left = bits[np.nan_to_num(values).astype(int)] > 0
    else:
        left = values <= node["threshold"]
    return np.where(np.isnan(values), node["missing_left"], left)


def cover_game(lens, X):
    """The expected raw output (rows, outputs) by subset, with unknown splits taken by cover."""
    forest, trees, matrix = lens.forest, lens.forest.trees, lens.forest.read(X).matrix
    coalitions = list(subsets(range(matrix.shape[1])))
    known = np.array([[j in s for s in coalitions] for j in range(matrix.shape[1])])

    def expected(index):
        left, feature = int(trees.nodes["left"][index]), trees.nodes["feature"][index]
        if left == index:
            return trees.value[index]
        both = trees.cover[left] + trees.cover[left + 1]
        share = trees.cover[left] / both if both else 0.5
        own = goes_left(trees, index, matrix[:, feature])
        chance = np.where(known[feature][:, None], own, share)[:, :, None]
        return chance * expected(left) + (1 - chance) * expected(left + 1)

    total = np.zeros((len(coalitions), len(matrix), forest.n_outputs)) + forest.base
    for root, first in zip(trees.roots, forest.first_output, strict=True):
        total[:, :, first : first + trees.value.shape[1]] += expected(root)
    return dict(zip(coalitions, total, strict=True))


def mixed_mean(lens, X, background, known, weights=None):
    """(rows, outputs) the mean raw output with `known` from a row and the rest from background."""
    rows, others = lens.forest.read(X), lens.forest.read(background).matrix
    mixed = np.tile(others, (len(rows), 1))
    mixed[:, list(known)] = rows.matrix[:, list(known)].repeat(len(others), axis=0)
    raw = lens.forest.raw(replace(rows, matrix=mixed)).reshape(len(rows), len(others), -1)
    return np.average(raw, axis=1, weights=weights)


def background_game(lens, X, background, weights=None):
    coalitions = subsets(range(len(lens.forest.schema)))
    return {known: mixed_mean(lens, X, background, known, weights) for known in coalitions}


def shapley_values(game):
    """(rows, features, outputs)"""
    players = max(game, key=len)
    size = len(players)
    values = [
        sum((game[s | {j}] - game[s]) / comb(size - 1, len(s)) for s in subsets(players - {j}))
        for j in range(size)
    ]
    return np.stack(values, axis=1) / size


def shapley_interactions(game):
    """(rows, features, features, outputs), in shap's layout."""
    players, values = max(game, key=len), shapley_values(game)
    size = len(players)
    cells = np.zeros((len(values), size, size, values.shape[2]))
    for a, b in combinations(range(size), 2):
        for s in subsets(players - {a, b}):
            extra = game[s | {a, b}] - game[s | {a}] - game[s | {b}] + game[s]
            cells[:, a, b] += extra / comb(size - 2, len(s)) / (size - 1) / 2
        cells[:, b, a] = cells[:, a, b]
    cells[:, range(size), range(size)] = values - cells.sum(axis=2)
    return cells
