import forest_lens as fl


def test_the_audit_of_what_a_glm_missed_does_not_advise_dropping_its_rating_factors():
    X, claims, exposure = fl.datasets.claims(12_000, interaction=1)
    model = fl.ResidualEnsemble().fit(X, claims, exposure=exposure)
    lens = fl.Lens(model.ensemble_, train=model.residual_data(X, claims, exposure=exposure))
    assert not lens.audit().table["feature"].isin(["age", "bonus"]).any()
