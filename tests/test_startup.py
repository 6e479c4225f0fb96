"""Importing, compiling and interrupting, each in a process of its own."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import forest_lens

PREDICT = """
import forest_lens as fl
from sklearn.tree import DecisionTreeRegressor
print(fl.Lens(DecisionTreeRegressor().fit([[0], [1]], [3, 4])).predict([[1]])[0])
"""


def start(code, cwd=None, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-c", code], cwd=cwd, env=os.environ | environment, **pipes
    )


def test_importing_loads_no_heavy_library_and_computing_does_not_load_matplotlib():
    heavy = "{'numba', 'matplotlib', 'xgboost', 'lightgbm', 'catboost', 'dask'} & set(sys.modules)"
    code = f"import sys, forest_lens\nprint({heavy})\n{PREDICT}\nprint({heavy})"
    assert start(code).communicate()[0].split() == ["set()", "4.0", "{'numba'}"]


def test_every_public_name_resolves():
    for name in forest_lens.__all__:
        assert getattr(forest_lens, name).__name__.rpartition(".")[2] == name
    with pytest.raises(AttributeError, match="Lense"):
        forest_lens.Lense  # noqa: B018


def test_processes_that_start_cold_together_compile_say_so_and_leave_a_cache(tmp_path):
    cold = [start(PREDICT, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    outputs, notices = zip(*(process.communicate() for process in cold), strict=True)
    assert outputs == ("4.0\n",) * 3
    assert any(notice.count("compiling") == 1 for notice in notices)
    assert start(PREDICT, NUMBA_CACHE_DIR=str(tmp_path)).communicate() == ("4.0\n", "")


def test_it_works_where_no_cache_can_be_written(tmp_path):
    # Files in place of the folders stop even an administrator from writing there.
    package = tmp_path / "forest_lens"
    shutil.copytree(forest_lens.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    blocked = str(package / "kernels" / "__pycache__")
    Path(blocked).touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    output = start(PREDICT + "print(fl.__file__)", tmp_path, **places).communicate()[0]
    assert output.split() == ["4.0", str(package / "__init__.py")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_long_call_shows_progress_and_stops_on_ctrl_c():
    process = start("""
import signal, sys, numpy as np, forest_lens as fl
sys.modules["ipykernel"] = signal  # As in a notebook, where stderr is no terminal either.
signal.signal(signal.SIGINT, signal.default_int_handler)
X, y = fl.datasets.additive(20_000)
fl.Lens(fl.ForestRegressor(random_state=0).fit(X, y)).shap_values(np.tile(X, (100, 1)))
""")
    shown = ""
    while "%|" not in shown.rpartition("Growing")[2] or "Shap" not in shown.title():
        shown += (letter := process.stderr.read(1))
        assert letter, shown
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]


@pytest.mark.parametrize("spoil", ["sys.stderr = None", "sys.stderr.close()", "pass"])
def test_no_bar_is_drawn_where_none_can_be(spoil):
    process = start(f"""
import sys, forest_lens as fl
from forest_lens.core import parallel
parallel._SECONDS_BEFORE_BAR = 0
forest = fl.ForestRegressor()  # NumPy 2.0 cannot be imported without stderr.
{spoil}
print(forest.fit(*fl.datasets.additive(2000)).n_estimators_)
""")
    printed, shown = process.communicate()
    assert printed.split() == ["100"]
    assert "%|" not in shown


def test_an_emptied_cache_file_is_compiled_afresh(tmp_path):
    assert start(PREDICT, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0].split() == ["4.0"]
    assert [entry.write_bytes(b"") for entry in tmp_path.rglob("predict.*.nb[ic]")]
    assert start(PREDICT, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0].split() == ["4.0"]


def test_a_pools_worker_gets_its_threads_quietly():
    process = start("""
import multiprocessing
from forest_lens.core.parallel import n_workers
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(n_workers, (3,)))
""")
    printed, shown = process.communicate()
    assert (printed.split(), "oky" in shown) == (["3"], False)
