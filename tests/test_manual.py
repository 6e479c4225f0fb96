"""The manual's code and the examples run, offline."""

import contextlib
import runpy
from pathlib import Path

import pytest

from docs.redraw import PAGES, run

ROOT = Path(__file__).resolve().parents[1]
OPTIONAL = {"catboost", "dask", "lightgbm", "shap", "xgboost"}


@contextlib.contextmanager
def skipping_without_extras():
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL:
            raise
        pytest.skip(f"needs {error.name}")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "README.md"], ids=lambda page: page.name)
def test_a_pages_code_runs_and_draws_its_pictures(page):
    with skipping_without_extras():
        for path, figure in run(page):
            assert figure.axes
            assert path.exists()


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_writes_its_output(script, tmp_path, capsys):
    with contextlib.chdir(tmp_path):
        runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    assert list(tmp_path.glob("output/*"))


def test_the_notebook_runs_and_shows_the_planted_code(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "examples" / "review.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=500)
    shown = [
        out["data"] for cell in notebook.cells for out in cell.get("outputs", []) if "data" in out
    ]
    assert any("bp is -999" in data.get("text/html", "") for data in shown)
    assert "<iframe" in shown[-1]["text/html"]
