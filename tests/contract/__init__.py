"""Every family of model, by every way to pass rows, through every analysis.

Each cell is declined, as a rule over the family's declared traits expects, or is compared with a
truth. A family is an entry in `recipes.py`, and an analysis a function in a `*_checks.py`.
"""

import pytest

_CHECKS = ("effect", "score", "tree", "uncertainty")
pytest.register_assert_rewrite(*(f"{__name__}.{kind}_checks" for kind in _CHECKS))

from tests.contract import (  # noqa: E402, F401
    effect_checks,
    score_checks,
    tree_checks,
    uncertainty_checks,
)
