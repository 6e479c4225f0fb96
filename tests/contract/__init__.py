"""Every family of model, by every way to pass rows, through every analysis.

Each cell is declined, as a rule over the family's declared traits expects, or is compared with a
truth. A family is an entry in `recipes.py`, and an analysis a function in a `*_checks.py`.
"""

import importlib
import pkgutil

import pytest

_CHECKS = [f"{__name__}.{m.name}" for m in pkgutil.iter_modules(__path__) if "_checks" in m.name]
pytest.register_assert_rewrite(*_CHECKS)
for _name in _CHECKS:
    importlib.import_module(_name)
