"""Columns that a file reader got wrong, in everything that reads a table without a model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import forest_lens as fl

N_ROWS = 200
Y = np.arange(N_ROWS) % 3
AMOUNTS = np.random.default_rng(0).integers(20_000, 99_000, N_ROWS).tolist()

READERS = {
    "regressor": lambda X: fl.ForestRegressor(3).fit(X, Y),
    "classifier": lambda X: fl.ForestClassifier(3).fit(X, Y),
    "glm": lambda X: fl.StepwiseGLM().fit(X, Y),
    "score": lambda X: fl.ScoreGLM().fit(X, Y),
    "residual": lambda X: fl.ResidualEnsemble().fit(X, Y),
    "impute": fl.impute,
    "tune": lambda X: fl.tune(fl.ForestRegressor(3), X, Y),
    "one-way": lambda X: fl.observed_vs_modelled(Y, np.ones(N_ROWS), X),
}


def table(values, dtype=object):
    return pd.DataFrame({"pay": pd.Series(values, dtype=object).astype(dtype), "other": Y * 1.0})


def with_one(odd, form="{}"):
    return [form.format(amount) for amount in AMOUNTS[1:]] + [odd]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("odd", ["?", "70,125"])
def test_numbers_read_as_text_are_refused_with_the_odd_value(reader, odd):
    with pytest.raises(ValueError, match=f"'pay'.*because of '[{odd}]+'"):
        READERS[reader](table(with_one(odd)))


@pytest.mark.parametrize(
    "values",
    [
        with_one("n/a", "{}.5"),
        with_one(""),
        with_one("<100"),
        with_one(None, "{:,}"),
        with_one(None, "${:,}.00"),
        with_one(None, "{},5"),
        with_one(None, "{}%"),
        with_one(None, "{}.25"),
        with_one(None, "-{}"),
        [*AMOUNTS[1:], "?"],
        [*AMOUNTS[1:], "70125"],
    ],
    ids=lambda values: f"{values[0]!r} {values[-1]!r}",
)
def test_numbers_are_known_however_they_are_written(values):
    with pytest.raises(ValueError, match=r"'pay'.*pd\.to_numeric"):
        READERS["regressor"](table(values))


def test_the_kind_of_table_has_no_say():
    X = table(with_one("?"), "string")
    for other in (X, pl.DataFrame({"pay": with_one("?")}), X.to_numpy()):
        with pytest.raises(ValueError, match=r"because of '\?'"):
            READERS["regressor"](other)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (with_one("70125"), object),
        (with_one("2A", "0{}"), object),
        (with_one("?", "N{}"), object),
        (with_one("?"), "category"),
        (["1", "2", "3", "4+", "?"] * 40, object),
        (["1.2", "1.6", "2.0", "electric"] * 50, object),
    ],
)
def test_codes_stay_levels(values, dtype):
    chart = READERS["one-way"](table(values, dtype)[["pay"]])
    assert set(chart.table["level"]) == set(values)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("twins", [(101, "101"), (101.0, "101"), (True, "True")])
def test_a_label_in_two_types_is_refused(reader, dtype, twins):
    with pytest.raises(ValueError, match=f"'pay' holds both {twins[0]} and '{twins[1]}'"):
        READERS[reader](table([*twins, "a", "b"] * 50, dtype))


def test_a_group_in_two_types_is_refused():
    with pytest.raises(ValueError, match="`groups` holds both 1 and '1'"):
        fl.ForestRegressor(3).fit(table(AMOUNTS), Y, groups=[1, "1", 2, 3] * 50)


def test_a_level_may_not_share_the_name_of_the_missing_values():
    with pytest.raises(ValueError, match="Rename the level"):
        READERS["glm"](table(["(missing)", None] * 100))


def test_credibility_is_refused_where_it_would_do_nothing():
    with pytest.raises(ValueError, match='needs criterion="poisson"'):
        fl.ForestRegressor(credibility=50).fit(table(AMOUNTS), Y)
