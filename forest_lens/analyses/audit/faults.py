"""The search for faults in the data, in an order that gives each fault one diagnosis."""

import numpy as np
from numpy.typing import NDArray

from forest_lens.analyses.audit.caps import find_caps
from forest_lens.analyses.audit.duplicates import find_duplicates, find_overlap
from forest_lens.analyses.audit.finding import Finding
from forest_lens.analyses.audit.identifiers import find_identifiers
from forest_lens.analyses.audit.influence import isolation_gain
from forest_lens.analyses.audit.leaks import find_leaks
from forest_lens.analyses.audit.outliers import find_outliers
from forest_lens.analyses.audit.sentinels import find_sentinels, find_test_sentinels
from forest_lens.analyses.audit.shifts import find_shifts, find_unseen_levels
from forest_lens.analyses.audit.strays import find_strays
from forest_lens.analyses.audit.thresholds import find_remote_cuts
from forest_lens.arrays import Floats
from forest_lens.core.rows import Rows
from forest_lens.study.study import Study, any_rows


def find_faults(
    study: Study, gains: Floats | None
) -> tuple[list[Finding], NDArray[np.float32] | None]:
    """The faults, worst first, and `isolation_gain` if it is known. Only trees have `gains`."""
    train, test, own = study.train, study.test, any_rows(study)
    features, credit = study.model.schema.features, None
    used = [j for j, f in enumerate(features) if not f.ignored and (gains is None or gains[j] > 0)]
    found = [] if own is None else find_identifiers(study, own, used, gains)
    used = [j for j in used if j not in {key.feature for key in found}]
    numeric = [j for j in used if features[j].levels is None and features[j].date_type is None]
    if labelled := next((rows for rows in (train, test) if has_targets(study, rows)), None):
        found += find_leaks(study, labelled, used) + find_caps(study, labelled)
    if train is None:
        found += [] if gains is None else find_remote_cuts(study.forest, gains, test)
    else:
        found += find_sentinels(study, numeric, gains)
        if has_targets(study, train):
            found += find_duplicates(study, train, used, found)
            if gains is not None:
                credit = isolation_gain(study)
                found += find_outliers(study, credit, gains, found)
        found += find_strays(study, train, numeric, found)
    if test is not None:
        found += find_overlap(study, test) + find_unseen_levels(study, test, used)
        found += find_test_sentinels(study, test, numeric, found)
        found += find_shifts(study, test, numeric, found)
        found += find_strays(study, test, numeric, found)
    return ranked(found), credit


def has_targets(study: Study, rows: Rows | None) -> bool:
    """Whether the rows have targets that mean what the model's predictions do."""
    return rows is not None and rows.target is not None and study.model.objective.estimates_target


def ranked(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.impact)
