"""Opening a model, prediction, dependence and path contributions."""

import forest_lens as fl
from benchmarks.timing import Peer, Race, close
from benchmarks.workloads import THREADS


def races(work):
    reference = work.shape == "reference"
    X, rows = work.X_new, work.X_new[:2000]

    def target(ratio):
        return ratio if reference else None

    def training_rows():
        return [
            Peer("one prediction of the training rows", lambda: work.predict(work.X), None, 0.5)
        ]

    yield Race(
        "open", lambda: fl.Lens(work.model, train=(work.X, work.y), n_jobs=THREADS), training_rows
    )
    goal = 10 if work.shape == "1 row" else target(4)
    yield Race(
        "predict",
        lambda: work.lens.predict(X),
        lambda: [Peer("the model's own", lambda: work.predict(X), close, goal)],
    )
    yield Race("partial_dependence", lambda: work.lens.partial_dependence(X=rows))
    yield Race("partial_dependence ice", lambda: work.lens.partial_dependence(X=rows, ice=True))
    yield Race("pair_dependence", lambda: work.lens.pair_dependence(0, 1, X=rows))
    yield Race("contributions", lambda: work.lens.contributions(X))
