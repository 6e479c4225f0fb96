"""The time to import the package, and the time that the quickstart spends compiling."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for code in (
            "import pandas, sklearn.base",
            "import forest_lens",
            "import pandas, sklearn.ensemble",
            "from forest_lens import Lens",
        ):
            print(f"{code}: {min(_seconds(scratch, '-c', code) for _ in range(3)):.2f} s")
        cold, warm = (_seconds(scratch, ROOT / "examples" / "quickstart.py") for _ in range(2))
    print(f"The quickstart: {cold:.1f} s with an empty cache, and {warm:.1f} s after that")


def _seconds(scratch, *arguments):
    environment = os.environ | {"NUMBA_CACHE_DIR": scratch, "PYTHONPATH": str(ROOT)}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], cwd=scratch, env=environment, capture_output=True, check=True
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
