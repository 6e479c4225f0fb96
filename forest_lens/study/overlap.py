"""Rows that are offered as new, but that the model has seen, or has seen the cluster of."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from forest_lens.arrays import Flags, Masks
from forest_lens.core.limits import NotApplicableError
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study, cached

#: Where more new rows than this repeat an old one by chance, copies cannot be told from them.
_MAX_CHANCE = 0.1
#: Leaving out more rows than this for their clusters would leave only the small clusters.
_MAX_IN_SEEN_CLUSTERS = 0.1


def without_seen(study: Study, rows: Rows, used: Rows | None) -> Rows:
    """Labelled `rows`, less any that belong to `used`, which is one of the lens's own sets."""
    if used is None:
        return rows
    seen = _copies(study, rows, used) | _in_clusters_of(rows, used)
    if not rows.weights[~seen].any():
        raise NotApplicableError(f"The {rows.name} rows are all {used.name} rows. Pass new ones.")
    if not seen.any():
        return rows
    name = f"{rows.name} (without {seen.sum():,} that the {used.name} rows give away)"
    return replace(rows[~seen], name=name)


def _copies(study: Study, rows: Rows, used: Rows) -> Flags:
    """(rows) which repeat a row of `used`, if more do than would among rows drawn alike."""
    labelled = used.target is not None
    known, chance = cached(study, ("fingerprints", used.name), lambda: _distinct(used))
    prints = _fingerprints(rows, labelled)
    repeats: Flags = known.take(np.searchsorted(known, prints), mode="clip") == prints
    # Both shares are estimates, and repeats come in bunches, so the margin is a wide one.
    margin = 4 * np.sqrt(2 * chance * (1 - chance) * (1 / len(rows) + 1 / len(used)))
    is_rare = special.bdtrc(repeats.sum() - 1, len(rows), chance) < 1e-4 if repeats.any() else False
    if not (is_rare and repeats.mean() > chance + margin):
        return np.zeros(len(rows), bool)
    if chance > _MAX_CHANCE and not repeats.all():
        raise NotApplicableError(
            f"{repeats.mean():.0%} of the {rows.name} rows repeat a {used.name} row, where chance "
            f"would give {chance:.0%}, so the model has seen some of them. Pass new rows."
        )
    return repeats


def _in_clusters_of(rows: Rows, used: Rows) -> Flags:
    if rows.groups is None or used.groups is None or not used.groups_are_named:
        return np.zeros(len(rows), bool)
    shared: Flags = pd.Index(rows.groups).isin(used.groups)
    if shared.mean() > _MAX_IN_SEEN_CLUSTERS:
        raise NotApplicableError(
            f"{shared.mean():.0%} of the {rows.name} rows belong to `groups` that are in the "
            f"{used.name} rows too. Hold out whole groups; or, to judge new rows of known groups, "
            f"leave `groups` out of the {used.name} rows."
        )
    return shared


def _distinct(rows: Rows) -> tuple[Masks, float]:
    """The rows' sorted fingerprints, and the chance that one more row repeats one (Good-Turing)."""
    known, counts = np.unique(_fingerprints(rows, rows.target is not None), return_counts=True)
    # Two more repeats are counted, since finding none does not make one impossible.
    return known, float(1 - np.count_nonzero(counts == 1) / (len(rows) + 2))


def _fingerprints(rows: Rows, with_targets: bool) -> Masks:
    """(rows) a hash of each row's features, and of its targets."""
    rng = np.random.default_rng(0)
    prints = np.zeros(len(rows), np.uint64)
    for part in (rows.matrix, rows.observed) if with_targets else (rows.matrix,):
        # Round numbers differ only in their top bits, which a 64-bit product would drop.
        halves = np.ascontiguousarray(part).view(np.uint32)
        factors = rng.integers(2**64, size=halves.shape[1], dtype=np.uint64)
        prints += np.einsum("rk,k->r", halves, factors)
    return prints
