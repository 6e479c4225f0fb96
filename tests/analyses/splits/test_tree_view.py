import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import forest_lens as fl
from tests import real_data, reference
from tests.forests import case


@pytest.mark.parametrize("name", ["regression", "multiclass", "bagging", "categories"])
def test_a_trees_table_holds_the_models_own_nodes(name):
    model, X, _, _, lens = case(name)
    member = reference.members(model, X)[2]
    table = lens.tree(2).table.sort_values("node", kind="stable")
    nodes = table.drop_duplicates("node").set_index("node")
    assert_allclose(table["value"], member.values.ravel())
    assert_allclose(nodes["cover"], member.tree.weighted_n_node_samples)
    assert nodes["depth"].tolist() == (member.tree.compute_node_depths() - 1).tolist()
    assert nodes["is_leaf"].tolist() == (member.tree.children_left < 0).tolist()


@pytest.fixture
def hitters():
    X, y = real_data.hitters()
    X = X[["Years", "Hits"]]
    return fl.Lens(DecisionTreeRegressor(max_leaf_nodes=3).fit(X, y), train=(X, y)).tree(0)


def test_the_hitters_tree_prints_its_published_rules(hitters):
    assert hitters.rules().splitlines() == [
        "all rows -> 5.927 (cover 263)",
        "  Years <= 4.5 -> 5.107 (cover 90)",
        "  Years > 4.5 -> 6.354 (cover 173)",
        "    Hits <= 117.5 -> 5.998 (cover 90)",
        "    Hits > 117.5 -> 6.74 (cover 83)",
    ]
    assert len(hitters.plot(depth=1).texts) == 3


def test_the_hitters_partition_has_its_three_regions(hitters):
    shown = hitters.plot_partition("Years", "Hits").images[0].get_array()
    corners = [shown[0, 0], shown[-1, 0], shown[0, -1], shown[-1, -1]]
    assert_allclose(corners, [5.10679, 5.10679, 5.99838, 6.73969], atol=1e-5)
    assert len(np.unique(shown.round(9))) == 3


def test_a_tree_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="from 0 to 11"):
        case("regression").lens.tree(12)
