"""Every family of model through every analysis."""

import numpy as np
import pytest

from tests.families import NAMES, family

pytestmark = pytest.mark.parametrize("name", NAMES)


def assert_close(ours, theirs, precision):
    theirs = np.asarray(theirs, float)
    atol = precision * max(np.abs(theirs).max(), 1.0)
    np.testing.assert_allclose(np.reshape(ours, theirs.shape), theirs, rtol=0, atol=atol)


def test_predictions_are_the_models_own(name):
    case = family(name)
    assert_close(case.lens.predict(case.test.X), case.response(case.test.X), case.precision)
