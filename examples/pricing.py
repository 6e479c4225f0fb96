"""Price simulated motor policies four ways, and judge them as an actuary would.

Run `python examples/pricing.py`. The pictures are saved in `output/`.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance

import forest_lens as fl

OUTPUT = Path("output")
OUTPUT.mkdir(exist_ok=True)


def save(axes, name):
    figure = np.ravel(axes)[0].figure
    figure.savefig(OUTPUT / f"pricing_{name}.png", dpi=130)
    plt.close(figure)


X, claims, exposure = fl.datasets.claims(40_000)
X_test, claims_test, exposure_test = fl.datasets.claims(40_000, random_state=1)

glm = fl.StepwiseGLM(family="poisson").fit(X, claims, exposure=exposure)
print(glm.steps_.to_string(index=False))
print(f"{glm.degrees_of_freedom_} degrees of freedom, {glm.price_points_:,} price points\n")

forest = fl.ForestRegressor(criterion="poisson", min_samples_leaf=50)
models = {
    "GLM": glm,
    "Forest": forest.fit(X, claims, exposure=exposure),
    "GLM x residuals": fl.ResidualEnsemble().fit(X, claims, exposure=exposure),
    "GLM with score": fl.ScoreGLM().fit(X, claims, exposure=exposure),
}
rates = pd.DataFrame({name: model.predict(X_test) for name, model in models.items()})
rates["Truth"] = fl.datasets.claim_rates(X_test)

figures = {}
for name, rate in rates.items():
    chart = fl.lift(claims_test, rate, exposure=exposure_test)
    frequency = claims_test / exposure_test
    deviance = mean_poisson_deviance(frequency, rate, sample_weight=exposure_test)
    figures[name] = {"deviance": deviance, "lift": chart.lift, "gini": chart.gini}
print(pd.DataFrame(figures).T.round(4))

_, lifts = plt.subplots(2, 2, figsize=(11, 8), sharey=True, layout="constrained")
for ax, name in zip(lifts.flat, models, strict=True):
    fl.lift(claims_test, rates[name], exposure=exposure_test).plot(ax=ax)
    ax.set_title(f"{name}: {ax.get_title()}", fontsize="medium")
save(lifts, "lift")

_, doubles = plt.subplots(1, 3, figsize=(15, 4.8), layout="constrained")
for ax, name in zip(doubles, list(models)[1:], strict=True):
    fl.double_lift(claims_test, rates[[name, "GLM"]], exposure=exposure_test).plot(ax=ax)
save(doubles, "double_lift")

lens = fl.Lens(forest, test=fl.Data(X_test, claims_test, exposure=exposure_test))
save(lens.observed_vs_modelled().plot(top=4), "observed_vs_modelled")
save(lens.stability("age", shift=1, scale="percent").plot(), "stability")

# What did the GLM miss? The ensemble of its residuals can be opened like any other.
residual = models["GLM x residuals"]
missed = fl.Lens(residual.ensemble_, train=residual.residual_data(X, claims, exposure=exposure))
save(missed.pair_dependence("age", "power").plot(), "missed")
