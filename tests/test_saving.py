"""Saved models."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.generalized import random_case

import ranef
from ranef.results.archive import VERSION

FIXTURES = Path(__file__).parent / "saved"
TABLES = ("coefficients", "anova", "variances", "correlations", "group_effects", "vcov", "predict")


@pytest.fixture
def mixture():
    random = np.random.default_rng(3)
    g, h = random.integers(15, size=200), random.integers(6, size=200)
    data = pd.DataFrame(
        {
            "x": random.normal(2000, 3, 200),
            "n": random.integers(1, 4, 200),
            "flag": random.random(200) < 0.5,
            "剂量": pd.Categorical(random.choice(["lo", "hi"], 200), ["lo", "none", "hi"]),
            "g": [f"g{code}" for code in g],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(h, "D"),
            "w": random.uniform(1, 2, 200),
            "secret": "private",
        }
    )
    effects = random.normal(size=(2, 15))[:, g]
    y = effects[0] + effects[1] * (data["x"] - 2000) + h + random.normal(size=200)
    return data.assign(y=y.mask(y.index == 7))


@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ ns(x, 3) + 剂量 * flag + C(n) + offset(w) + (x | g) + (1 | day)",
        "y ~ x + I(2 * x) + (flag | g/n)",
        "y ~ scale(x)",
    ],
)
def test_a_loaded_model_answers_exactly_as_the_original(mixture, tmp_path, formula):
    fit = ranef.fit(formula, mixture, weights="w", method="ML")
    fit.save(path := tmp_path / "model.ranef")
    loaded = ranef.load(path)
    for name in TABLES:
        pd.testing.assert_frame_equal(
            getattr(loaded, name)(), getattr(fit, name)(), check_exact=True
        )
    pd.testing.assert_frame_equal(loaded.predict(mixture), fit.predict(mixture), check_exact=True)
    np.testing.assert_array_equal(loaded.residuals(), fit.residuals())
    np.testing.assert_array_equal(loaded.simulate(2, seed=1), fit.simulate(2, seed=1))
    assert (str(loaded), loaded.loglik, loaded.notes) == (str(fit), fit.loglik, fit.notes)
    assert b"private" not in path.read_bytes()


@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
@pytest.mark.parametrize("seed", range(19))
def test_a_loaded_generalized_model_answers_as_the_original(tmp_path, seed):
    case = random_case(seed)
    case.options |= {"link": None, "dispersion": "~ u"} if seed == 17 else {}
    fit = case.fit()
    fit.save(path := tmp_path / "model.ranef")
    loaded = ranef.load(path)
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(fit, name)(), rtol=1e-7)
    assert (str(loaded), loaded.quadrature, loaded.link) == (str(fit), fit.quadrature, fit.link)


@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
@pytest.mark.parametrize("options", [{}, {"family": "poisson", "zero_inflation": "~ 1"}])
def test_a_fit_can_cross_to_another_process(mixture, options):
    fit = ranef.fit("I(n - 1) ~ ns(x, 3) + (1 | g)", mixture, **options)
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(fit)).predict(mixture), fit.predict(mixture)
    )


@pytest.mark.parametrize(
    "name",
    [f"version{n}" for n in range(1, VERSION + 1)]
    + [f"version2-{kind}" for kind in ("cox", "dispersion", "interval", "ordinal")]
    + ["version3-posterior", "version3-ordinal-posterior"],
)
def test_every_format_version_opens(name):
    """Each fixture stands beside the answers that the release which wrote it gave."""
    fit = ranef.load(FIXTURES / f"{name}.ranef")
    answers = json.loads((FIXTURES / f"{name}.json").read_text(encoding="utf-8"))
    assert getattr(fit, "loglik", None) == pytest.approx(answers.get("loglik"))
    for table in answers.keys() - {"loglik"}:
        expected = pd.DataFrame(answers[table])
        pd.testing.assert_frame_equal(
            getattr(fit, table)().reset_index(drop=True), expected, rtol=1e-4
        )


def rewritten(source, target, **changes):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(
                name, json.dumps(json.loads(content) | changes) if name == "model.json" else content
            )
    return target


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ranef.RanefError, match=r"newer ranef.*Upgrade"):
        ranef.load(rewritten(FIXTURES / "version1.ranef", tmp_path / "m", version=VERSION + 1))


@pytest.mark.parametrize(
    "changes",
    [
        {"covariance": [[1.0]], "basis": [[1.0]]},
        {"covariance": None},
        {"formula": "y ~ nothing"},
        {"method": "magic"},
        {"columns": []},
        {"weights": 3},
        {"version": "1"},
        {"format": "other"},
    ],
    ids=str,
)
def test_parts_that_do_not_fit_together(tmp_path, changes):
    with pytest.raises(ranef.RanefError, match="is damaged"):
        ranef.load(rewritten(FIXTURES / "version1.ranef", tmp_path / "m", **changes))


def test_damaged_bytes_never_give_a_wrong_model(tmp_path):
    content, random = (FIXTURES / "version1.ranef").read_bytes(), np.random.default_rng(0)
    loglik, path, refused = ranef.load(FIXTURES / "version1.ranef").loglik, tmp_path / "m", 0
    for place in random.integers(len(content), size=200):
        flipped = content[:place] + bytes([content[place] ^ 0xFF]) + content[place + 1 :]
        for broken in (flipped, content[:place]):
            path.write_bytes(broken)
            try:
                assert ranef.load(path).loglik == loglik
            except ranef.RanefError:
                refused += 1
    assert refused > 350


def test_a_failed_save_keeps_the_old_file(sleep_fit, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.ranef").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ranef.RanefError, match="No space left"):
        sleep_fit.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
