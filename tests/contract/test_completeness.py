"""The table leaves nothing out, and its checks can fail."""

import pytest

import forest_lens as fl
from tests.contract.cases import WAYS, Case, case
from tests.contract.recipes import RECIPES
from tests.contract.table import CHECKS


def test_every_analysis_of_a_lens_has_a_check():
    methods = {name for name in vars(fl.Lens) if not name.startswith("_")}
    assert {column.method for column in CHECKS.values()} == methods


@pytest.mark.parametrize("claim", CHECKS)
def test_every_check_is_answered_somewhere(claim):
    column, cases = CHECKS[claim], [case(family, way) for family in RECIPES for way in WAYS]
    assert any(each.exists and column.where(each) and column.answers(each) for each in cases)


@pytest.mark.parametrize(
    "claim",
    [
        "dependence_is_the_mean_over_the_default_rows",
        "scores_are_scikit_learns_on_every_set_of_unseen_rows",
        "the_error_curve_ends_at_the_models_own_loss",
        "one_way_charts_hold_the_means_of_each_group",
        "lift_holds_the_means_of_each_bin_and_the_gini_of_all_pairs",
    ],
)
def test_a_lens_that_drops_the_weights_is_caught(claim):
    weighted = Case("histogram", "weighted")
    train, test = ((rows.X, rows.y) for rows in (weighted.train, weighted.test))
    weighted.lens = fl.Lens(weighted.model, train=train, test=test)
    with pytest.raises(AssertionError):
        CHECKS[claim].compare(weighted)


def test_a_classifier_takes_no_exposure():
    classifier = case("forest classifier", "both")
    rows = classifier.test
    with pytest.raises(ValueError, match="A classifier predicts no rate"):
        fl.Lens(classifier.model, test=fl.Data(rows.X, rows.y, exposure=rows.weights))
