"""Redraw the manual's pictures by running its code: `python docs/redraw.py [PAGE ...]`.

A page's Python blocks run in order. An image straight after a block shows its last figure.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
PAGES = sorted(DOCS.glob("*.md"))
_BLOCK = re.compile(r"^```python\n(.*?)^```\n\s*(?:!\[.*?\]\((.*?)\))?", re.MULTILINE | re.DOTALL)


def run(page):
    """Run a page's code in a scratch folder, and yield each picture's path and figure."""
    names = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for code, picture in _BLOCK.findall(page.read_text(encoding="utf-8")):
            exec(compile(code, page.name, "exec"), names)
            if picture:
                yield page.parent / picture, plt.gcf()
            plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        for path, figure in run(page):
            path.parent.mkdir(exist_ok=True)
            figure.savefig(path, dpi=90, metadata={"Software": None})
