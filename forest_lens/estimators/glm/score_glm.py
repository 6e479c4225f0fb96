"""A tree ensemble's prediction as a score, and a rating plan that may use it as a field."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forest_lens.arrays import Floats, Ints
from forest_lens.core.bands import MAX_BANDS, TOP_SCORE, bins_by_field, score_edges, to_score
from forest_lens.core.limits import require_count
from forest_lens.core.schema import FeatureKeys, Schema
from forest_lens.estimators.given import with_target
from forest_lens.estimators.glm.combination import Combination, mean_of
from forest_lens.estimators.glm.families import DEFAULT_POWER
from forest_lens.estimators.glm.stepwise import StepwiseGLM
from forest_lens.estimators.glm.structure import BANDS, positions

# Narrow at both ends, where a few points of score make the most difference to the risk.
_SCORE_BANDS = (20, 50, 100, 200, 300, 400, 500, 600, 700, 800, 850, 900, 950, 980)


class ScoreGLM(Combination):
    """A `StepwiseGLM` that is offered a tree ensemble's score, from 1 to 999, as one more field.

    The score is the rank of the ensemble's prediction by volume: 500 is the median risk. It is
    offered last, so it enters only for what the ordinary fields miss; all are then refitted
    together. The GLM is fitted to scores that are out of bag or cross-fitted. An in-sample score
    already knows each row's claims, and a GLM that trusts it can be worse than a constant.

    Parameters that are not listed here are those of `StepwiseGLM`. `max_fields` does not count
    the score.

    Args:
        ensemble: An unfitted regressor, or for the binomial family a classifier: by default our
            own forest, with leaves that suit the rarity of claims. One that cannot read text is
            given ordinal codes, in a pipeline.
        score_bins: The number of bands of the score, or the scores at which a new band starts.
        cv: The number of folds for cross-fitting. Our own forest uses its bags instead.
        random_state: The seed of the folds, and of an ensemble that has none.

    Attributes:
        glm_: The fitted `StepwiseGLM`, which reads the user's columns and the score.
        ensemble_: The fitted ensemble, which `Lens` opens.
        score_name_: The score's name in the GLM: `score`, unless a column has that name.
        training_scores_: (rows) the scores that the GLM was fitted to.

    Examples:
        >>> policies, counts, exposure = fl.datasets.claims()
        >>> priced = fl.ScoreGLM().fit(policies, counts, exposure=exposure)
        >>> "score" in priced.glm_.selected_
        True
    """

    score_bins: Any
    score_name_: str
    _edges: Floats

    def __init__(
        self,
        family: str = "poisson",
        *,
        ensemble: Any = None,
        score_bins: Any = _SCORE_BANDS,
        cv: int = 5,
        power: float = DEFAULT_POWER,
        bins: Any = BANDS,
        linear: FeatureKeys = None,
        include: FeatureKeys = None,
        max_fields: int | None = None,
        max_levels: int = 100,
        significance: float = 0.05,
        dispersion: float | None = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._set_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the ensemble and the GLM. See `StepwiseGLM.fit`.

        `groups` labels rows that belong together, such as the years of one policy, so that none
        is scored by an ensemble that has seen another.
        """
        data = with_target(X, y, sample_weight, exposure, groups)
        portfolio = self._portfolio(data)
        _check_score_bins(self.score_bins)
        name = "score"
        while name in portfolio.schema.names:
            name = f"ensemble_{name}"
        plain = self._new_glm().fit(portfolio.given)
        ensemble, unseen = self._fit_ensemble(
            portfolio, portfolio.y, portfolio.weights, data.groups
        )
        edges = score_edges(unseen, portfolio.weights)
        scores = to_score(unseen, edges).astype(np.int16)
        frame = _with_score(portfolio.frame[plain.selected_], name, scores)
        glm = self._offer(name, plain.selected_, portfolio.schema)
        glm.fit(replace(portfolio.given, X=frame))
        self._remember(
            portfolio, glm_=glm, ensemble_=ensemble, score_name_=name, training_scores_=scores,
            _edges=edges,
        )  # fmt: skip
        return self

    def _offer(self, score: str, fields: list[Hashable], schema: Schema) -> StepwiseGLM:
        """The GLM that keeps these fields, and tests the score as strictly as it tested them."""
        each = bins_by_field(self.bins, schema, BANDS, may_group=True)
        bins = dict(zip(schema.names, each, strict=True))
        lines = schema.names[positions(schema, self.linear)]
        banded = [field for field in fields if bins[field] is not None and field not in lines]
        return self._new_glm(
            bins={field: bins[field] for field in banded} | {score: self.score_bins},
            linear=[field for field in fields if field in lines],
            include=fields,
            max_fields=None,
            significance=1 if self.significance == 1 else self.significance / len(schema),
        )

    def predict(self, X: Any) -> Floats:
        """(rows) the GLM's prediction, given each row's fields and its score."""
        frame = self._frame(X)
        return self.glm_.predict(_with_score(frame, self.score_name_, self.scores(frame)))

    def scores(self, X: Any) -> Ints:
        """(rows) from 1 to 999. For the training rows, read `training_scores_` instead."""
        frame = self._frame(X)
        return to_score(mean_of(self.ensemble_, frame), self._edges).astype(np.int64)


def _check_score_bins(bins: Any) -> None:
    if np.ndim(bins) == 0:
        require_count("score_bins", bins, 2, MAX_BANDS)
    elif not any(isinstance(edge, Real) and 1 < float(edge) <= TOP_SCORE for edge in bins):
        raise ValueError(
            f"Scores run from 1 to {TOP_SCORE}, so `score_bins={bins!r}` would put them all in one "
            "band. Give the scores at which bands start, such as [100, 500, 900]."
        )


def _with_score(frame: pd.DataFrame, name: str, scores: NDArray[Any]) -> pd.DataFrame:
    """Among columns of several levels, pandas would pad the score's name to a tuple."""
    return frame.set_axis(frame.columns.to_flat_index(), axis=1).assign(**{name: scores})
