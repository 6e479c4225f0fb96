"""The sets of rows that an assessment shows side by side."""

from collections.abc import Mapping
from typing import Any

from forest_lens.analyses.study import Study, about, remembered, scoring_rows, unseen_choices
from forest_lens.data import Rows
from forest_lens.kernels.types import Floats2
from forest_lens.results import About


def choice_of_rows(study: Study, on: str | None, prefer: str = "test") -> str:
    """`on`, or else the `prefer`red kind of unseen rows, or else the other kind."""
    choices = unseen_choices(study)
    if on is None and not choices:
        scoring_rows(study, None)  # Raises, and says what to pass.
    if on is None:
        return prefer if prefer in choices else choices[0]
    return on


def assessed_rows(study: Study, on: str | None) -> dict[str, Rows]:
    """The rows that `on` names, or by default every set of labelled rows that is unseen."""
    first = choice_of_rows(study, on)
    names = unseen_choices(study) if on is None else [first]
    return {name: scoring_rows(study, name) for name in names}


def predictions(study: Study, on: str, rows: Rows) -> Floats2:
    """The response for the lens's own `rows`, which `on` names. It is worked out once."""
    return remembered(study, ("prediction", on), lambda: study.forest.predict(rows, study.n_jobs))


def assessed_about(study: Study, sets: Mapping[str, Rows], **more: Any) -> About:
    """`.about` for a result that rests on one set of rows or several."""
    first, *others = sets.values()
    described = about(study, first, study.forest.response_scale, **more)
    if others:
        described["rows"] = " and ".join(f"{rows.name} ({len(rows):,})" for rows in sets.values())
        described["n_rows"] = sum(map(len, sets.values()))
        described["weights"] = " and ".join(dict.fromkeys(r.weighting for r in sets.values()))
    return described
