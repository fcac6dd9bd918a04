"""Means, contrasts, Kenward-Roger and an MMRM, against the results that analysis.R recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import ranef

R = json.loads((Path(__file__).parent / "recorded" / "analysis.json").read_text())
TRIAL = ranef.datasets.load("trial")
TESTS = ["estimate", "std_error", "df", "p_value"]


@pytest.fixture(scope="module")
def lines():
    return ranef.fit("score ~ baseline + arm * week + (week | patient)", TRIAL)


def assert_recorded(name, table, columns, rel=2e-3):
    assert table[columns].to_numpy() == approx(np.array(R[name]), rel=rel, abs=2e-5)


def test_kenward_roger(lines):
    assert_recorded(
        "kenward_roger", lines.coefficients(df="kenward-roger"), ["std_error", "df"], 1e-4
    )
    assert_recorded(
        "kenward_roger_f", lines.anova(df="kenward-roger"), ["den_df", "statistic"], 1e-4
    )


def test_means_and_contrasts(lines):
    at, limited = {"week": 12}, [*TESTS, "conf_low"]
    assert_recorded("means", lines.means("arm", at=at), TESTS[:3])
    assert_recorded("tukey", lines.contrasts("arm", at=at), limited)
    assert_recorded("holm", lines.contrasts("arm", at=at, control="placebo"), limited)
    custom = {"a": [1, 1, -2], "b": {"high": 1, "low": -1}}
    assert_recorded(
        "bonferroni", lines.contrasts("arm", at=at, custom=custom, adjust="bonferroni"), limited
    )
    assert_recorded("slopes", lines.slopes("week", by="arm"), TESTS[:3])
    assert_recorded("slope_pairs", lines.contrasts("arm", slope="week"), TESTS)
    assert lines.group_tests()["statistic"].item() == approx(R["group_test"], abs=1e-4)


def test_mmrm_with_missed_visits_in_any_order():
    shuffled = TRIAL.sample(frac=1, random_state=0)
    fit = ranef.fit(
        "score ~ baseline + arm * factor(week)", shuffled, residual="us(week | patient)"
    )
    assert fit.loglik == approx(R["mmrm_loglik"], abs=1e-5)
    assert list(fit.variances()["sd"]) == approx(R["mmrm_sds"], rel=1e-4)
    assert_recorded("mmrm", fit.contrasts("arm", by="week"), TESTS)
    # mmrm's Kenward-Roger has the observed information, and ours, like pbkrtest's, the expected.
    found = fit.contrasts("arm", by="week", df="kenward-roger")[TESTS[:3]].to_numpy()
    assert found == approx(np.array(R["mmrm_kenward_roger"])[:, :3], rel=0.04)
