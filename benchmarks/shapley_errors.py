"""How often estimated Shapley values of a probability lie within two standard errors of the truth.

The truth is the enumeration of all coalitions of 14 features.
"""

from unittest import mock

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier

import forest_lens as fl
from forest_lens.analyses.explanations import response_scale


def main():
    X, y = make_friedman1(2000, 14, noise=2, random_state=101)
    model = HistGradientBoostingClassifier(max_iter=40).fit(X, y > np.quantile(y, 0.8))
    lens, rows = fl.Lens(model), X[-10:]
    for n_others in (1, 10, 100):
        asked = (rows, X[:n_others], "response")
        with mock.patch.object(response_scale, "MAX_ENUMERATED", 14):
            truth = lens.shap_values(*asked).values
        found = [lens.shap_values(*asked, random_state=seed) for seed in range(1000, 1010)]
        within = [abs(each.values - truth) <= 1.96 * each.std_error + 1e-12 for each in found]
        print(f"{n_others} background rows: {np.mean(within):.1%} within 1.96 standard errors")


if __name__ == "__main__":
    main()
