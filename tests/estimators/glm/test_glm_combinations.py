"""The two combinations of a GLM and an ensemble, and what all three estimators promise."""

import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import forest_lens as fl
from tests import real_data

COMBINATIONS = [fl.ResidualEnsemble, fl.ScoreGLM]
FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "pricing_format_1.pickle.gz"


def _deviance(model, X, counts, exposure):
    return mean_tweedie_deviance(
        counts / exposure, model.predict(X), sample_weight=exposure, power=1
    )


def _fit(model, X, counts, exposure, **more):
    return model.fit(X, counts, exposure=exposure, **more)


@pytest.fixture(scope="module")
def train():
    return fl.datasets.claims(12_000)


@pytest.fixture(scope="module")
def held_out():
    return fl.datasets.claims(30_000, random_state=1)


@pytest.fixture(scope="module")
def to_beat(train, held_out):
    return _deviance(_fit(fl.StepwiseGLM(), *train), *held_out)


def _ensemble(name):
    small = {"n_estimators": 40, "max_depth": 3, "learning_rate": 0.1, "n_jobs": 1}
    if name == "xgboost":
        return pytest.importorskip("xgboost").XGBRegressor(objective="count:poisson", **small)
    if name == "lightgbm":
        return pytest.importorskip("lightgbm").LGBMRegressor(verbose=-1, **small)
    if name == "catboost":
        text = {"cat_features": ["region", "fuel", "colour"], "one_hot_max_size": 9}
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        build = pytest.importorskip("catboost").CatBoostRegressor
        return build(iterations=40, depth=3, learning_rate=0.15, **text, **quiet)
    if name == "pipeline":
        text = (OneHotEncoder(), ["region", "fuel", "colour"])
        forest = ensemble.RandomForestRegressor(10, min_samples_leaf=150)
        return make_pipeline(make_column_transformer(text, remainder="passthrough"), forest)
    return None


@pytest.mark.parametrize("name", ["default", "xgboost", "lightgbm", "catboost", "pipeline"])
@pytest.mark.parametrize("combination", COMBINATIONS)
def test_combinations_beat_the_glm_and_a_lens_opens_the_ensemble(
    combination, name, train, held_out, to_beat
):
    model = _fit(combination(ensemble=_ensemble(name), cv=3), *train)
    assert _deviance(model, *held_out) < to_beat
    X = held_out[0][:200]
    assert_allclose(fl.Lens(model.ensemble_, test=X).predict(X), model.ensemble_.predict(X), 1e-5)


def test_neither_combination_is_worse_than_the_glm_on_motor_claims():
    columns = real_data.motor_claims()
    chosen = np.random.default_rng(2).random(len(columns[0])) < 0.4
    fitted = [_fit(kind(), *(c[chosen] for c in columns)) for kind in COMBINATIONS]
    models = [fitted[0].glm_, *fitted]
    plain, *combined = (_deviance(model, *(c[~chosen] for c in columns)) for model in models)
    assert max(combined) <= plain


@pytest.mark.parametrize("combination", COMBINATIONS)
@pytest.mark.parametrize(
    "deep", [fl.ForestRegressor(30, min_samples_leaf=1), ensemble.ExtraTreesRegressor(5)], ids=str
)
def test_an_ensemble_that_memorises_noise_does_no_harm(combination, deep):
    rng = np.random.default_rng(0)
    X, counts = rng.random((3000, 5)), rng.poisson(0.3, 3000)
    model = combination(ensemble=deep, cv=3).fit(X, counts)
    assert model.predict(rng.random((1000, 5))).std() < 0.1 * counts.mean()


@pytest.mark.parametrize(
    "forest", [fl.ForestRegressor(30), ensemble.ExtraTreesRegressor(5)], ids=str
)
def test_groups_keep_a_policys_other_years_out_of_its_score(forest):
    rng = np.random.default_rng(0)
    policy = np.arange(300).repeat(4)
    X, counts = rng.random((300, 4))[policy], rng.poisson(1, 300)[policy]
    model = fl.ScoreGLM(ensemble=forest, max_fields=0)
    assert np.corrcoef(model.fit(X, counts).training_scores_, counts)[0, 1] > 0.5
    assert np.corrcoef(model.fit(X, counts, groups=policy).training_scores_, counts)[0, 1] < 0.2


def test_the_training_score_is_the_rank_of_the_out_of_bag_prediction(train):
    X, counts, exposure = train
    model = _fit(fl.ScoreGLM(), X.rename(columns={"bonus": "score"}), counts, exposure)
    order = np.argsort(model.ensemble_.oob_prediction_)
    volume = exposure.to_numpy()[order]
    rank = (volume.cumsum() - volume / 2) / volume.sum()
    assert_allclose(model.training_scores_[order], 999 * rank + 0.5, atol=0.6)
    assert model.glm_.selected_[-1] == model.score_name_ == "ensemble_score"


@pytest.mark.parametrize(
    ("cap", "limits"), [(0.1, (0.9, 1.1)), (1.25, (0.8, 1.25)), ((0.95, 1.2), (0.95, 1.2))]
)
def test_a_cap_holds_and_the_total_stays_in_balance(cap, limits, train, held_out):
    model, (X, _, exposure) = _fit(fl.ResidualEnsemble(cap=cap), *train), held_out
    factor = model.adjustment(X)
    assert_allclose([factor.min(), factor.max()], limits)
    assert_allclose(model.predict(X), factor * model.glm_.predict(X))
    assert exposure @ model.predict(X) == pytest.approx(exposure @ model.glm_.predict(X), 0.01)


def test_a_lens_on_the_residuals_finds_the_planted_interaction(train):
    X, counts, exposure = train
    model = _fit(fl.ResidualEnsemble(), *train)
    lens = fl.Lens(model.ensemble_, train=model.residual_data(X, counts, exposure=exposure))
    assert lens.lift().about["rows"] == "out-of-bag"
    top = lens.interactions().table.sort_values("strength").iloc[-1]
    assert {top["feature_a"], top["feature_b"]} == {"age", "power"}


@pytest.mark.parametrize("family", ["gamma", "tweedie", "normal", "binomial"])
@pytest.mark.parametrize("combination", COMBINATIONS)
def test_every_family_learns_an_interaction(combination, family):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (4000, 3)), columns=list("abc"))
    linear = X["c"] + np.sign(X["a"] * X["b"]) + 0.5 * X["a"]
    y = {
        "gamma": rng.gamma(2, 400 * np.exp(linear)),
        "tweedie": rng.gamma(2 * rng.poisson(np.exp(linear)), 400),
        "normal": rng.normal(linear),
        "binomial": rng.binomial(1, special.expit(linear)),
    }[family]

    def loss(kind):
        predicted = kind(family).fit(X[:3000], y[:3000]).predict(X[3000:])
        if family == "binomial":
            return log_loss(y[3000:], predicted)
        power = {"gamma": 2, "tweedie": 1.5, "normal": 0}[family]
        return mean_tweedie_deviance(y[3000:], predicted, power=power)

    assert loss(combination) < 0.95 * loss(fl.StepwiseGLM)


@pytest.mark.parametrize("dtype", ["string", "category", object])
def test_any_ensemble_takes_text_with_missing_values(dtype):
    X = pd.DataFrame({"make": ["a", "b", None] * 100}, dtype=dtype).assign(age=1)
    forest = ensemble.RandomForestRegressor(3)
    model = fl.ScoreGLM(ensemble=forest, max_fields=0, cv=2).fit(X, [1, 2, 6] * 100)
    assert_allclose(model.predict(X[:3]), [1, 2, 6])
    assert_allclose(fl.Lens(model.ensemble_, test=X).predict(X[:3]), [1, 2, 6])


def test_a_classifier_may_give_a_score_but_not_a_residual():
    X, y = fl.datasets.additive(response="logistic")
    options = {"family": "binomial", "ensemble": fl.ForestClassifier(30)}
    assert log_loss(y, fl.ScoreGLM(max_fields=0, **options).fit(X, y).predict_proba(X)) < 0.4
    with pytest.raises(ValueError, match="Pass a regressor"):
        fl.ResidualEnsemble(**options).fit(X, y)


@pytest.mark.parametrize("combination", COMBINATIONS)
def test_exposure_equals_rates_with_weights_on_any_number_of_threads(combination):
    X, counts, exposure = fl.datasets.claims(4000)
    rated = combination(n_jobs=1).fit(X, counts / exposure, exposure)
    assert_array_equal(
        rated.predict(X), _fit(combination(n_jobs=3), X, counts, exposure).predict(X)
    )


@pytest.mark.parametrize("cap", [-1, (1.1, 1.2), "wide", np.nan])
def test_a_cap_must_allow_no_change(cap):
    with pytest.raises(ValueError, match="`cap`"):
        fl.ResidualEnsemble(cap=cap).fit([[0], [1]], [0, 1])


def _expected_failures(estimator):
    if isinstance(estimator, fl.StepwiseGLM):
        return {}
    reason = "A bootstrap or a fold takes a weighted row whole, but parts a repeated row's copies."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [fl.StepwiseGLM(), fl.StepwiseGLM("normal"), fl.ResidualEnsemble(), fl.ScoreGLM()],
    expected_failed_checks=_expected_failures,
)
def test_scikit_learn_accepts(estimator, check):
    check(estimator)


class _PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module == "forest_lens" or module.partition(".")[0] in ("numpy", "builtins")
        return super().find_class(module, name)


@pytest.mark.parametrize("kind", [fl.StepwiseGLM, *COMBINATIONS])
def test_pickles_hold_only_arrays_builtins_and_public_names(kind):
    X, counts, exposure = fl.datasets.claims(3000)
    model = _fit(kind(include=["age", "region"], linear="age"), X, counts, exposure)
    copy = _PublicNamesOnly(io.BytesIO(pickle.dumps(model))).load()
    assert_array_equal(copy.predict(X), model.predict(X))


def test_pickles_of_format_1_open_whole():
    saved = pickle.loads(gzip.decompress(FORMAT_1.read_bytes()))
    X, (glm, residual, score) = pd.DataFrame(saved["rows"]), saved["models"]
    assert_allclose([model.predict(X) for model in saved["models"]], saved["predictions"])
    assert_allclose(glm.relativities_["relativity"], saved["relativities"])
    assert_allclose(glm.rating_table()["relativity"][1:], saved["relativities"])
    assert (glm.interactions_, glm.monotonic, len(glm.plot())) == ([], None, len(glm.selected_))
    assert glm.steps_["feature"].tolist()[1:] == glm.selected_
    assert_allclose(residual.adjustment(X) * residual.glm_.predict(X), saved["predictions"][1])
    assert score.scores(X).tolist() == saved["scores"]
    assert_allclose(fl.Lens(score.ensemble_).predict(X), score.ensemble_.predict(X))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("kind", [fl.StepwiseGLM, *COMBINATIONS])
def test_the_binomial_family_takes_two_labels(kind, dtype):
    X, y = fl.datasets.additive(400, response="logistic")
    labels = y.map({0: "kept", 1: "lapsed"}).astype(dtype)
    model, by_hand = kind("binomial").fit(X, labels), kind("binomial").fit(X, y)
    assert model.classes_.tolist() == ["kept", "lapsed"]
    assert_array_equal(model.predict_proba(X), by_hand.predict_proba(X))
    assert model.score(X, labels) == by_hand.score(X, y)
    with pytest.raises(ValueError, match="two outcomes"):
        model.fit(X, ["a", "b", "c", "d"] * 100)


def test_a_small_portfolio_is_adjusted_for_a_real_interaction(held_out):
    model = _fit(fl.ResidualEnsemble(), *fl.datasets.claims(6000))
    assert model.credibility_ > 0.5
    assert _deviance(model, *held_out) < _deviance(model.glm_, *held_out)


def test_groups_in_two_columns_are_refused_and_not_cut_to_the_first():
    X, counts, _ = fl.datasets.claims(300)
    with pytest.raises(ValueError, match="one column"):
        fl.ScoreGLM().fit(X, counts, groups=X[["region", "colour"]])


def test_columns_of_two_levels_give_the_score_of_plain_ones():
    X, y = fl.datasets.additive(600)
    nested = X.set_axis(pd.MultiIndex.from_product([["policy"], X.columns]), axis=1)
    ours, plain = (fl.ScoreGLM(family="normal").fit(x, y).predict(x) for x in (nested, X))
    assert_allclose(ours, plain)
