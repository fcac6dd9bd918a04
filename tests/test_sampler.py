"""The samplers, against finite differences, direct integrals, the priors and recorded results."""

import itertools
import threading
import warnings

import calibration
import numba
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from support.draws import MODELS, assert_moments, mixed_table, model_of, moments_of, quick

import ranef
from ranef.posterior import chains, sampling, structure
from ranef.posterior.diagnostics import diagnose
from ranef.posterior.draws import Sampled, Settings
from ranef.posterior.mode import find_mode
from ranef.posterior.prior_draws import sample_prior
from ranef.posterior.target import Room, log_posterior
from ranef.runtime.progress import Progress
from ranef.runtime.threads import run_in_steps

TABLE = mixed_table()


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("name", [*MODELS, "wide and crossed"])
def test_the_gradient_is_that_of_the_log_posterior(name, held_out, monkeypatch):
    for limit in ["WORTH_EXACT", *["WORTH_WHOLE", "MANY_COLUMNS"] * held_out]:
        monkeypatch.setattr(structure, limit, 0)
    monkeypatch.setattr(structure, "MANY_LEVELS", 1)
    formula, options = MODELS.get(
        name, ("y ~ x * f * u + (x | g) + (x + u + w | h) + (1 | top)", {})
    )
    model = model_of(formula, TABLE, **options)
    mode = find_mode(model, structure.Structures.of(model), Progress(""))
    random = np.random.default_rng(0)
    position, directions = (
        mode.position + 0.1 * random.normal(size=mode.position.size),
        np.eye(mode.position.size),
    )
    for target in (mode.exact, mode.used):
        room, gradient, unused = Room.of(target), *np.empty((2, position.size))
        log_posterior(target, position, room, gradient)
        up, down = (
            np.array([log_posterior(target, position + step * e, room, unused) for e in directions])
            for step in (1e-5, -1e-5)
        )
        assert gradient == approx((up - down) / 2e-5, abs=1e-5, rel=1e-5)


def test_many_coefficients_have_the_same_posterior_when_held_out(monkeypatch):
    random, g = np.random.default_rng(0), np.arange(300) % 25
    data = pd.DataFrame({"f": random.integers(30, size=300).astype(str), "g": g, "arm": g % 2})
    data["k"] = random.poisson(np.exp(1 + random.normal(size=25)[g] / 2))
    found = []
    for worth in (0, np.inf):
        monkeypatch.setattr(structure, "WORTH_WHOLE", worth)
        found.append(ranef.sample("k ~ arm + f + (1 | g)", data, "poisson", seed=1).parameters())
    held, whole = found
    assert 0 < abs((held["mean"] - whole["mean"]) / np.hypot(held["mcse"], whole["mcse"])).max() < 4
    assert held["sd"].tolist() == approx(whole["sd"].tolist(), rel=0.1)


@pytest.mark.parametrize(("between", "held_out"), [(False, True), (True, False)])
def test_coefficients_that_use_up_the_groups_are_not_held_out(between, held_out, monkeypatch):
    monkeypatch.setattr(structure, "WORTH_WHOLE", 0)
    random, g = np.random.default_rng(0), np.arange(520) % 26
    x = random.normal(size=(520, 24))[g if between else slice(None)]
    data = pd.DataFrame(x).add_prefix("x")
    formula = f"k ~ {' + '.join(data)} + (1 | g)"
    model = model_of(formula, data.assign(g=g, k=random.poisson(3, 520)), family="poisson")
    found = structure.Structures.of(model)
    assert (found.used is not found.exact) == held_out


@pytest.mark.parametrize("by_nuts", [False, True])
def test_three_groups_against_a_direct_integral(by_nuts, monkeypatch):
    """The dense normal density of y, on a grid of the two sds."""
    if by_nuts:
        monkeypatch.setattr(sampling, "is_integrable", lambda model: False)
    data = TABLE[TABLE["g"] < 3].iloc[:20]
    x, z = np.c_[np.ones(20), data["x"]], np.eye(3)[data["g"]]
    prior_mean, prior = np.array([8.0, 0]), np.diag([4.0, 1])
    sds, sigmas = np.meshgrid(np.exp(np.linspace(-9, 3, 150)), np.exp(np.linspace(-2, 1.5, 80)))
    sds, sigmas, rest = sds.ravel(), sigmas.ravel(), data["y"].to_numpy() - x @ prior_mean
    covariances = (
        x @ prior @ x.T
        + sds[:, None, None] ** 2 * (z @ z.T)
        + sigmas[:, None, None] ** 2 * np.diag(1 / data["w"])
    )
    inverse = np.linalg.inv(covariances)
    logs = -(np.linalg.slogdet(covariances)[1] + inverse @ rest @ rest) / 2
    weights = (
        np.exp(logs) * stats.halfnorm.pdf(sds, 0, 2) * sds * stats.gamma.pdf(sigmas, 2) * sigmas
    )
    weights /= weights.sum()

    def moments(mean, variance=0.0):
        return weights @ mean, np.sqrt(weights @ (variance + mean**2) - (weights @ mean) ** 2)

    def conditional(centre, variance, link):
        pull = (link[..., None, :] @ inverse)[:, 0]
        return moments(centre + pull @ rest, variance - (pull * link).sum(1))

    expected = {
        "sd(g: Intercept)": moments(sds),
        "sigma": moments(sigmas),
        "Intercept": conditional(8, 4, 4 * x[:, 0]),
        "x": conditional(0, 1, x[:, 1]),
        "g[2]: Intercept": conditional(0, sds**2, np.outer(sds**2, z[:, 2])),
    }
    priors = {
        "Intercept": "normal(8, 2)",
        "x": "normal(0, 1)",
        "sd": "half_normal(2)",
        "sigma": "gamma(2, 1)",
    }
    posterior = quick("y ~ x + (1 | g)", data, weights="w", priors=priors, draws=5000)
    assert ("NUTS" in str(posterior)) == by_nuts
    assert_moments(posterior, expected)


@pytest.mark.parametrize(
    ("name", "priors"),
    [
        ("binomial", {"coef": "student_t(9, 1, 2)", "sd": "gamma(3, 2)", "cor": "lkj(1.5)"}),
        (
            "binomial",
            {"sd(g: x)": "lognormal(0, 0.4)", "sd(g: Intercept)": "half_normal(1) centred"},
        ),
        ("ordinal", {"sd": "exponential(2)"}),
        (
            "ordinal",
            {"sd": "half_student_t(9, 1)", "threshold": "normal(1, 2)", "0|1": "normal(-2, 1)"},
        ),
        (
            "gamma",
            {
                "shape": "gamma(4, 1) centred",
                "dispersion": "normal(0, 0.3)",
                "sd": "half_normal(1)",
            },
        ),
    ],
)
def test_without_the_rows_nuts_gives_back_the_prior(name, priors):
    """This holds only if every Jacobian is right."""
    formula, options = MODELS[name]
    model, settings = model_of(formula, TABLE, priors=priors, **options), Settings(4, 2000, None, 1)
    moved = sampling.sample_posterior(
        model.without(np.ones(len(TABLE), bool)), settings, Progress("")
    )
    direct = Sampled(model.specification, sample_prior(model, settings))
    for key, values in moved.population.items():
        assert stats.ks_2samp(values[::4], direct.population[key]).pvalue > 1e-4, key


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("student", "no groups")])
def test_with_weak_priors_every_family_is_near_its_fit(name):
    formula, options = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
        fit = ranef.fit(formula, TABLE, **options).coefficients()
    posterior = quick(formula, TABLE, draws=500, **options)
    found = posterior.coefficients()
    assert posterior.converged
    assert list(found["term"]) == list(fit["term"])
    assert ((found["estimate"] - fit["estimate"]).abs() < 0.35 * fit["std_error"]).all()
    assert (found["std_error"] / fit["std_error"]).between(0.85, 1.4).all()


def test_student_against_a_direct_integral():
    y = np.r_[TABLE["y"][:24], 16.0]
    grid = np.meshgrid(
        np.linspace(8.5, 11.5, 60), np.linspace(0.1, 2.5, 60), np.exp(np.linspace(-1, 4.6, 60))
    )
    mean, sigma, nu = (own.ravel() for own in grid)
    logs = stats.t.logpdf(y[:, None], nu, mean, sigma).sum(0) + stats.cauchy.logpdf(mean, 9, 2)
    weights = np.exp(logs) * stats.halfcauchy.pdf(sigma) * stats.gamma.pdf(nu, 2, scale=10) * nu
    weights /= weights.sum()
    expected = {
        name: (weights @ own, np.sqrt(weights @ own**2 - (weights @ own) ** 2))
        for name, own in {"Intercept": mean, "sigma": sigma, "nu": nu}.items()
    }
    priors = {"Intercept": "cauchy(9, 2)", "sigma": "half_cauchy(1)"}
    assert_moments(
        quick("y ~ 1", {"y": y}, family="student", priors=priors, draws=10_000), expected
    )


def test_against_recorded_posteriors(sleep):
    """Means, sds and Monte Carlo errors from 20,000 or more draws by PyMC 6.5.1 with nutpie."""
    priors = {"Intercept": "normal(250, 100)", "Days": "normal(0, 50)", "cor": "lkj(2)"}
    priors |= dict.fromkeys(["sd", "sigma"], "exponential(0.04)")
    expected = {
        "Days": (10.448, 1.711, 0.012),
        "sd(Subject: Intercept)": (25.647, 6.365, 0.044),
        "cor(Subject: Intercept, Days)": (0.0835, 0.2695, 0.002),
        "sigma": (25.848, 1.545, 0.01),
        "Subject[309]: Days": (-8.787, 2.892, 0.02),
    }
    assert_moments(quick("Reaction ~ Days + (Days | Subject)", sleep, priors=priors), expected)
    priors = {
        "Intercept": "normal(0, 10)",
        "coef": "normal(0, 5)",
        "sd": "exponential(1)",
        "shape": "lognormal(0, 1)",
    }
    expected = {
        "Intercept": (3.9597, 0.6013, 0.004),
        "factor(sex)[2]": (1.3551, 0.3946, 0.003),
        "sd(id: Intercept)": (0.6654, 0.2007, 0.002),
        "shape": (1.1346, 0.1608, 0.0015),
    }
    formula, kidney = (
        "Surv(time, status) ~ age + factor(sex) + (1 | id)",
        ranef.datasets.load("kidney"),
    )
    assert_moments(quick(formula, kidney, family="weibull", priors=priors), expected)


def test_dropping_the_links_between_crossed_factors_changes_only_the_speed(monkeypatch):
    formula = "count ~ x + f + (1 | top/g) + (x | h)"
    monkeypatch.setattr(structure, "WORTH_EXACT", np.inf)
    exact = quick(formula, TABLE, family="poisson")
    monkeypatch.setattr(structure, "WORTH_EXACT", 0)
    assert_moments(quick(formula, TABLE, family="poisson"), moments_of(exact))


@pytest.mark.parametrize("name", calibration.MODELS)
def test_true_values_have_uniform_ranks(name):
    ranks = calibration.calibrate(calibration.MODELS[name], 100, chains=1, draws=300)
    assert calibration.uniformity(ranks).min() > 1e-4


@pytest.mark.parametrize("name", ["linear", "binomial"])
def test_a_seed_fixes_the_draws_whatever_the_threads(name, monkeypatch):
    formula, options = MODELS[name]
    found = []
    for threads, seed in ((1, 5), (3, 5), (3, 6)):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        found.append(
            ranef.sample(formula, TABLE, seed=seed, draws=400, **options).predict(
                kind="observation"
            )
        )
    pd.testing.assert_frame_equal(found[0], found[1], check_exact=True)
    assert not found[0].equals(found[2])


def test_the_seed_that_was_chosen_repeats_the_run(sleep):
    first = ranef.sample("Reaction ~ Days + (1 | Subject)", sleep)
    assert str(ranef.sample(first.formula, sleep, seed=first.seed)) == str(first)


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_default_priors_follow_origins_and_units(sleep, family):
    formula = "Reaction ~ Days + (Days | Subject)"
    moved = sleep.assign(Reaction=1e9 + sleep["Reaction"] / 10, Days=1e4 * (2000 + sleep["Days"]))
    plain, other = (moments_of(quick(formula, own, family=family)) for own in (sleep, moved))
    for name, unit in {"Days": 1e-5, "sd(Subject: Days)": 1e-5, "sigma": 0.1}.items():
        assert np.array(other[name][:2]) / unit == approx(
            plain[name][:2], abs=0.12 * plain[name][1]
        )


def test_separation_needs_nothing_but_the_default_prior():
    data = TABLE.assign(yes=TABLE["yes"] | (TABLE["f"] == "c"))
    posterior = quick("yes ~ f + (1 | g)", data, family="binomial")
    assert (
        3 < posterior.coefficients()["conf_low"][2] < posterior.coefficients()["conf_high"][2] < 20
    )


def test_a_run_that_diverges_goes_on_with_shorter_steps(monkeypatch):
    runs, original = [], chains.Chains.sample

    def spoiled(self, thinning):
        self.step_size = self.step_size if runs else 6.0
        runs.append(original(self, thinning))
        return runs[-1]

    monkeypatch.setattr(chains.Chains, "sample", spoiled)
    posterior = quick("count ~ x + (1 | g)", TABLE, family="poisson")
    assert runs[0].divergences > 0
    assert (len(runs), posterior.converged, posterior.divergences) == (2, True, 0)
    assert posterior.draws("x").shape == (4, 1000)


def test_past_the_limit_the_warning_says_what_to_change():
    data = {"x": np.arange(12.0), "y": [0, 0, 0, 0, 1, 0, 3, 2, 5, 4, 9, 8]}
    with pytest.warns(ranef.RanefWarning) as caught:
        posterior = quick("y ~ x", data, family="poisson", link="identity", draws=250)
    assert "Use the log link" in str(caught[0].message)
    assert posterior.divergences > 0
    assert not posterior.converged


@pytest.mark.parametrize("draws", [1, 30])
def test_too_few_draws_are_not_called_converged(sleep, draws):
    with pytest.warns(ranef.RanefWarning, match="Ask for more draws"):
        posterior = quick(
            "Reaction ~ Days + (1 | Subject)",
            sleep,
            family="student",
            chains=1,
            draws=draws,
            warmup=0,
        )
    assert not posterior.converged
    assert "not converged" in str(posterior)


def test_diagnostics_agree_with_arviz():
    from arviz_stats.base import array_stats
    from scipy.signal import lfilter

    noise = np.random.default_rng(2).normal(size=(4, 600))
    slow, bouncing = (lfilter([1], [1, -rho], noise) for rho in (0.9, -0.4))
    draws = np.array(
        [noise, slow, bouncing, np.exp(slow / 3), slow.round(), noise * [[1], [1], [1], [3]]]
    )
    rhat, bulk, tail, mcse = diagnose(draws)
    assert rhat == approx(array_stats.rhat(draws), abs=1e-9)
    assert bulk == approx(array_stats.ess(draws, method="bulk"), rel=0.02)
    assert tail == approx(array_stats.ess(draws, method="tail", prob=(0.05, 0.95)), rel=0.02)
    assert mcse == approx(array_stats.mcse(draws), rel=0.02)


@pytest.mark.filterwarnings("ignore:The data disagree")
@pytest.mark.parametrize(("width", "by_nuts"), [(5, False), (5, True), (3.9, False), (3, False)])
def test_a_prior_that_makes_two_peaks(width, by_nuts, monkeypatch):
    """Either the intercept follows the data, or a large sd lets it follow its prior."""
    if by_nuts:
        monkeypatch.setattr(sampling, "is_integrable", lambda model: False)
    random, g = np.random.default_rng(0), np.arange(20).repeat(4)
    y = 50 + random.normal(size=80) + random.normal(size=20)[g]
    sds, means = np.exp(np.linspace(-3, 6, 900)), y.reshape(20, 4).mean(1)
    within = sds**2 + 1 / 4
    logs = -19 / 2 * np.log(within) - 20 * means.var() / (2 * within) - sds / 30 + np.log(sds)
    logs += stats.norm.logpdf(means.mean(), 0, np.sqrt(width**2 + within / 20))
    share = np.exp(logs - logs.max()) @ (sds > 8) / np.exp(logs - logs.max()).sum()
    priors = {
        "Intercept": f"normal(0, {width})",
        "sd": f"exponential({1 / 30})",
        "sigma": "lognormal(0, 0.001)",
    }
    posterior = quick("y ~ 1 + (1 | g)", {"y": y, "g": g}, priors=priors)
    assert np.mean(posterior.draws("sd(g: Intercept)") > 8) == approx(share, abs=0.04)


def test_an_aliased_level_has_the_coefficients_of_the_fit():
    data = TABLE.assign(v=TABLE["f"].map({"a": 1, "b": 2, "c": 4}))
    with pytest.warns(ranef.RanefWarning, match="Dropped"):
        fit, found = ranef.fit("y ~ 0 + v + f", data), quick("y ~ 0 + v + f", data)
    assert found.coefficients()["estimate"].to_numpy() == approx(
        fit.coefficients()["estimate"], abs=0.02
    )


def test_models_with_next_to_no_parameters():
    assert quick("u ~ 0", TABLE).sigma == approx(np.sqrt(np.mean(TABLE["u"] ** 2)), rel=0.01)
    with pytest.raises(ranef.RanefError, match="no parameters"):
        quick("count ~ 0", TABLE, family="poisson")


def test_an_interruption_ends_every_chain(monkeypatch):
    def interrupt(amount):
        raise KeyboardInterrupt

    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        run_in_steps([itertools.repeat(1) for _ in range(4)], interrupt)
    assert threading.active_count() == before
