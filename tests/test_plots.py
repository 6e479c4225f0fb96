"""What every plot promises, on frames that are hard to draw."""

from functools import cache
from itertools import combinations

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cycler import cycler
from matplotlib.colors import to_rgba

import forest_lens as fl

LONG = "cost in $ of the first $ claim, " + "measured at some length " * 4


@cache
def hard(kind):
    """Many features, long names, a hundred levels and missing values; ten classes or a number."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 198))).add_prefix("sensor ")
    X[LONG] = np.where(rng.random(600) < 0.1, np.nan, rng.lognormal(8, 1.5, 600))
    X["_district"] = pd.Series(rng.integers(100, size=600)).map("district ${}$ north".format)
    y = X["sensor 0"] + np.log(X[LONG].fillna(9)) / 2 + 3 * X["_district"].str.contains("[1-3]")
    if kind == "classes":
        y = pd.qcut(y, 10, labels=[f"${grade}$ grade of the product" for grade in range(10)])
    forest = fl.ForestClassifier if kind == "classes" else fl.ForestRegressor
    model = forest(20, max_features=0.5, min_samples_leaf=5).fit(X, y)
    return fl.Lens(model, train=(X, y)), X


FEATURES = [LONG, "_district", "sensor 0"]
GRIDS = {
    "split maps": lambda lens, X: lens.split_map().plot(),
    "pair grid": lambda lens, X: lens.pair_grid(FEATURES).plot(),
    "audit": lambda lens, X: lens.audit().plot(),
    "both importances": lambda lens, X: lens.permutation_importance(1).plot(
        beside=lens.impurity_importance()
    ),
    "dependence": lambda lens, X: lens.partial_dependence(FEATURES).plot(),
    "accumulated": lambda lens, X: lens.accumulated_effects(FEATURES).plot(),
    "performance": lambda lens, X: lens.performance().plot(),
    "one-way": lambda lens, X: lens.observed_vs_modelled(
        FEATURES, output=lens.forest.outputs[0]
    ).plot(),
}
PANELS = {
    "split map": lambda lens, X, ax: lens.split_map("_district").plot(ax=ax),
    "pair map": lambda lens, X, ax: lens.pair_map(LONG, "_district").plot(ax=ax),
    "impurity": lambda lens, X, ax: lens.impurity_importance().plot(ax=ax),
    "permutation": lambda lens, X, ax: lens.permutation_importance(1).plot(ax=ax),
    "curves": lambda lens, X, ax: lens.partial_dependence(LONG, ice=True).plot(centred=True, ax=ax),
    "surface": lambda lens, X, ax: lens.pair_dependence("_district", LONG).plot(ax=ax),
    "interactions": lambda lens, X, ax: lens.interactions(FEATURES, X[:100]).plot(ax=ax),
    "waterfall": lambda lens, X, ax: lens.explain(X[:1]).plot(ax=ax),
    "beeswarm": lambda lens, X, ax: lens.contributions(X).plot(ax=ax),
    "bars": lambda lens, X, ax: lens.contributions(X).plot("bar", ax=ax),
    "scatter": lambda lens, X, ax: lens.contributions(X).plot(
        "dependence", feature="_district", ax=ax
    ),
    "spread": lambda lens, X, ax: lens.spread(X).plot(ax=ax),
    "error curve": lambda lens, X, ax: lens.error_curve().plot(ax=ax),
    "tree": lambda lens, X, ax: lens.tree(0).plot(ax=ax),
    "partition": lambda lens, X, ax: lens.tree(0).plot_partition(LONG, "_district", ax=ax),
}


def draw(name, kind):
    return GRIDS[name](*hard(kind)) if name in GRIDS else PANELS[name](*hard(kind), None)


@pytest.mark.parametrize("kind", ["number", "classes"])
@pytest.mark.parametrize("name", [*GRIDS, *PANELS])
def test_a_plot_is_labelled_fits_its_figure_and_changes_no_settings(name, kind):
    before = mpl.rcParams.copy()
    axes = np.ravel(draw(name, kind))
    figure = axes[0].figure
    figure.draw_without_rendering()
    assert mpl.rcParams == before
    assert name == "tree" or axes[-1].get_xlabel()
    inked, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.05)
    assert page.contains(inked.x0, inked.y0)
    assert page.contains(inked.x1, inked.y1)
    for ax in axes:
        for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
            level = [t.get_window_extent() for t in labels if t.get_text() and not t.get_rotation()]
            assert not any(a.padded(-1).overlaps(b) for a, b in combinations(level, 2))


@pytest.mark.parametrize("name", PANELS)
def test_a_single_panel_is_drawn_on_the_users_axes(name):
    _, ax = plt.subplots()
    assert PANELS[name](*hard("number"), ax) is ax
    assert ax.has_data()
    assert len(plt.get_fignums()) == 1


def test_several_panels_refuse_one_axes():
    with pytest.raises(ValueError, match="holds one panel"):
        hard("number")[0].split_map().plot(ax=plt.gca())


def test_the_users_colour_cycle_is_respected():
    with mpl.rc_context({"axes.prop_cycle": cycler(color=["purple", "gold"])}):
        assert draw("permutation", "number").patches[0].get_facecolor() == to_rgba("purple")


def test_the_bars_of_a_split_map_add_up_to_its_gain():
    result = hard("number")[0].split_map(LONG)
    bars = result.plot().collections[0].get_paths()
    assert sum(np.ptp(bar.vertices[:, 1]) for bar in bars) == pytest.approx(
        result.table["gain"].sum()
    )
