"""F tests, against comparisons of least-squares fits, and with empty cells."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ranef


@pytest.fixture
def unbalanced():
    random = np.random.default_rng(2)
    data = pd.DataFrame(
        {"a": random.choice([*"pqr"], 90, p=[0.5, 0.3, 0.2]), "b": random.choice([*"uvw"], 90)}
    )
    return data.assign(x=random.normal(1, 1, 90), y=random.normal(size=90) + (data["a"] == "p"))


def sum_coded(data, term):
    columns = np.ones((len(data), 1))
    for name in term.split(":"):
        own = pd.get_dummies(data[name]).to_numpy(float) if name != "x" else data[["x"]].to_numpy()
        own = own if name == "x" else own[:, 1:] - own[:, :1]
        columns = (columns[:, :, None] * own[:, None]).reshape(len(data), -1)
    return columns


def squares(data, terms):
    """The residual sum of squares and its df."""
    x = np.hstack([np.ones((len(data), 1)), *(sum_coded(data, term) for term in terms)])
    beta, _, rank, _ = np.linalg.lstsq(x, data["y"])
    return np.array([np.sum((data["y"] - x @ beta) ** 2), len(data) - rank])


def extra_f(data, smaller, term, everything):
    (gain, df), (rest, rest_df) = (
        squares(data, smaller) - squares(data, [*smaller, term]),
        squares(data, everything),
    )
    return df, rest_df, gain / df / (rest / rest_df)


def rows(table):
    return table[["num_df", "den_df", "statistic"]].to_numpy()


def test_type_three_drops_each_sum_coded_term(unbalanced):
    table = ranef.fit("y ~ a * b * x", unbalanced).anova(3)
    terms = table["term"].tolist()
    expected = [extra_f(unbalanced, [t for t in terms if t != term], term, terms) for term in terms]
    assert rows(table) == approx(np.array(expected))


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("empty", [False, True])
def test_type_two_respects_marginality(unbalanced, empty):
    data = unbalanced.query("a != 'p' or b != 'u'") if empty else unbalanced
    table = ranef.fit("y ~ a * b + a * x", data).anova(2)
    terms = table["term"].tolist()
    expected = [
        extra_f(
            data, [t for t in terms if not set(term.split(":")) <= set(t.split(":"))], term, terms
        )
        for term in terms
    ]
    assert rows(table) == approx(np.array(expected))


def test_an_empty_cell_leaves_no_type_three_main_effects(unbalanced):
    with pytest.warns(ranef.RanefWarning, match="Dropped"):
        fit = ranef.fit("y ~ a * b + x", unbalanced.query("a != 'q' or b != 'v'"))
    table = fit.anova(3)
    assert table["p_value"].isna().tolist() == [True, True, False, False]
    assert rows(table)[2:] == approx(rows(fit.anova(2))[2:])
    assert "no such test" in str(fit.summary(anova=3))


def test_a_dropped_duplicate_does_not_spoil_its_twin(unbalanced):
    with pytest.warns(ranef.RanefWarning, match="Dropped 'twice'"):
        fit = ranef.fit("y ~ a + x + twice", unbalanced.assign(twice=2 * unbalanced["x"]))
    for kind in (2, 3):
        assert rows(fit.anova(kind))[:2] == approx(rows(ranef.fit("y ~ a + x", unbalanced).anova()))
        assert np.isnan(fit.anova(kind)["statistic"][2])


def test_a_treatment_given_to_six_groups_has_four_df():
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(6), 50)
    y = random.normal(size=6)[group] + random.normal(size=300)
    fit = ranef.fit("y ~ treated + (1 | group)", {"y": y, "group": group, "treated": group < 3})
    assert fit.coefficients()["df"][1] == approx(4, rel=1e-5)
    assert fit.anova()["den_df"][0] == approx(4, rel=1e-5)


def test_without_an_intercept_later_factors_are_still_tested_for_differences(oats):
    tables = [
        ranef.fit(f"yield ~ {start} + Variety * factor(nitro) + (1 | Block/Variety)", oats).anova()
        for start in "01"
    ]
    assert tables[0].iloc[1:, 1:].to_numpy() == approx(tables[1].iloc[1:, 1:].to_numpy(), rel=1e-5)
