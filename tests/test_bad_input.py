"""Bad input gets a RanefError that names the cause."""

import numpy as np
import pandas as pd
import pytest

import ranef
from ranef.runtime import memory

USUAL = "Reaction ~ Days + (Days | Subject)"


def cell(data, name, value):
    return data.assign(**{name: data[name].astype(object).mask(data.index == 4, value)})


CASES = [
    ("Reaction ~ days + (1 | Subject)", None, "no column 'days'. Did you mean 'Days'"),
    (USUAL, lambda d: cell(d, "Reaction", "fast"), "'Reaction' must hold numbers.*row 5.*'fast'"),
    (USUAL, lambda d: d.astype({"Reaction": str}), "'Reaction' .* stored as text"),
    (USUAL, lambda d: cell(d, "Days", np.inf), "'Days' is infinite in row 5"),
    (
        "Reaction ~ log(Days)",
        None,
        r"log\(Days\) is not a finite .* row 1 and 17 more \('Days' is 0",
    ),
    ("Days ~ Reaction", lambda d: cell(d, "Reaction", "2,5"), "looks numeric.*'2,5' in row 5"),
    (USUAL, lambda d: d.assign(Reaction=3), "'Reaction' is 3 in every row"),
    (USUAL, lambda d: d.assign(Reaction=d["Days"] / 3), "give 'Reaction' exactly"),
    (USUAL, lambda d: d.assign(Reaction=d["Subject"] / 3), "variance is estimated as zero"),
    (USUAL, lambda d: d.assign(Days=np.nan), "No rows are left of 180: 'Days' is missing in 180"),
    (USUAL, lambda d: d.head(0), "no rows"),
    ("Reaction ~ Days", lambda d: d.head(2), "2 coefficients but only 2 usable rows"),
    ("Reaction ~ Days + (Subject | Days)", None, r"did you mean \(Days \| Subject\)"),
    ("Reaction ~ 1 + (Subject | Days)", lambda d: d.astype({"Subject": str}), "did you mean"),
    (USUAL, lambda d: d.assign(Subject="a"), "'Subject' is 'a' in every row"),
    (USUAL, lambda d: d.assign(Subject=range(180)), "different value in every row"),
    (USUAL, lambda d: d.query("Days < 2"), "too few rows in each level of 'Subject'"),
    ("Reaction ~ C(Subject) + (1 | Subject)", None, "already account for every difference"),
    ("Reaction ~ Days + (k | Subject)", lambda d: d.assign(k=2), "'k' cannot vary by 'Subject'"),
    ("Reaction ~ f", lambda d: d.assign(f="a"), "'f' is 'a' in every row"),
    (USUAL, lambda d: d.assign(Days=pd.to_datetime(d["Days"], unit="h").dt.time), "times of day"),
    (USUAL, lambda d: d.assign(Days=d["Days"] * 1e200), "'Days' is beyond 1e.70 in row 2"),
    (USUAL, lambda d: d.assign(Days=d["Days"] * 1e69), "'Days', or their weights, are too large"),
    (USUAL, lambda d: d.assign(Days=[[1]] * 180), "'Days' has lists"),
    (USUAL, lambda d: pd.concat([d, d["Days"]], axis=1), "several columns named 'Days'"),
    (USUAL, lambda d: {**d, "Days": [1, 2]}, "equally long"),
    (USUAL, lambda d: d.to_numpy(), "Cannot use a ndarray"),
    (USUAL, lambda d: "nowhere.csv", "Cannot read 'nowhere.csv'"),
]


@pytest.mark.parametrize(("formula", "change", "message"), CASES, ids=[c[2] for c in CASES])
def test_bad_data(sleep, formula, change, message):
    with pytest.raises(ranef.RanefError, match=message):
        ranef.fit(formula, change(sleep) if change else sleep)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "OLS"}, "Use 'REML', 'ML' or"),
        ({"family": "normal"}, "'gaussian'"),
        ({"link": "probit"}, "'identity'"),
        ({"weights": np.ones(180)}, "column's name"),
        ({"weights": "w"}, "'w' is -1 in row 1"),
        ({"levels": {"Days": "abc"}}, "must map names to lists"),
        ({"levels": {"Dys": [1]}}, "Did you mean 'Days'"),
    ],
)
def test_bad_options(sleep, options, message):
    with pytest.raises(ranef.RanefError, match=message):
        ranef.fit(USUAL, sleep.assign(w=-1), **options)


@pytest.mark.parametrize(
    ("call", "options"),
    [
        ("coefficients", {"level": 95}),
        ("anova", {"type": 1}),
        ("predict", {"kind": "response"}),
        ("predict", {"groups": "yes"}),
        ("residuals", {"kind": "raw"}),
        ("simulate", {"n": 0}),
        ("simulate", {"seed": -1}),
    ],
)
def test_bad_arguments(sleep_fit, call, options):
    with pytest.raises(ranef.RanefError, match=f"{next(iter(options))} cannot be"):
        getattr(sleep_fit, call)(**options)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ (1 | a) + (1 | b)", "Not enough memory: the matrix that links"),
        ("y ~ C(c) + (1 | a)", "Not enough memory: 3,000 fixed columns"),
        ("y ~ C(a)", r"20,000 columns.*write \(1 \| C\(a\)\)"),
    ],
)
def test_models_too_large_for_memory(monkeypatch, formula, message):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    random = np.random.default_rng(0)
    data = {name: random.integers(20_000, size=400_000) for name in "ab"}
    with pytest.raises(ranef.DataError, match=message):
        ranef.fit(
            formula,
            data | {"c": data["b"] % 3000, "y": random.normal(size=400_000)},
            solver="exact",
        )


@pytest.mark.filterwarnings("ignore:The variance")
def test_a_slope_that_is_also_a_group_is_not_a_swap(sleep):
    assert ranef.fit(
        "Reaction ~ Days + (1 | Days) + (Days | Subject)", sleep.query("Days != 4")
    ).converged
