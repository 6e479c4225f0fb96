"""Links from raw output to response, and losses for single rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

#: (..., columns): one column for a numeric target, and one for each class otherwise.
Columns = NDArray[np.float64]

#: Predicted rates and probabilities are held above this, so that a zero has a finite loss.
FLOOR = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Link:
    """The map from raw outputs to responses. `name` describes the raw scale.

    `transform` is set where the trees were fitted to transformed targets, and gives those.
    """

    name: str
    inverse: Callable[[Columns], Columns]
    transform: Callable[[Columns], Columns] | None = None


def _unchanged(raw: Columns) -> Columns:
    return raw


def _two_probabilities(raw: Columns, slope: float) -> Columns:
    probabilities: Columns = special.expit(slope * np.concatenate([-raw, raw], axis=-1))
    return probabilities


def logit(slope: float = 1.0) -> Link:
    """One raw output, of which `slope` times is the log odds of the second of two classes."""
    name = "log odds" if slope == 1 else f"log odds / {slope:g}"
    return Link(name, partial(_two_probabilities, slope=slope))


def _scaled_softmax(raw: Columns, slope: float) -> Columns:
    probabilities: Columns = special.softmax(slope * raw, axis=-1)
    return probabilities


def softmax(slope: float = 1.0) -> Link:
    """A raw output a class, of which `slope` times is its log probability plus a constant."""
    return Link("class score before softmax", partial(_scaled_softmax, slope=slope))


def _scaled_expit(raw: Columns, slope: float) -> Columns:
    shares: Columns = special.expit(slope * raw)
    return shares


def separate_logits(slope: float = 1.0) -> Link:
    """Each raw output gives one share or probability, whatever the other outputs are."""
    return Link(logit(slope).name, partial(_scaled_expit, slope=slope))


IDENTITY = Link("identity", _unchanged)
LOG = Link("log", np.exp)
SOFTMAX = softmax()


@dataclass(frozen=True)
class Loss:
    """A loss for one target. `per_row(observed, predicted)` sums over the last axis.

    Observed classes are one-hot. `non_negative` says that the target cannot be below zero.
    """

    name: str
    per_row: Callable[[Columns, Columns], Columns]
    for_classes: bool = False
    non_negative: bool = False


def _total(terms: Columns) -> Columns:
    # A product is several times faster than a sum over so short an axis.
    return terms[..., 0] if terms.shape[-1] == 1 else terms @ np.ones(terms.shape[-1])


def _squared_error(observed: Columns, predicted: Columns) -> Columns:
    return _total(np.square(observed - predicted))


def _absolute_error(observed: Columns, predicted: Columns) -> Columns:
    return _total(np.abs(observed - predicted))


def _pinball(observed: Columns, predicted: Columns, quantile: float) -> Columns:
    error = observed - predicted
    return _total(np.maximum(quantile * error, (quantile - 1) * error))


def _deviance(observed: Columns, predicted: Columns, power: float) -> Columns:
    mean = np.maximum(predicted, FLOOR)
    if power == 1:
        half = special.xlogy(observed, observed / mean) - observed + mean
    elif power == 2:
        half = np.log(mean / observed) + observed / mean - 1
    else:
        half = (
            observed ** (2 - power) / ((1 - power) * (2 - power))
            - observed * mean ** (1 - power) / (1 - power)
            + mean ** (2 - power) / (2 - power)
        )
    return 2 * _total(half)


def _brier(observed: Columns, predicted: Columns) -> Columns:
    return _squared_error(observed, predicted) / (2 if observed.shape[-1] == 2 else 1)


def _log_loss(observed: Columns, predicted: Columns) -> Columns:
    return -np.log(np.maximum(_total(observed * predicted), FLOOR))


def _error_rate(observed: Columns, predicted: Columns) -> Columns:
    wrong: Columns = (observed.argmax(axis=-1) != predicted.argmax(axis=-1)).astype(np.float64)
    return wrong


def deviance(power: float) -> Loss:
    """The Tweedie deviance: Poisson at power 1, gamma at power 2."""
    name = {1.0: "Poisson deviance", 2.0: "gamma deviance"}.get(power)
    per_row = partial(_deviance, power=power)
    return Loss(name or f"Tweedie deviance (power {power:g})", per_row, non_negative=True)


def pinball(quantile: float) -> Loss:
    """The loss that a quantile minimises."""
    return Loss(f"pinball loss (quantile {quantile:g})", partial(_pinball, quantile=quantile))


#: By the names that `loss=` takes. Each equals scikit-learn's metric when averaged over rows.
LOSSES = {
    "squared_error": Loss("squared error", _squared_error),
    "absolute_error": Loss("absolute error", _absolute_error),
    "poisson": deviance(1),
    "gamma": deviance(2),
    "brier": Loss("Brier score", _brier, for_classes=True),
    "log_loss": Loss("log loss", _log_loss, for_classes=True),
    "error_rate": Loss("error rate", _error_rate, for_classes=True),
}

#: The loss that each CART splitting criterion minimises.
CRITERION_LOSSES = {
    "squared_error": LOSSES["squared_error"],
    "friedman_mse": LOSSES["squared_error"],
    "absolute_error": LOSSES["absolute_error"],
    "poisson": LOSSES["poisson"],
    "gini": LOSSES["brier"],
    "entropy": LOSSES["log_loss"],
    "log_loss": LOSSES["log_loss"],
    "error": LOSSES["error_rate"],
}
