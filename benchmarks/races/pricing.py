"""Lift and one-way charts, stability, and stepwise GLMs.

The jobs that need no model run once, with the reference shape, on rows of their own.
"""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.preprocessing import OneHotEncoder

import forest_lens as fl
from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import forgetting

_BOOK = 3_000_000
_POLICIES, _FIELDS, _EFFECTIVE = 150_000, 30, 10


@cache
def _book():
    rng = np.random.default_rng(0)
    rate, exposure = rng.lognormal(-2, 0.4, _BOOK), rng.uniform(0.1, 1, _BOOK)
    columns = {"claims": rng.poisson(rate * exposure), "exposure": exposure, "rate": rate}
    return pd.DataFrame(columns | {"rival": rate * rng.lognormal(0, 0.2, _BOOK)})


@cache
def _policies():
    rng = np.random.default_rng(0)
    levels = rng.integers(8, size=(_POLICIES, _FIELDS))
    linear = (levels[:, :_EFFECTIVE] - 3.5) @ np.linspace(0.14, 0.03, _EFFECTIVE)
    exposure = rng.uniform(0.1, 1, _POLICIES)
    X = pd.DataFrame(levels).add_prefix("field ")
    return X, rng.poisson(0.12 * exposure * np.exp(linear)), exposure


def _pandas_bins(key, n_bins):
    book = _book().iloc[np.argsort(key.to_numpy())]
    middle = (book["exposure"].cumsum() - book["exposure"] / 2) / book["exposure"].sum()
    terms = book.assign(**{name: book[name] * book["exposure"] for name in ("rate", "rival")})
    sums = terms.groupby((middle * n_bins).astype(int)).sum()
    return sums.div(sums["exposure"], axis=0)


def _same_bins(ours, theirs):
    return close(ours.table["observed"], theirs["claims"], 1e-4)


def _deviance_of(fields):
    X, counts, exposure = _policies()
    design = OneHotEncoder(drop="first").fit_transform(X[fields])
    glm = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-6)
    rate = glm.fit(design, counts / exposure, exposure).predict(design)
    return mean_poisson_deviance(counts / exposure, rate, sample_weight=exposure) * exposure.sum()


def _refit_one_candidate_a_step():
    names = list(_policies()[0].columns)
    return [_deviance_of(names[: step + 1]) for step in range(_EFFECTIVE)]


def _model_free():
    def chart(function, *arguments):
        book = _book()
        picked = (book[names] for names in arguments)
        return function(book["claims"], *picked, exposure=book["exposure"])

    def pandas(key, n_bins):
        return Peer("pandas, bins only", lambda: _pandas_bins(key, n_bins), _same_bins, target=0)

    yield Race(
        "lift, 3,000,000 rows",
        lambda: chart(fl.lift, "rate"),
        lambda: [pandas(_book()["rate"], 10)],
    )
    yield Race(
        "double_lift, 3,000,000 rows",
        lambda: chart(fl.double_lift, ["rate", "rival"]),
        lambda: [pandas(_book()["rate"] / _book()["rival"], 10)],
    )
    yield Race(
        "observed_vs_modelled, 3,000,000 rows",
        lambda: chart(fl.observed_vs_modelled, "rate", "rival"),
        lambda: [pandas(_book()["rival"], 20)],
    )


def _estimators():
    def fit(kind, X, counts, exposure):
        return kind().fit(X, counts, exposure=exposure)

    # Plain forward selection fits at least 21 candidates at each step, of which the peer does one.
    refits = Peer(
        "scikit-learn, refitting each candidate",
        _refit_one_candidate_a_step,
        lambda ours, theirs: close(ours.deviance_, theirs[-1], 1e-6),
        share=1 / (_FIELDS - _EFFECTIVE + 1),
    )
    job = "StepwiseGLM, 150,000 rows x 30 fields"
    yield Race(job, lambda: fit(fl.StepwiseGLM, *_policies()), lambda: [refits])
    claims = fl.datasets.claims(50_000)
    for kind in (fl.ResidualEnsemble, fl.ScoreGLM):
        yield Race(f"{kind.__name__}, 50,000 rows", lambda kind=kind: fit(kind, *claims))


def _of_a_lens(work):
    """The peers are what one would write with the model's own predictions and pandas."""
    lens, X, y = work.lens, work.X_new, work.y_new
    X = X.to_pandas() if work.shape == "polars" else X
    y = y == 0 if lens.forest.is_classifier else y

    def predict(first_column=None):
        rows = X.copy()
        if first_column is not None and isinstance(rows, pd.DataFrame):
            rows["x0"] = first_column
        elif first_column is not None:
            rows[:, 0] = first_column
        return work.predict(rows).reshape(len(y), -1)[:, 0]

    def deciles():
        return pd.Series(y).groupby(pd.qcut(predict(), 10, False, duplicates="drop")).mean()

    def same_top(ours, theirs):
        return close(ours.table["observed"].iloc[-1], theirs.iloc[-1], 0.01)

    first = pd.DataFrame(X).iloc[:, 0].to_numpy()
    yield Race(
        "lens.lift",
        lambda: forgetting(lens).lift(),
        lambda: [Peer("the model and pandas, bins only", deciles, same_top, target=0)],
    )
    yield Race(
        "lens.stability",
        lambda: lens.stability(0, shift=0.1),
        lambda: [
            Peer(
                "the model, twice",
                lambda: predict(first + 0.1) - predict(),
                lambda ours, theirs: close(ours.mean_change, theirs.mean(), 1e-3),
            )
        ],
    )

    def each_band():
        table = lens.observed_vs_modelled(0).table

        def agrees(ours, theirs):
            return close(ours.table["partial_dependence"][0], theirs, 1e-4)

        def run():
            return predict(table["value"][0]).mean()

        return [Peer("the model, band by band", run, agrees, share=1 / (5 * len(table)))]

    yield Race(
        "lens.observed_vs_modelled (5 features)",
        lambda: forgetting(lens).observed_vs_modelled([0, 1, 2, 5, 6]),
        each_band,
    )


def races(work):
    if work.shape != "1 row":
        yield from _of_a_lens(work)
    if work.shape == "reference":
        yield from _model_free()
        yield from _estimators()
