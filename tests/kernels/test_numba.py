"""What the kernels need of numba beyond its public interface, and our own intrinsics."""

import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import forest_lens as fl
from forest_lens.kernels import compiler, lanes


def test_only_the_compiler_reaches_into_numba():
    private = re.compile(r"numba\.(?:core|cpython|np)\b|\b_nrt\b")
    files = Path(fl.__file__).parent.rglob("*.py")
    assert [path.name for path in files if private.search(path.read_text())] == ["compiler.py"]


def test_lens_imports_though_numbas_private_modules_have_moved():
    code = """
import sys, numba, numba.extending
del numba.core.event, numba.core.cgutils
for name in ("core.event", "core.cgutils", "core.compiler_lock", "cpython.unsafe.numbers"):
    sys.modules[f"numba.{name}"] = None
from forest_lens import Lens
"""
    outcome = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr


def test_numba_core_event_still_tells_when_compiling_starts():
    from numba.core import event

    with event.install_recorder("numba:compile") as recorder:
        numba.njit(lambda: 1)()
    assert recorder.buffer[0][1].is_start


def test_the_nrt_option_still_turns_off_numbas_runtime():
    def allocate(length):
        return np.empty(length).size

    assert numba.njit(allocate)(3) == 3
    borrowed = compiler.borrowing(allocate)
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda: borrowed(3))()


def test_trailing_zeros_finds_the_lowest_set_bit():
    count = numba.njit(lambda bits: lanes.trailing_zeros(bits))
    assert [count(np.uint64(bits)) for bits in (1, 12, 2**63, 0)] == [0, 2, 63, 64]


def test_count_smaller_counts_the_smaller_words():
    count = numba.njit(lambda words, n, counts: lanes.count_smaller(words, n, 0, counts))
    words = np.random.default_rng(0).integers(-9, 9, 2 * lanes.WORDS, np.int32)
    for n_words in (1, 7, len(words)):
        count(words, n_words, counts := np.empty(lanes.WORDS, np.int32))
        assert counts.tolist() == [(words[:n_words] < word).sum() for word in words[: lanes.WORDS]]


def test_lanes_are_loaded_from_where_numpy_indexes():
    array = np.arange(3.0 * 4 * lanes.WIDTH).reshape(3, 4, -1)
    total = numba.njit(lambda array, index: lanes.total(lanes.load(array, index)))
    assert total(array, (2, 1)) == array[2, 1].sum()
    assert total(array, (1,)) == array[1, 0].sum()
