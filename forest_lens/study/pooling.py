"""Questions about splits alone, for a model whose members' trees do not add up to it."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from forest_lens.adapters.predictor import Predictor
from forest_lens.core.rows import Data, Rows
from forest_lens.study.study import Study, cached

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def on_pooled_trees(
    analysis: Callable[Concatenate[Study, _Arguments], _Result],
) -> Callable[Concatenate[Study, _Arguments], _Result]:
    """`analysis`, which takes the members' trees where the model has none of its own."""

    @wraps(analysis)
    def pooled(study: Study, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        model = study.model
        if isinstance(model, Predictor) and model.pooled is not None:
            study = cached(study, "pooled", lambda: _pooled_study(study, model))
        return analysis(study, *args, **kwargs)

    return pooled


def _pooled_study(study: Study, model: Predictor) -> Study:
    forest = model.pooled
    assert forest is not None

    def read(rows: Rows | None) -> Rows | None:
        if rows is None:
            return None
        return forest.read(Data(model.table(rows), weights=rows.weights), rows.name)

    return Study(forest, read(study.train), read(study.test), study.n_jobs)
