"""A forest with the user's rows, and the choice of rows for each kind of question."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from forest_lens.analyses.replay import InBag, replay_training
from forest_lens.data import Rows
from forest_lens.forest import Forest
from forest_lens.limits import require_choice, require_threads
from forest_lens.results import About

_Value = TypeVar("_Value")


class Study:
    """What every analysis takes first. `Lens` is a study with the analyses as its methods."""

    def __init__(
        self, forest: Forest, train: Rows | None, test: Rows | None, n_jobs: int | None
    ) -> None:
        require_threads(n_jobs)
        self.forest = forest
        self.train = train
        self.test = test
        self.n_jobs = n_jobs
        self._remembered: dict[Hashable, Any] = {}


def remembered(study: Study, key: Hashable, compute: Callable[[], _Value]) -> _Value:
    """`compute()`, worked out once for each lens. Threads that race may each do it, to no harm."""
    if key not in study._remembered:
        study._remembered[key] = compute()
    value: _Value = study._remembered[key]
    return value


def in_bag(study: Study) -> InBag:
    """How the trees weighed the training rows, after proving that these are the model's own."""
    train = training_rows(study)
    return remembered(study, "in bag", lambda: replay_training(study.forest, train, study.n_jobs))


def about(study: Study, rows: Rows | None, scale: str, **more: Any) -> About:
    """A result's `.about`."""
    used = {"rows": "none (the trees alone)"} if rows is None else rows.about()
    priced = any(own is not None and own.exposure is not None for own in (rows, any_rows(study)))
    scale = "per unit of exposure" if priced and scale == "response" else scale
    return {"model": study.forest.source, **used, "scale": scale, **more, **study.forest.notes}


def training_rows(study: Study) -> Rows:
    if study.train is None:
        raise ValueError("This needs the training rows. Pass them as Lens(model, train=(X, y)).")
    return study.train


def any_rows(study: Study) -> Rows | None:
    """The rows that stand for the data: the training rows, or else the test rows."""
    return study.test if study.train is None else study.train


def background_rows(study: Study, X: Any) -> Rows:
    """The rows to average over: `X`, or else the training rows, or else the test rows."""
    rows = any_rows(study) if X is None else study.forest.read(X)
    if rows is None:
        raise ValueError("This needs rows to average over. Pass X=, or Lens(model, train=X).")
    return rows


def unseen_choices(study: Study) -> list[str]:
    """The values of `on` that give labelled rows which the model has not seen, best first."""
    test = study.test is not None and study.test.target is not None
    train = study.train is not None and study.train.target is not None
    return ["test"] * test + ["oob"] * (train and study.forest.bags is not None)


def scoring_rows(study: Study, on: str | None) -> Rows:
    """Labelled rows to score on: by default the test rows, or else the out-of-bag rows.

    Out-of-bag rows carry their bags, and leave out any row that every tree drew.
    """
    if on is None:
        if not (choices := unseen_choices(study)):
            raise ValueError(
                "Scores need labelled rows that the model has not seen. Pass them as "
                f"Lens(model, test=(X, y)). {_why_no_out_of_bag(study)}"
            )
        on = choices[0]
    if require_choice("on", on, ("test", "oob", "train")) == "oob":
        return _out_of_bag_rows(study)
    rows = study.test if on == "test" else study.train
    if rows is None or rows.target is None:
        raise ValueError(f"on={on!r} needs labelled rows. Pass them as Lens(model, {on}=(X, y)).")
    return rows


def _out_of_bag_rows(study: Study) -> Rows:
    if "oob" not in unseen_choices(study):
        raise ValueError(f"{_why_no_out_of_bag(study)} Or score on Lens(model, test=(X, y)).")
    rows = replace(training_rows(study), name="out-of-bag", bags=in_bag(study).counts)
    left_out = rows.bags.min(axis=0) == 0
    if not rows.weights[left_out].any():
        raise ValueError("Every tree drew every row. Pass test rows, or fit more trees.")
    return rows if left_out.all() else rows[left_out]


def _why_no_out_of_bag(study: Study) -> str:
    if study.forest.averaged and (study.train is None or study.train.target is None):
        return "If the forest was bootstrapped, train=(X, y) gives out-of-bag scores."
    return f"The model has no out-of-bag rows, because {study.forest.why_no_bags}."
