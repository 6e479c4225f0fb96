"""Spoil a clean table in three ways, audit the pipeline fitted to it, and mend what it finds."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import forest_lens as fl


def audit(X, y):
    model = make_pipeline(StandardScaler(), RandomForestRegressor(200, random_state=0))
    return fl.Lens(model.fit(X, y), train=(X, y)).audit()


X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X.loc[17, "bmi"], y[17] = 275.0, 1440.0  # Two slipped decimal points.
X.loc[X.index % 15 == 0, "bp"] = -999  # A code for "not measured".
X["patient"] = np.random.default_rng(0).permutation(len(X))  # An identifier.

found = audit(X, y)
print(found, end="\n\n")
Path("output").mkdir(exist_ok=True)
found.plot()[0].figure.savefig("output/audit.png")

for finding in found.table.itertuples():
    if finding.kind == "outlier":
        X, y = X.drop(finding.rows), y.drop(finding.rows)
    elif finding.kind == "sentinel":
        X[finding.feature] = X[finding.feature].replace(finding.value, np.nan)
print("After mending:", audit(X.drop(columns="patient"), y))
