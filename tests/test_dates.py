"""Dates count days from the first, however they are written."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import ranef

FORMULA = "Reaction ~ when + (when | Subject)"
SPELLINGS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m/%d/%y",
    "%d %b %Y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%d%b%Y",
    "%Y年%m月%d日",
    "%m/%d/%Y 12:00:00 AM",
    "%Y-%m-%dT%H:%M:%S+09:00",
]


@pytest.fixture
def dated(sleep):
    return sleep.assign(when=pd.Timestamp("2024-02-25") + pd.to_timedelta(sleep["Days"], unit="D"))


def same(fit, other):
    numbers = ["estimate", "std_error"]
    return fit.coefficients()[numbers].to_numpy() == approx(
        other.coefficients()[numbers].to_numpy()
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_usual_spelling(dated, sleep_fit, tmp_path, spelling):
    written = dated.assign(when=[own.strftime(spelling) for own in dated["when"]])
    written.to_csv(path := tmp_path / "data.csv", index=False)
    assert ranef.read(path)["when"].tolist() == dated["when"].tolist()
    for data in (written, path):
        assert same(ranef.fit(FORMULA, data), sleep_fit)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d,
        lambda d: d.dt.date,
        lambda d: d.dt.tz_localize("Asia/Tokyo"),
        lambda d: d - d.min(),
    ],
    ids=["times", "dates", "zoned", "durations"],
)
def test_frames_and_saved_models(dated, sleep_fit, tmp_path, change):
    data = dated.assign(when=change(dated["when"]))
    ranef.fit(FORMULA, data).save(tmp_path / "m.ranef")
    assert same(fit := ranef.load(tmp_path / "m.ranef"), sleep_fit)
    assert fit.predict(data[7:9])["estimate"].tolist() == approx(
        sleep_fit.predict(dated[7:9])["estimate"].tolist()
    )


def test_the_origin_is_stated_and_kept(dated, sleep_fit):
    fit = ranef.fit(FORMULA, dated)
    assert "when counts days from 2024-02-25" in str(fit)
    wanted = sleep_fit.means("Days", at={"Days": 5})["estimate"][0]
    assert fit.predict({"when": ["1 March 2024"]}, groups=False)["estimate"][0] == approx(wanted)
    assert fit.means("when", at={"when": "2024-03-01"}).iloc[0, :2].tolist() == [
        "2024-03-01",
        approx(wanted),
    ]
    assert fit.slopes("when")["estimate"][0] == approx(sleep_fit.coefficients()["estimate"][1])
    with pytest.raises(ranef.DataError, match="must hold dates"):
        fit.predict({"when": [5]}, groups=False)


def test_dates_subtract_compare_and_label(dated):
    data = dated.assign(start=pd.Timestamp("2024-02-20"), event=1)
    for ours, plain in [
        ("I(when - start)", "I(Days + 5)"),
        ('I(when > "2024-02-28")', "I(Days > 3)"),
        ("factor(when)", "factor(Days)"),
        ("(1 | when)", "(1 | Days)"),
    ]:
        assert same(ranef.fit(f"Reaction ~ {ours}", data), ranef.fit(f"Reaction ~ {plain}", data))
    with pytest.raises(ranef.DataError, match="a survival time is a duration"):
        ranef.fit("Surv(when, event) ~ Reaction", data, "cox")


def test_doubtful_dates_are_refused_until_their_order_is_given(sleep, sleep_fit, tmp_path):
    data = sleep.assign(when=[f"{day + 1:02}/03/2024" for day in sleep["Days"]])
    data.to_csv(path := tmp_path / "data.csv", index=False)
    with pytest.raises(ranef.DataError, match="'01/03/2024' could be 2024-03-01 or 2024-01-03"):
        ranef.fit(FORMULA, path)
    assert same(ranef.fit(FORMULA, ranef.File(path, dates="dmy")), sleep_fit)
    assert len(ranef.fit("Reaction ~ factor(when)", path).coefficients()) == 10
    with pytest.raises(ranef.DataError, match="'31/02/2024' is not one"):
        ranef.fit(FORMULA, data.assign(when=np.where(data.index == 3, "31/02/2024", data["when"])))


def test_a_saved_ar1_model_keeps_its_dates(dated, tmp_path):
    (fit := ranef.fit("Reaction ~ Days", dated, residual="ar1(when | Subject)")).save(
        tmp_path / "m.ranef"
    )
    assert ranef.load(tmp_path / "m.ranef").loglik == approx(fit.loglik)
    assert fit.loglik == approx(
        ranef.fit("Reaction ~ Days", dated, residual="ar1(Days | Subject)").loglik
    )


def test_an_open_end_stays_open_and_times_must_be_durations(dated):
    low, high = dated["Days"] + 1, (dated["Days"] + 2).where(dated["Days"] < 8)
    days = {"low": pd.to_timedelta(low, "D"), "high": pd.to_timedelta(high, "D")}
    fits = (
        ranef.fit("Interval(low, high) ~ 1", own, "weibull")
        for own in (days, {"low": low, "high": high})
    )
    assert same(*fits)
    data = dated.assign(start=dated["when"] - pd.Timedelta(days=3), event=1)
    for response in ("Surv(start, when, event)", "Interval(start, when)", "Surv(I(when), event)"):
        with pytest.raises(ranef.DataError, match="a survival time is a duration"):
            ranef.fit(f"{response} ~ Reaction", data, "weibull")


@pytest.mark.parametrize(
    "labels", [["Novel 1-10", "Decoy 1-10"], ["1.13.10", "1.14.10"], ["1-1-10", "1-1-40"]]
)
def test_codes_are_not_dates(sleep, labels):
    fit = ranef.fit("Reaction ~ g", sleep.assign(g=labels * 90))
    assert fit.coefficients()["term"][1].startswith("g[")


def test_a_factor_of_dates_keeps_its_spelling_in_their_order(dated, tmp_path):
    written = dated.assign(when=dated["when"].dt.strftime("%d.%m.%Y"))
    written.to_csv(path := tmp_path / "data.csv", index=False)
    for data in (written, path):
        fit = ranef.fit("Reaction ~ factor(when)", data)
        assert fit.coefficients()["term"][1] == "factor(when)[26.02.2024]"
        assert fit.predict(data)["estimate"][0] == approx(fit.coefficients()["estimate"][0])


def test_a_half_converted_column_is_refused(sleep):
    when = np.where(sleep["Days"] < 5, "2024-08-03", "13/03/2024")
    with pytest.raises(ranef.DataError, match="swapped the day and month"):
        ranef.fit("Reaction ~ when", sleep.assign(when=when))
