"""What the three pricing estimators share: their rows, their columns and their family."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from forest_lens.data import Aligned
from forest_lens.estimators.families import Family, family_of
from forest_lens.estimators.fitted import Stored, table_for
from forest_lens.estimators.training import Training
from forest_lens.kernels.types import Floats, Floats2
from forest_lens.schema import Feature, Schema, select_columns


@dataclass(frozen=True, eq=False, kw_only=True)
class Portfolio:
    """Checked rows to fit to.

    Attributes:
        frame: The user's columns, under the schema's names.
        values: Each feature's numbers or level codes.
        given: The arguments of `fit` that follow X, as they line up with `frame`.
        y: (rows) a rate, where there is an exposure.
        weights: (rows) the sample weights times the exposure.
        n_observations: A row counts as one, or as its sample weight if that is more. So whole
            weights equal repeated rows, and a part of a year is still one observation.
    """

    family: Family
    frame: pd.DataFrame
    aligned: Aligned
    schema: Schema
    values: list[Any]
    name: str
    given: dict[str, Any]
    y: Floats
    weights: Floats
    n_observations: float


class RatingModel(RegressorMixin, Stored):  # type: ignore[misc]
    """An estimator of the mean of a GLM family."""

    family: str
    power: float
    n_jobs: int | None

    def predict(self, X: Any) -> Floats:
        raise NotImplementedError

    @available_if(lambda self: self.family == "binomial")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats2:
        """(rows, 2) for the binomial family, the probabilities of 0 and of 1."""
        probability = self.predict(X)
        return np.column_stack([1 - probability, probability])

    def _portfolio(self, X: Any, y: Any, sample_weight: Any, exposure: Any) -> Portfolio:
        family = family_of(self.family, self.power)
        training = Training.read(X, y, sample_weight, classify=False)
        schema, counts = training.columns.schema, training.weights
        if exposure is not None and family.name == "binomial":
            raise ValueError("A probability is no rate. Pass `sample_weight`, not `exposure`.")
        volume, exposure, _ = training.aligned.volumes(None, exposure)
        rate, frame = training.y / volume, _as_frame(training.table, schema)
        totals = pd.Series(training.y, frame.index)
        family.check(rate[counts > 0])
        for feature, values in zip(schema.features, training.columns.values, strict=True):
            refuse_infinite(feature, values)
        return Portfolio(
            family=family,
            frame=frame,
            aligned=training.aligned,
            schema=schema,
            values=training.columns.values,
            name=str(training.target.name),
            given={"y": totals, "sample_weight": counts, "exposure": exposure},
            y=rate,
            weights=counts * volume,
            n_observations=float(np.maximum(counts[counts > 0], 1).sum()),
        )

    def _remember(self, portfolio: Portfolio, **fitted: Any) -> None:
        """Replace the fitted state at once, so that a fit which fails leaves the last one whole."""
        schema, family = portfolio.schema, portfolio.family
        self.__dict__.pop("feature_names_in_", None)
        if schema.named and all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = schema.names.to_numpy(object)
        self.n_features_in_ = len(schema)
        self._features = [(feature.name, feature.levels) for feature in schema.features]
        self._named, self._family = schema.named, (family.name, family.power)
        self.__dict__.update(fitted)

    def _fitted_family(self) -> Family:
        check_is_fitted(self)
        return family_of(*self._family)

    def _frame(self, X: Any) -> pd.DataFrame:
        """New rows, with the columns of the fit in its order."""
        check_is_fitted(self)
        schema = Schema(tuple(Feature(*pair) for pair in self._features), named=self._named)
        return _as_frame(table_for(self, schema, X), schema)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "normal"
        return tags


def _as_frame(table: Any, schema: Schema) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame) and schema.named:
        return select_columns(table, schema.names)
    if table.shape[1] != len(schema):
        raise ValueError(
            f"The model reads {len(schema)} columns by position, but X has {table.shape[1]}."
        )
    return pd.DataFrame(table, copy=False).set_axis(schema.names, axis=1).infer_objects()


def refuse_infinite(feature: Feature, values: Floats) -> None:
    if np.isinf(values).any():
        raise ValueError(
            f"Column {feature.name!r} holds infinite values. Replace them with NaN or cap them."
        )
