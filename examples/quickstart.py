"""Fit a forest on data with one bad row, audit it, and write the full report."""

from pathlib import Path

from sklearn.ensemble import RandomForestRegressor

import forest_lens as fl

X, y = fl.datasets.with_outlier()
model = RandomForestRegressor(200, random_state=0).fit(X, y)

lens = fl.Lens(model, train=(X, y))
print(lens.audit())

Path("output").mkdir(exist_ok=True)
print("The report is at", lens.report().save("output/quickstart.html"))
