"""Sums of trees under other names, and models that are known only by their predictions."""

from dataclasses import dataclass
from functools import partial

import pytest
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.svm import SVR

import forest_lens as fl
from tests.families import Recipe, Trait, forest, rows, scikit

_POOLED = {"splits", "split_map", "pair_map", "pair_grid", "impurity_importance"}
#: The questions about trees.
OF_TREES = frozenset(_POOLED | {
    "tree", "thresholds", "level_groups", "error_curve", "contributions", "explain",
    "shap_values", "shap_interactions", "spread", "confidence_intervals", "neighbours",
    "proximities",
})  # fmt: skip


@dataclass(frozen=True)
class Other(Recipe):
    """A family whose rows are passed in few `ways`.

    Attributes:
        declines: The methods that have no answer, whatever the rows.
        rescores: Whether its splits have an unseen gain.
        replays: Whether the training rows give the leaves their values.
        unchecked: Methods whose truth is worked out only for a plain forest.
    """

    ways: tuple[str, ...] = ("both",)
    declines: frozenset[str] = frozenset()
    rescores: bool = True
    replays: bool = True
    unchecked: frozenset[str] = frozenset()


def _voters(**settings):
    return scikit("RandomForestClassifier", min_samples_leaf=5, **settings)


def _balanced(kind, **settings):
    return getattr(pytest.importorskip("imblearn.ensemble"), kind)(
        n_estimators=12, random_state=0, **settings
    )


def _stack():
    members = [("forest", forest()), ("svm", SVR())]
    return ensemble.StackingRegressor(members, linear_model.Ridge(), cv=2)


def _frozen():
    return CalibratedClassifierCV(FrozenEstimator(_voters().fit(*rows(300, 7, "binary"))))


_TREELESS = {"declines": OF_TREES, "rescores": False}
_SQUARED = {"declared": {"loss": "squared_error"}}
_MEANS = Trait.AVERAGED | Trait.MEANS
_CLASSES = {"target": "binary", "loss": "log_loss"}
_RESAMPLED = {
    "target": "rare",
    "class_weight": "balanced",
    "replays": False,
    "unchecked": {"neighbours"},
}

RECIPES = {
    "logistic regression": Other(
        partial(linear_model.LogisticRegression, max_iter=500),
        ways=("test", "weighted"),
        **_CLASSES,
        **_TREELESS,
    ),
    "rating plan": Other(
        partial(fl.StepwiseGLM, linear=["a", "c"], include=["a", "c"], n_jobs=1),
        target="count",
        loss="poisson",
        link="log",
        ways=("exposure",),
        **_TREELESS,
    ),
    "stack with an SVM": Other(_stack, **_SQUARED, **_TREELESS),
    "median of trees": Other(
        partial(ensemble.AdaBoostRegressor, n_estimators=8, random_state=0), **_SQUARED, **_TREELESS
    ),
    "several calibrators": Other(
        lambda: CalibratedClassifierCV(_voters(), cv=2),
        link="identity",
        declines=OF_TREES - _POOLED,
        rescores=False,
        **_CLASSES,
    ),
    "one calibrator": Other(
        _frozen,
        _MEANS,
        link="calibrated",
        replays=False,
        unchecked={"spread", "neighbours", "proximities"},
        **_CLASSES,
    ),
    "vote of forests": Other(
        lambda: ensemble.VotingClassifier(
            [("deep", _voters()), ("shallow", _voters(max_depth=2, random_state=1))], voting="soft"
        ),
        _MEANS,
        "binary",
        ways=("test",),
        unchecked={"spread", "proximities"},
    ),
    "vote of a forest and a booster": Other(
        lambda: ensemble.VotingRegressor(
            [("forest", forest()), ("booster", scikit("GradientBoostingRegressor"))]
        ),
        declines=frozenset({"error_curve"}),
        rescores=False,
    ),
    "a booster for each target": Other(
        lambda: MultiOutputRegressor(scikit("GradientBoostingRegressor")), target="two numbers"
    ),
    "balanced bag": Other(partial(_balanced, "BalancedBaggingClassifier"), _MEANS, **_RESAMPLED),
    "balanced random forest": Other(
        partial(_balanced, "BalancedRandomForestClassifier", bootstrap=True, min_samples_leaf=3),
        _MEANS,
        **_RESAMPLED,
    ),
}
