"""The table's machinery: an analysis is one function, with the rule for when it is declined."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

import forest_lens as fl
from tests.contract.cases import RECIPES, WAYS, Case, case
from tests.contract.other_recipes import Other


class Check(NamedTuple):
    compare: Callable[[Case], None]
    method: str
    answers: Callable[[Case], bool]
    where: Callable[[Case], bool]


CHECKS: dict[str, Check] = {}


def check(method, answers=lambda case: True, where=lambda case: True):
    """Add a column to the table: a function that compares `method` of a lens with a truth.

    Args:
        answers: From the declared traits, whether the lens must answer. If not, the function must
            end in `fl.NotApplicableError`, and so it calls the lens before anything else.
        where: The cases for which the claim has a meaning.
    """

    def add(compare):
        assert compare.__name__ not in CHECKS
        CHECKS[compare.__name__] = Check(compare, method, answers, where)
        return compare

    return add


def part_of(family):
    """The file that tests a family. Each has its own families, so no model is fitted twice."""
    if isinstance(RECIPES[family], Other):
        return "other"
    first = family.split()[0]
    return first if first in ("xgboost", "lightgbm", "catboost", "pipeline") else "scikit-learn"


def cells(part):
    """The parameters of the test for one part of the table."""
    cases = [(family, way) for family in RECIPES if part_of(family) == part for way in WAYS]
    chosen = [
        (*key, claim)
        for key in cases
        for claim, column in CHECKS.items()
        if case(*key).exists
        and column.where(case(*key))
        and column.method not in getattr(RECIPES[key[0]], "unchecked", ())
    ]
    return pytest.mark.parametrize(("family", "way", "claim"), chosen)


def run(family, way, claim):
    chosen, column = case(family, way), CHECKS[claim]
    assert isinstance(chosen.lens, fl.Lens)  # Only an analysis may be declined, never the model.
    if column.answers(chosen) and column.method not in getattr(chosen.recipe, "declines", ()):
        column.compare(chosen)
    else:
        with pytest.raises(fl.NotApplicableError):
            column.compare(chosen)
