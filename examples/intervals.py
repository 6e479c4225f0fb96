"""How far to trust single predictions: intervals, their coverage, and what one rests on.

Run `python examples/intervals.py`. Pictures are saved under output/.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import forest_lens as fl

OUTPUT = Path("output")


def save(axes, name):
    OUTPUT.mkdir(exist_ok=True)
    np.ravel(axes)[0].figure.savefig(OUTPUT / f"intervals_{name}.png", dpi=110)


X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y.rename("progression"), random_state=0)
model = fl.ForestRegressor(2000).fit(X_train, y_train)
lens = fl.Lens(model, train=(X_train, y_train), test=(X_test, y_test))

performance = lens.performance()
print(performance, end="\n\n")
save(performance.plot(), "performance")

# Where will a new patient's outcome fall? The test rows show whether the promise is kept.
outcomes = lens.prediction_intervals(level=0.9)
print(outcomes, end="\n\n")
save(outcomes.plot(), "prediction")

# How much would the prediction itself change with other training patients? Far less.
expected = lens.confidence_intervals(X_test, level=0.9)
save(expected.plot(), "confidence")
inside = y_test.between(expected.table["lower"], expected.table["upper"]).mean()
print(f"90% prediction intervals hold {outcomes.coverage:.0%} of the test outcomes.")
print(f"90% confidence intervals hold {inside:.0%}; they are not meant to hold outcomes.\n")

# The patient with the widest interval: which features, and which other patients, decide?
widest = (outcomes.table["upper"] - outcomes.table["lower"]).idxmax()
patient = X_test.loc[[widest]]
print(lens.prediction_intervals(patient).table.to_string(index=False), end="\n\n")
breakdown = lens.contributions(patient)
print(breakdown.table.to_string(index=False), end="\n\n")
save(breakdown.plot(), "contributions")
neighbours = lens.neighbours(patient, k=10)
print(neighbours)
save(neighbours.plot(), "neighbours")
