"""Each private name that is read is needed, and its loss is an error that names it."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import forest_lens as fl
from forest_lens import adapters
from forest_lens.adapters import intelex_private, read_model, sklearn_private
from tests.families import lightgbm, xgboost
from tests.forests import HAS_CATEGORIES

X = np.random.default_rng(0).integers(4, size=(80, 3)).astype(float)
Y = (X[:, 0] > 1).astype(int)
TREE = DecisionTreeClassifier(max_depth=2)
HISTOGRAM = ensemble.HistGradientBoostingRegressor(max_iter=2, categorical_features=[0])
BAGGING = ensemble.BaggingClassifier(TREE, 2, max_samples=0.5, bootstrap=False)
MODELS = {
    "_predictors": HISTOGRAM,
    "_baseline_prediction": HISTOGRAM,
    "_preprocessor": HISTOGRAM,
    "_loss": ensemble.GradientBoostingRegressor(n_estimators=2, loss="huber"),
    "_n_samples": BAGGING,
    "_max_samples": BAGGING,
    "_curve_scorer": TunedThresholdClassifierCV(TREE, cv=2),
    "_fit_svd_solver": make_pipeline(PCA(2), TREE),
    "_transformer_to_input_indices": make_pipeline(
        make_column_transformer((StandardScaler(), [0])), TREE
    ),
}
if HAS_CATEGORIES:
    MODELS["_categorical_encoder"] = DecisionTreeClassifier(categorical_features=[0])


@pytest.mark.parametrize("name", MODELS)
def test_a_missing_attribute_of_scikit_learn_is_named(name):
    model = MODELS[name].fit(X, Y)
    fl.Lens(model)
    delattr(model[0] if hasattr(model, "steps") else model, name)
    with pytest.raises(TypeError, match=f"{name}.*Upgrade forest_lens"):
        read_model(model)


@pytest.mark.parametrize(
    ("name", "model"),
    [("_raw_predict_init", MODELS["_loss"]), ("_support_missing_values", TREE)],
)
def test_a_missing_method_of_scikit_learn_is_named(name, model, monkeypatch):
    model.fit(X, Y)
    monkeypatch.delattr(next(kind for kind in type(model).__mro__ if name in vars(kind)), name)
    with pytest.raises(TypeError, match=name):
        read_model(model)


def test_a_pickled_tree_without_nodes_is_refused():
    with pytest.raises(TypeError, match="'nodes'"):
        sklearn_private.node_records(SimpleNamespace(tree_=SimpleNamespace(__getstate__=dict)))


def test_a_moved_output_setting_is_not_taken_for_an_unset_one(monkeypatch):
    framed = StandardScaler().set_output(transform="pandas")
    assert sklearn_private.output_container(framed) == "pandas"
    assert sklearn_private.output_container(StandardScaler()) is None
    monkeypatch.setattr(StandardScaler, "set_output", lambda self, transform: self)
    with pytest.raises(TypeError, match="_sklearn_output_config"):
        sklearn_private.output_container(StandardScaler())


def test_a_missing_attribute_of_imbalanced_learn_is_named(monkeypatch):
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler()
    model = pytest.importorskip("imblearn.pipeline").make_pipeline(sampler, TREE).fit(X, Y)
    assert fl.Lens(model).forest.objective.class_weights is not None
    for kind in type(sampler).__mro__:
        if "_sampling_type" in vars(kind):
            monkeypatch.delattr(kind, "_sampling_type")
    with pytest.raises(TypeError, match="_sampling_type"):
        read_model(model)


def test_trees_that_look_accelerated_need_the_attribute_of_intelex():
    model = type("Forest", (), {"__module__": "sklearnex.ensemble"})()
    emptied = [SimpleNamespace(tree_=SimpleNamespace(value=np.zeros((3, 1, 1))))]
    assert not intelex_private.is_accelerated(model, [TREE.fit(X, Y)])
    with pytest.raises(TypeError, match="_onedal_estimator"):
        intelex_private.is_accelerated(model, emptied)
    model._onedal_estimator = object()
    assert intelex_private.is_accelerated(model, emptied)


def test_a_missing_entry_of_xgboosts_export_is_named(monkeypatch):
    model = xgboost("XGBClassifier").fit(X, Y)
    saved = model.get_booster().save_raw("json").replace(b"scale_pos_weight", b"renamed")
    monkeypatch.setattr(model.get_booster(), "save_raw", lambda form: saved)
    with pytest.raises(TypeError, match="'scale_pos_weight'"):
        read_model(model)


def test_a_missing_entry_of_lightgbms_export_is_named(monkeypatch):
    model = lightgbm("LGBMClassifier").fit(X, Y)
    saved = model.booster_.model_to_string().replace("scale_pos_weight", "renamed")
    monkeypatch.setattr(model.booster_, "model_to_string", lambda: saved)
    with pytest.raises(TypeError, match="'scale_pos_weight'"):
        read_model(model)


@pytest.mark.filterwarnings("ignore:The total space")
@pytest.mark.parametrize("search", [GridSearchCV, RandomizedSearchCV, HalvingGridSearchCV])
def test_every_kind_of_search_is_known_without_its_private_base_class(search):
    model = search(TREE, {"max_depth": [1, 2]}, cv=2).fit(X, Y)
    np.testing.assert_allclose(fl.Lens(model).predict(X), model.predict_proba(X))


def test_no_private_module_of_scikit_learn_is_imported():
    source = "".join(p.read_text("utf-8") for p in Path(adapters.__file__).parents[1].rglob("*.py"))
    assert not re.findall(r"(?:from|import) sklearn[\w.]*\._\w+", source)
