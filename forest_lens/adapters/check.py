"""Every import is compared with the model's own predictions before it is used."""

import numpy as np
import pandas as pd

from forest_lens.adapters.source import Imported
from forest_lens.data import Rows
from forest_lens.forest import Forest
from forest_lens.kernels.probes import place_on_thresholds
from forest_lens.kernels.types import Floats2

_N_PROBES = 256
_N_USER_ROWS = 256
_WALKS = 4


def check_import(imported: Imported, given: list[Rows]) -> None:
    """Raise unless the forest and its model agree on probe rows and a spread of `given` rows."""
    if imported.predict is None:
        return
    forest = imported.forest
    samples = [rows.matrix[:: -(-len(rows) // _N_USER_ROWS)] for rows in given]
    matrix = np.concatenate([probe_rows(forest), *samples])
    rows = Rows(
        name="probe", matrix=matrix, index=pd.RangeIndex(len(matrix)), weights=np.ones(len(matrix))
    )
    ours = forest.link.inverse(forest.raw(rows))
    theirs = np.reshape(imported.predict(matrix), ours.shape)
    scale = np.abs(theirs).max(initial=0.0, where=np.isfinite(theirs))
    agree = np.isclose(ours, theirs, rtol=0, atol=imported.precision * scale, equal_nan=True)
    if not agree.all():
        raise TypeError(
            f"This {forest.source} could not be read faithfully: our predictions differ from its "
            f"own on {(~agree).any(axis=1).sum()} of {len(matrix)} test rows, by up to "
            f"{np.abs(ours - theirs)[~agree].max():.3g}. It may override `predict`, or come from "
            "a library version that stores trees in a new way. Pass the plain fitted model, or "
            "report the version."
        )


def probe_rows(forest: Forest) -> Floats2:
    """Rows on and beside thresholds, with every kind of level and missing value that is legal."""
    rng = np.random.default_rng(0)
    trees, features = forest.trees, forest.schema.features
    shape = (_N_PROBES, len(features))
    matrix = np.zeros(shape)

    # Start each numeric column on its own thresholds, so that it has a plausible size.
    drawn = trees.nodes[rng.integers(len(trees.nodes), size=4 * matrix.size)]
    drawn = drawn[np.isfinite(drawn["threshold"])]
    matrix[:, drawn["feature"][:4096]] = drawn["threshold"][:4096]
    matrix[rng.integers(_N_PROBES, size=len(drawn)), drawn["feature"]] = drawn["threshold"]
    for position, feature in enumerate(features):
        if feature.levels is not None:
            # Only text has an unseen label that every library reads as one.
            unseen = feature.allows_unseen and all(isinstance(x, str) for x in feature.levels)
            matrix[:, position] = rng.integers(max(len(feature.levels) + unseen, 1), size=_N_PROBES)

    choice = rng.random(shape)
    matrix[(choice > 0.9) & [feature.allows_missing for feature in features]] = np.nan
    roots = rng.choice(trees.roots, (_N_PROBES, _WALKS))
    place_on_thresholds(trees.nodes, trees.sets, roots, choice, matrix)
    clipped: Floats2 = matrix.clip(-forest.schema.largest, forest.schema.largest)
    return clipped
