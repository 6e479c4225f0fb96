"""How good `Lens.rating_plan` is: `python -m benchmarks.rating_plans [portfolios] [first seed]`."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor, early_stopping
from sklearn.metrics import mean_poisson_deviance

import forest_lens as fl

MOTOR = Path(__file__).parents[2] / "shared" / "data" / "motor_claims.csv.gz"
_ZONES = dict(zip("abcdefghijkl", [0.7, 1.0, 1.5] * 4, strict=True))


def portfolio(n_rows, seed, truth="steps"):
    """Rows and their true rates: steps, groups and an interaction; or a GLM of "slopes"."""
    rng = np.random.default_rng(seed)
    X, _, exposure = fl.datasets.claims(n_rows, random_state=rng.integers(2**32))
    X = X.assign(zone=rng.choice(list(_ZONES), n_rows), mileage=rng.gamma(4, 3000, n_rows))
    rate = fl.datasets.claim_rates(X, interaction=1)
    if truth == "steps":
        rate = 0.12 * X["zone"].map(_ZONES).astype(float) * np.where(X["mileage"] >= 17_300, 1.4, 1)
        rate *= np.select([X["age"] < 22, X["age"] < 30, X["age"] >= 70], [2.2, 1.4, 1.5], 1)
        rate *= np.where((X["power"] >= 110) & (X["fuel"] == "diesel"), 2.0, 1)
    X = X.astype(dict.fromkeys(["region", "fuel", "colour", "zone"], "category"))
    return fl.Data(X, rng.poisson(rate * exposure), exposure=exposure), rate.to_numpy()


def booster(rows, n_trees=100, **settings):
    usual = {"learning_rate": 0.1, "num_leaves": 8, "min_child_samples": 100} | settings
    model = LGBMRegressor(objective="poisson", n_estimators=n_trees, n_jobs=1, verbose=-1, **usual)
    return model.fit(rows.X, rows.y / rows.exposure, sample_weight=rows.exposure)


def _deviance(rows, rate):
    return mean_poisson_deviance(rows.y / rows.exposure, rate, sample_weight=rows.exposure)


def _plan(n_rows, seed, truth):
    train, test = (portfolio(n, [seed, n], truth)[0] for n in (n_rows, n_rows // 3))
    return fl.Lens(booster(train), train=train, test=test, n_jobs=1).rating_plan(), train


def steps(seeds):
    """The expected deviance over that of the true rates, for the plan and the default GLM."""
    fresh, rate = portfolio(50_000, 0)
    for seed in seeds:
        plan, train = _plan(45_000, seed, "steps")
        glm = fl.StepwiseGLM(n_jobs=1).fit(train)
        own, usual = (mean_poisson_deviance(rate, each.predict(fresh)) for each in (plan, glm))
        sizes = {"plan": plan.degrees_of_freedom_ + 1, "glm": glm.degrees_of_freedom_ + 1}
        yield {"excess ratio": own / usual, **sizes, "tables": len(plan.interactions_)}


def motor():
    """Fitted on 60% of the rows, tuned and chosen on 20%, and scored on the last 20%."""
    table = pd.read_csv(MOTOR).sample(frac=1, random_state=0)
    X = table.drop(columns=["id", "expo", "claim", "nclaims", "amount", "average"])
    X = X.astype(dict.fromkeys(["coverage", "sex", "fuel", "use"], "category"))
    parts = np.split(np.arange(len(X)), [len(X) * 3 // 5, len(X) * 4 // 5])
    train, test, fresh = (
        fl.Data(X.iloc[at], table["nclaims"].iloc[at], exposure=table["expo"].iloc[at])
        for at in parts
    )
    tuned = []
    for leaves in (4, 8, 16):
        settings = {"num_leaves": leaves, "learning_rate": 0.1, "min_child_samples": 200}
        model = LGBMRegressor(
            objective="poisson", n_estimators=1000, n_jobs=1, verbose=-1, **settings
        )
        model.fit(
            train.X, train.y / train.exposure, sample_weight=train.exposure,
            eval_set=[(test.X, test.y / test.exposure)], eval_sample_weight=[test.exposure],
            callbacks=[early_stopping(30, verbose=False)],
        )  # fmt: skip
        tuned.append((model.best_score_["valid_0"]["poisson"], model.best_iteration_, settings))
    _, n_trees, settings = min(tuned, key=lambda each: each[0])
    start = time.process_time()
    model = booster(train, n_trees, **settings)
    fitted = time.process_time()
    plan = fl.Lens(model, train=train, test=test, n_jobs=1).rating_plan()
    fits = (time.process_time() - fitted) / (fitted - start)
    constant = _deviance(fresh, np.full(len(fresh.y), train.y.sum() / train.exposure.sum()))
    own, best = (constant - _deviance(fresh, each.predict(fresh.X)) for each in (plan, model))
    return {
        "gain kept": own / best,
        "reported": plan.gain_kept_,
        "parameters": plan.degrees_of_freedom_ + 1,
        "fits of the booster": fits,
        "trees": n_trees,
    }


if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), *[40, 2000][len(sys.argv) - 1 :]]
    seeds = range(first, first + count)
    print(pd.DataFrame(steps(seeds[: count // 4])).describe().loc[["count", "mean", "max"]])
    invented = sum(bool(_plan(15_000, seed, "slopes")[0].interactions_) for seed in seeds)
    print(f"An interaction was invented in {invented} of {count} true GLMs")
    if MOTOR.exists():
        print(motor())
