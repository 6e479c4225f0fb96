"""R's ranger as a peer. It runs in an R process that has read the rows before the clock starts."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workloads import THREADS

_SCRIPT = """
rows <- read.csv(commandArgs(TRUE)[1], header = FALSE)
requests <- file("stdin", "r")
cat("\\n")
while (length(importance <- readLines(requests, 1))) {{
    forest <- ranger::ranger(
        x = rows[-1], y = rows[[1]], num.trees = {n_estimators}, mtry = {mtry},
        min.bucket = {min_samples_leaf}, importance = importance,
        num.threads = {threads}, seed = 1, verbose = FALSE
    )
    cat(forest$variable.importance, "\\n")
}}
"""


def can_race(work):
    return work.shape == "reference" and shutil.which("Rscript") is not None


def ranger(work):
    """A function that fits ranger like the workload's model, and returns the named importance."""
    model = work.model
    script = _SCRIPT.format(
        **model.get_params(), mtry=model.estimators_[0].max_features_, threads=THREADS
    )
    with tempfile.TemporaryDirectory() as folder:
        code, rows = Path(folder) / "fit.R", Path(folder) / "rows.csv"
        code.write_text(script)
        np.savetxt(rows, np.column_stack([work.y, work.X]), delimiter=",")
        process = subprocess.Popen(
            ["Rscript", code, rows], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        process.stdout.readline()

    def fit(importance="none"):
        print(importance, file=process.stdin, flush=True)
        return np.array(process.stdout.readline().split(), float)

    return fit
