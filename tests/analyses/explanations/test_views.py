import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forest_lens as fl
from tests.forests import case


@cache
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)), np.arange(500) + 1000, ["debt", "age", "rate"])
    X = X.assign(owner=rng.choice(["yes", "no"], 500), area=rng.choice(list("pqr"), 500))
    y = X["debt"] * (2 + X["rate"]) + 2 * X["age"] - (X["owner"] == "yes")
    return fl.Lens(fl.ForestRegressor(30, n_jobs=1).fit(X, y), train=(X, y)), X


@pytest.mark.parametrize(("adverse", "sign"), [("high", 1), ("low", -1)])
def test_reasons_are_the_largest_pushes_towards_the_adverse_outcome(adverse, sign):
    lens, X = loans()
    parts = lens.shap_values(X[:40])
    reasons = parts.reasons(2, adverse=adverse)
    assert list(reasons) == ["row", "rank", "feature", "value", "contribution"]
    for label, values in zip(X.index, parts.values, strict=False):
        pushes = pd.Series(sign * values, X.columns).nlargest(2).loc[lambda push: push > 0]
        own = reasons[reasons["row"] == label]
        assert own["feature"].tolist() == pushes.index.tolist()
        assert own["value"].tolist() == X.loc[label, pushes.index].tolist()
        assert_allclose(own["contribution"], sign * pushes)


def test_reasons_guess_no_class_among_three():
    _, X, _, _, lens = case("multiclass")
    with pytest.raises(ValueError, match="output="):
        lens.shap_values(X[:2]).reasons()


def test_a_slice_keeps_its_cells_and_its_waterfall_still_starts_at_the_baseline():
    lens, X = loans()
    parts, old = lens.shap_values(), X["age"] > 1
    some = pickle.loads(pickle.dumps(parts[old, ["owner", "debt"]]))
    assert_array_equal(some.values, parts.values[old][:, [3, 0]])
    assert some.data.to_dict() == X.loc[old, ["owner", "debt"]].to_dict()
    assert_allclose(some[0].plot().lines[0].get_xdata(), [parts.baseline, some.prediction[0]])
    pairs = lens.shap_interactions(X[:9])
    assert_array_equal(pairs[2:4, [2, 0]].values, pairs.values[2:4][:, [2, 0]][:, :, [2, 0]])
    with pytest.raises(ValueError, match="index"):
        parts[old[::-1]]


def test_dependence_is_coloured_by_the_feature_that_interacts():
    lens, X = loans()
    for result in (lens.shap_values(), lens.shap_interactions()):
        ax = result.plot("dependence", feature="debt")
        assert ax.figure.axes[-1].get_ylabel() == "rate"
        assert_array_equal(ax.collections[0].get_array(), X["rate"])
    ax = lens.shap_values().plot("dependence", feature="debt", colour="area")
    assert ax.get_legend_handles_labels()[1] == ["p", "q", "r"]


def test_cohorts_and_the_heat_map_draw_the_values():
    lens, X = loans()
    parts = lens.shap_values()
    order = np.argsort(-abs(parts.values).mean(axis=0))
    widths = [bar.get_width() for bar in parts.plot(by="owner").containers[0]]
    assert_allclose(widths, abs(parts.values[X["owner"] == "no"]).mean(axis=0)[order])
    cells = parts.plot("heatmap", top=2).images[0].get_array()
    assert_allclose(parts.baseline + cells.sum(axis=0), np.sort(parts.prediction))


def test_the_beeswarm_colours_yes_and_no():
    lens, X = loans()
    dots = lens.shap_values()[:, "owner"].plot().collections[0]
    assert_array_equal(dots.get_array(), X["owner"] == "yes")


def test_groups_are_drawn_given_as_reasons_and_passed_to_shap():
    lens, X = loans()
    parts = lens.shap_values(X[:50], groups={"loan": ["debt", "rate"]})
    first = parts.reasons().query("feature == 'loan'").iloc[0]
    assert first["value"] == X.loc[first["row"], ["debt", "rate"]].to_dict()
    for kind in ("waterfall", "beeswarm", "bar", "heatmap"):
        assert "loan" in [label.get_text() for label in parts.plot(kind).get_yticklabels()]
    assert parts.plot("dependence").get_xlabel() == "age"
    pytest.importorskip("shap")
    assert parts.to_shap().feature_names == ["loan", "age", "owner", "area"]
    pairs = lens.shap_interactions(X[:4])
    assert_array_equal(pairs.to_shap().values, pairs.values)


def test_nodes_hold_the_values_that_the_tree_shows():
    lens, _ = loans()
    passed = lens.explain(1003).nodes.query("tree == 2")
    assert_allclose(passed["value"], lens.tree(2).table.set_index("node")["value"][passed["node"]])


def test_a_narrow_range_gives_way_to_the_cut_that_matters():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.uniform(0, 100, 2000)})
    y = 5 * (X["dose"] > 40) + rng.normal(size=2000)
    lens = fl.Lens(fl.ForestRegressor(50, min_samples_leaf=5, n_jobs=1).fit(X, y))
    why = lens.explain({"dose": 70.0})
    assert why.ranges["dose"].count("<") == 2
    assert float(why.table["rule"][0].removeprefix("dose > ")) == pytest.approx(40, abs=0.5)
