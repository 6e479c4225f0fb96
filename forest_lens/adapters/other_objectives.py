"""What a model without readable trees was fitted to do, as far as its settings say."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model as linear
from sklearn import neural_network, svm
from sklearn.calibration import CalibratedClassifierCV

from forest_lens.adapters import calibration
from forest_lens.adapters.source import packages_of
from forest_lens.core import losses
from forest_lens.core.links import IDENTITY, LOG, Columns, Link
from forest_lens.core.losses import LOSSES, Loss

_LEAST_SQUARES = (
    linear.LinearRegression, linear.Ridge, linear.RidgeCV, linear.ElasticNet, linear.ElasticNetCV,
    linear.LassoCV, linear.MultiTaskElasticNetCV, linear.MultiTaskLassoCV, linear.Lars,
    linear.BayesianRidge, linear.ARDRegression, linear.OrthogonalMatchingPursuit,
)  # fmt: skip
#: The objectives of XGBoost and LightGBM whose `predict` is on the target's scale, by loss.
_BOOSTED = {
    "squared_error": ("reg:squarederror", "regression", "regression_l2", "l2", "mse"),
    "absolute_error": ("reg:absoluteerror", "regression_l1", "l1", "mae"),
    "poisson": ("count:poisson", "poisson"),
    "gamma": ("reg:gamma", "gamma"),
    "log_loss": ("binary:logistic", "multi:softprob", "binary", "multiclass"),
}
_BOOSTED_ON_TARGET_SCALE = (
    "reg:tweedie", "reg:quantileerror", "reg:pseudohubererror", "reg:logistic", "tweedie",
    "quantile", "huber", "fair", "mape", "cross_entropy", "multiclassova",
)  # fmt: skip


def family_of(model: Any) -> str | None:
    """The family, if this is one of our own rating models."""
    return getattr(model, "family", None) if "forest_lens" in packages_of(model) else None


def is_off_target_scale(model: Any) -> bool:
    """Whether this is a booster that may predict a rank, a hazard or a raw output."""
    if not {"xgboost", "lightgbm"} & set(packages_of(model)):
        return False
    known = {*_BOOSTED_ON_TARGET_SCALE, *(name for names in _BOOSTED.values() for name in names)}
    return _boosted_objective(model) not in known


def of_numbers(model: Any) -> tuple[Link, Loss | None]:
    """The link and the loss of a regressor."""
    if (power := _tweedie_power(model)) is not None:
        link = getattr(model, "link", "auto")
        logged = link == "log" or (link == "auto" and power > 0)
        loss = LOSSES["squared_error"] if power == 0 else losses.deviance(power)
        return LOG if logged else IDENTITY, loss if power >= 0 else None
    return IDENTITY, _regression_loss(model)


def of_probabilities(model: Any) -> tuple[bool, Loss | None]:
    """Whether a classifier is additive in the log odds, and its loss."""
    if isinstance(model, CalibratedClassifierCV):
        return False, calibration.loss_of(model)
    logistic = isinstance(model, linear.LogisticRegression) or family_of(model) == "binomial"
    logistic |= isinstance(model, linear.SGDClassifier) and model.loss == "log_loss"
    if logistic or isinstance(model, neural_network.MLPClassifier):
        return logistic, LOSSES["log_loss"]
    return False, _boosted_loss(model)


def of_margins(model: Any) -> Loss | None:
    """The loss of a classifier of two classes that gives a margin and no probability."""
    if isinstance(model, linear.RidgeClassifier | linear.RidgeClassifierCV):
        return Loss("squared error of the margin", _squared_margin, for_classes=True)
    setting = "hinge" if isinstance(model, svm.SVC | svm.NuSVC) else None
    if isinstance(model, svm.LinearSVC | linear.SGDClassifier):
        setting = model.loss
    if setting not in ("hinge", "squared_hinge"):
        return None
    per_row = partial(_hinge, power=1 if setting == "hinge" else 2)
    return Loss(f"{setting.replace('_', ' ')} loss", per_row, for_classes=True)


def _tweedie_power(model: Any) -> float | None:
    if isinstance(model, linear.TweedieRegressor) or family_of(model) == "tweedie":
        return float(model.power)
    if isinstance(model, linear.PoissonRegressor | linear.GammaRegressor):
        return 1.0 if isinstance(model, linear.PoissonRegressor) else 2.0
    return {"normal": 0.0, "poisson": 1.0, "gamma": 2.0}.get(family_of(model) or "")


def _regression_loss(model: Any) -> Loss | None:
    if isinstance(model, _LEAST_SQUARES):
        return LOSSES["squared_error"]
    if isinstance(model, linear.QuantileRegressor):
        return losses.pinball(model.quantile)
    if isinstance(model, linear.HuberRegressor):
        return losses.huber(model.epsilon * model.scale_)
    if isinstance(model, neural_network.MLPRegressor):
        return LOSSES[getattr(model, "loss", "squared_error")]
    setting = "epsilon_insensitive" if isinstance(model, svm.SVR) else None
    if isinstance(model, svm.LinearSVR | linear.SGDRegressor):
        setting = model.loss
    if setting in ("epsilon_insensitive", "squared_epsilon_insensitive"):
        power = 1 if setting == "epsilon_insensitive" else 2
        cost = partial(_beyond, epsilon=model.epsilon, power=power)
        return losses.of_error(f"{setting.replace('_', ' ')} loss ({model.epsilon:g})", cost)
    if setting is not None:
        return losses.huber(model.epsilon) if setting == "huber" else LOSSES[setting]
    return _boosted_loss(model)


def _boosted_objective(model: Any) -> Any:
    named = getattr(model, "objective_", None) or getattr(model, "objective", None)
    named = named or getattr(model, "params", {}).get("objective")
    return named if isinstance(named, str) else None


def _boosted_loss(model: Any) -> Loss | None:
    if not {"xgboost", "lightgbm"} & set(packages_of(model)):
        return None
    name = _boosted_objective(model)
    return next((LOSSES[loss] for loss, names in _BOOSTED.items() if name in names), None)


def _beyond(error: Columns, epsilon: float, power: int) -> Columns:
    return np.maximum(np.abs(error) - epsilon, 0) ** power


def _hinge(observed: Columns, margins: Columns, power: int) -> Columns:
    return np.asarray(np.maximum(1 - (observed * margins).sum(axis=-1), 0) ** power)


def _squared_margin(observed: Columns, margins: Columns) -> Columns:
    return np.asarray(np.square(1 - (observed * margins).sum(axis=-1)))
