import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.metrics import roc_auc_score

import forest_lens as fl
from forest_lens.analyses.importance.shuffling import shuffle
from tests import one_cause


def importance(X, y, n_trees, seed=0, test=None, **settings):
    model = fl.ForestRegressor(n_trees, max_features="sqrt", random_state=seed, n_jobs=1).fit(X, y)
    return fl.Lens(model, train=(X, y), test=test, n_jobs=1).permutation_importance(**settings)


@pytest.mark.parametrize(("n_test", "per_tree"), [(0, False), (0, True), (4000, False)])
def test_the_tree_error_is_the_spread_over_seeds(n_test, per_tree):
    X, y = fl.datasets.additive(200)
    test = fl.datasets.additive(n_test, random_state=1) if n_test else None
    runs = pd.concat(importance(X, y, 50, s, test, per_tree=per_tree).table for s in range(25))
    runs = runs.groupby("feature")
    ratio = runs["tree_error"].agg(lambda e: np.sqrt(np.mean(e**2))) / runs["importance"].std()
    assert ratio[["A", "B"]].between(0.7, 1.45).all()
    assert 0.7 < ratio.median() < 1.45


def test_a_wide_table_asks_for_more_trees_and_a_narrow_one_does_not():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(57, 1000))
    lucky = importance(X, X[:, :40].sum(axis=1), 100)
    assert "grow at least" in lucky.about["too_few_trees"]
    assert "Too few trees" in lucky.plot().get_title()
    assert "too_few_trees" not in importance(*fl.datasets.additive(), 100).about


def test_a_booster_has_no_tree_error():
    X, y = fl.datasets.additive(200)
    lens = fl.Lens(
        GradientBoostingRegressor(n_estimators=5).fit(X[:100], y[:100]), test=(X[100:], y[100:])
    )
    assert "tree_error" not in lens.permutation_importance().table


def test_the_fall_in_auc_is_scikit_learns():
    model = fl.ForestClassifier(20, n_jobs=1).fit(*one_cause.cases(0, 600))
    X, y = one_cause.cases(1, 400)
    lens = fl.Lens(model, test=(X, y))
    result = lens.permutation_importance(1, loss="auc")
    donors = shuffle(np.ones(len(y)), 1, np.random.default_rng(0))[:, 0]
    before, after = (
        roc_auc_score(y, model.predict_proba(rows)[:, 1].round(10))
        for rows in (X, X.assign(cause=X["cause"].to_numpy()[donors]))
    )
    assert one_cause.top(result) == "cause"
    assert result.table["importance"][0] == pytest.approx(before - after, abs=0.01)
    assert "Fall in AUC" in result.plot().get_xlabel()
    with pytest.raises(fl.NotApplicableError, match="per_tree"):
        lens.permutation_importance(loss="auc", per_tree=True)
