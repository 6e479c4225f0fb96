import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from forest_lens.analyses.importance.auc import auc_drop
from forest_lens.analyses.importance.shuffling import shuffle
from forest_lens.analyses.performance import estimates
from forest_lens.analyses.performance.metrics import Scored, rates, scores
from forest_lens.analyses.performance.ranking import Ranking
from tests import forests


def tied_rows(seed, n_rows=60):
    rng = np.random.default_rng(seed)
    y = np.r_[0.0, 1.0, rng.random(n_rows - 2) < 0.4]
    return y, (rng.random(n_rows) / 2 + y / 5).round(1), rng.uniform(0.1, 3, n_rows)


@given(st.integers(0, 1000))
def test_ranking_scores_are_scikit_learns_with_ties_and_weights(seed):
    y, score, weights = tied_rows(seed)
    ranking, by = Ranking(y, score, weights), {"sample_weight": weights}
    alarms, recall, _ = metrics.roc_curve(y, score, **by)
    assert ranking.auc().value == pytest.approx(metrics.roc_auc_score(y, score, **by))
    assert ranking.ks().value == pytest.approx(np.abs(recall - alarms).max())
    precision = metrics.average_precision_score(y, score, **by)
    assert ranking.average_precision().value == pytest.approx(precision)


@pytest.mark.parametrize("name", ["binary", "poisson"])
def test_influences_are_the_slopes_of_each_score_in_a_rows_weight(name):
    y, score, weights = tied_rows(0)
    model = forests.case(name).lens.model
    pair = (np.c_[1 - y, y], np.c_[1 - score, score]) if name == "binary" else (y, score + 0.1)

    def found(weights):
        given = Scored(*(x.reshape(60, -1) for x in pair), weights, None), model.targets[0]
        return scores(*given, model.objective) | rates(*given, model.objective)

    for row in range(0, 60, 7):
        nudged = found(weights + 1e-6 * (np.arange(60) == row))
        for metric, estimate in found(weights).items():
            slope = (nudged[metric].value - estimate.value) / 1e-6 * weights.sum()
            assert estimate.influence[row] == pytest.approx(slope, abs=1e-4), metric


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_a_share_gets_wilsons_interval(hits):
    ones = np.ones(20)
    share = estimates.share_among(1.0 * (np.arange(20) < hits), ones, ones)
    expected = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert estimates.interval(share, ones, None, 0.95) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("name", ["binary", "multiclass"])
def test_the_fall_in_auc_is_scikit_learns_on_the_same_shuffles(name):
    case, (X, y) = forests.case(name), forests.fresh_rows(name, 80)
    model = case.lens.model
    rows = model.read((X, y))
    donors = shuffle(rows.weights, 10, np.random.default_rng(0))
    fall, error = auc_drop(model, rows, [[j] for j in range(X.shape[1])], donors[..., None], 1)

    def auc(table):
        proba = case.model.predict_proba(table).round(12)
        return metrics.roc_auc_score(
            y, proba[:, 1] if name == "binary" else proba, multi_class="ovr"
        )

    first = X.columns[0]
    shuffled = [auc(X.assign(**{first: X[first].to_numpy()[given]})) for given in donors.T]
    assert fall[0] == pytest.approx(auc(X) - np.mean(shuffled))
    assert 0 < error[0] < 0.1
