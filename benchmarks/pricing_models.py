"""Four ways to price simulated policies, beside the true rates.

Run `python -m benchmarks.pricing_models`.
"""

import pandas as pd
from sklearn.metrics import mean_poisson_deviance

import forest_lens as fl


def main() -> None:
    X, claims, exposure = fl.datasets.claims(40_000)
    models = {
        "GLM": fl.StepwiseGLM(family="poisson"),
        "Forest": fl.ForestRegressor(criterion="poisson", min_samples_leaf=50),
        "ResidualEnsemble": fl.ResidualEnsemble(),
        "ScoreGLM": fl.ScoreGLM(),
    }
    for model in models.values():
        model.fit(X, claims, exposure=exposure)
    X, claims, exposure = fl.datasets.claims(40_000, random_state=1)
    rates = {name: model.predict(X) for name, model in models.items()}
    rates["The true rates"] = fl.datasets.claim_rates(X)
    figures = {}
    for name, rate in rates.items():
        chart = fl.lift(claims, rate, exposure=exposure)
        deviance = mean_poisson_deviance(claims / exposure, rate, sample_weight=exposure)
        figures[name] = {"deviance": deviance, "lift": chart.lift, "gini": chart.gini}
    print(pd.DataFrame(figures).T.round(4))


if __name__ == "__main__":
    main()
