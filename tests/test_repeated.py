"""Residual structures, Kenward-Roger and the ANOVA method, against dense algebra."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize

import ranef

pytestmark = pytest.mark.usefixtures("dense_algebra")


@cache
def table():
    """Shuffled, with missed visits."""
    random = np.random.default_rng(4)
    data = pd.DataFrame({"id": np.arange(36).repeat(4), "t": np.tile([0, 1, 2, 4], 36)})
    data = data.assign(
        site=data["id"] // 6,
        arm=data["id"] % 2,
        x=random.normal(size=144),
        w=random.uniform(0.5, 2, 144),
    )
    noise = random.normal(size=(36, 4)).cumsum(1).ravel()
    data["y"] = (
        data["x"]
        + noise
        + 1.5 * random.normal(size=6)[data["site"]]
        + (1 + data["x"] / 2) * random.normal(size=36)[data["id"]]
    )
    data["exact"], data["rater"] = (
        data["t"] + random.uniform(0, 0.5, 144),
        random.integers(5, size=144),
    )
    return data.sample(frac=0.85, random_state=1).reset_index(drop=True)


def same(name):
    return 1.0 * np.equal.outer(*[table()[name].to_numpy()] * 2)


def distance(name):
    return np.abs(np.subtract.outer(*[table()[name].to_numpy()] * 2))


def unstructured(values):
    matrix, visits = np.zeros((4, 4)), np.searchsorted([0, 1, 2, 4], table()["t"])
    matrix[np.tril_indices(4)] = matrix.T[np.tril_indices(4)] = values
    return matrix[np.ix_(visits, visits)] * same("id")


def scaled(matrix, sds):
    return matrix * np.outer(sds, sds)


D = table()
X = np.c_[np.ones(len(D)), D["x"], D["arm"]]
UNSTRUCTURED = [2, 1, 3, 1, 2, 4, 1, 2, 3, 5]
CASES = {
    "ar1": (
        "",
        {"residual": "ar1(t | id)"},
        lambda p: p[0] * p[1] ** distance("t") * same("id"),
        [5, 0.5],
    ),
    "continuous ar1, nested slopes": (
        "+ (1 | site) + (0 + x | id)",
        {"residual": "ar1(exact | id)", "method": "ML"},
        lambda p: (
            p[0] * p[1] ** distance("exact") * same("id")
            + p[2] * same("site")
            + p[3] * scaled(same("id"), D["x"])
        ),
        [3, 0.7, 1, 0.2],
    ),
    "cs, weights, dispersion": (
        "+ (1 | site)",
        {"residual": "cs(1 | id)", "weights": "w", "dispersion": "~ t"},
        lambda p: (
            scaled(
                p[0] * np.eye(len(D)) + p[1] * same("id"), np.exp(p[2] * D["t"]) / np.sqrt(D["w"])
            )
            + p[3] * same("site")
        ),
        [1, 1, 0.1, 1],
    ),
    "us": (
        "+ (1 | site)",
        {"residual": "us(t | id)"},
        lambda p: unstructured(p[1:]) + p[0] * same("site"),
        [1, *UNSTRUCTURED],
    ),
}


def gls(covariance, reml=True):
    precision = np.linalg.inv(covariance)
    phi = np.linalg.inv(X.T @ precision @ X)
    beta = phi @ X.T @ precision @ D["y"]
    rest, count = D["y"] - X @ beta, len(D) - 3 * reml
    logdets = np.linalg.slogdet(covariance)[1] - reml * np.linalg.slogdet(phi)[1]
    return -(logdets + rest @ precision @ rest + count * np.log(2 * np.pi)) / 2, beta, phi


def slopes(function, point, step=1e-4):
    return np.array(
        [
            (function(point + h) - function(point - h)) / (2 * step)
            for h in step * np.eye(len(point))
        ]
    )


@cache
def optimum(name):
    _, options, covariance, start = CASES[name]

    def deviance(point):
        matrix = covariance(point)
        usable = np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > 0
        return -2 * gls(matrix, "method" not in options)[0] if usable else 1e4

    with np.errstate(all="ignore"):
        return deviance, optimize.minimize(
            deviance, start, jac=lambda p: slopes(deviance, p), tol=1e-5
        ).x


def fitted(name):
    return ranef.fit(f"y ~ x + arm {CASES[name][0]}", D, **CASES[name][1])


@pytest.mark.parametrize("name", CASES)
def test_the_fit_and_its_df(name, tmp_path):
    (deviance, point), (_, options, covariance, _), fit = optimum(name), CASES[name], fitted(name)
    loglik, beta, phi = gls(covariance(point), "method" not in options)
    rises = slopes(lambda p: gls(covariance(p))[2].diagonal(), point)
    errors = 2 * np.linalg.inv(slopes(lambda p: slopes(deviance, p), point))
    found = fit.coefficients()[:3]
    assert fit.loglik == approx(loglik, abs=1e-6)
    assert list(found["estimate"]) == approx(beta, abs=1e-4)
    assert list(found["std_error"] ** 2) == approx(phi.diagonal(), rel=1e-3)
    assert list(found["df"]) == approx(
        2 * phi.diagonal() ** 2 / (errors @ rises * rises).sum(0), rel=5e-3
    )
    simulated = np.cov(fit.simulate(20_000, seed=1).T)
    assert np.abs(simulated - covariance(point)).max() < 0.06 * simulated.max()
    fit.save(tmp_path / "m")
    assert str(ranef.load(tmp_path / "m")) == str(fit)


def test_kenward_roger_by_its_own_formulas():
    point, covariance = optimum("us")[1], CASES["us"][2]
    parts, precision = slopes(covariance, point), np.linalg.inv(covariance(point))
    phi, pulled = gls(covariance(point))[2], precision @ X
    projected = (precision - pulled @ phi @ pulled.T) @ parts
    w = 2 * np.linalg.inv(np.einsum("iab,jba->ij", projected, projected))
    p, sides = -pulled.T @ parts @ pulled, parts @ pulled
    q = np.einsum("iak,ab,jbl->ijkl", sides, precision, sides, optimize=True)
    adjusted = phi + 2 * phi @ np.einsum("ij,ijkl->kl", w, q - p[:, None] @ phi @ p) @ phi
    changes = (phi @ p @ phi).diagonal(0, 1, 2) / phi.diagonal()
    found = fitted("us").coefficients(df="kenward-roger")
    assert list(found["std_error"] ** 2) == approx(adjusted.diagonal(), rel=1e-3)
    assert list(found["df"]) == approx(2 / (w @ changes * changes).sum(0), rel=1e-3)


def test_kenward_roger_is_exact_for_a_balanced_split_plot(oats):
    fit = ranef.fit("yield ~ Variety * factor(nitro) + (1 | Block/Variety)", oats)
    assert list(fit.anova(df="kenward-roger")["den_df"]) == approx([10, 45, 45])
    assert list(fit.anova(df="kenward-roger")["statistic"]) == approx(
        list(fit.anova()["statistic"])
    )


def test_the_variance_of_a_new_observation_follows_its_visit():
    fit = ranef.fit("y ~ 1", D, residual="us(t | id)")
    found = fit.predict({"t": [0, 4]}, "observation")
    assert list(
        (found["conf_high"] - found["estimate"]) / fit.variances()["sd"].to_numpy()[[0, 3]]
    ) == approx([2.05] * 2, abs=0.04)
    with pytest.raises(ranef.RanefError, match="known only at"):
        fit.predict({"t": [3]}, "observation")


@pytest.mark.filterwarnings("ignore:The mean squares")
@pytest.mark.parametrize(("other", "nested"), [("rater", False), ("site", True)])
def test_hendersons_third_method(other, nested):
    def left(*names):
        columns = np.hstack([X, *(pd.get_dummies(D[name]).to_numpy(float) for name in names)])
        return np.eye(len(D)) - columns @ np.linalg.pinv(columns, 1e-10)

    both = left("id", other)
    forms = [left(other) - both, left() - left(other) if nested else left("id") - both, both]
    expected = [
        [np.trace(form @ part) for part in (same("id"), same(other), np.eye(len(D)))]
        for form in forms
    ]
    variances = np.linalg.solve(expected, [D["y"] @ form @ D["y"] for form in forms]).clip(0)
    fit = ranef.fit(f"y ~ x + arm + (1 | id) + (1 | {other})", D, method="ANOVA")
    loglik, beta, phi = gls(np.tensordot(variances, [same("id"), same(other), np.eye(len(D))], 1))
    assert list(fit.variances()["variance"]) == approx(variances, rel=1e-7)
    assert fit.loglik == approx(loglik)
    assert (
        approx(np.array([beta, np.sqrt(phi.diagonal())]))
        == fit.coefficients()[["estimate", "std_error"]].to_numpy().T
    )


def test_balanced_mean_squares_give_the_reml_fit(oats, tmp_path):
    formula = "yield ~ Variety * factor(nitro) + (1 | Block/Variety)"
    moments, reml = ranef.fit(formula, oats, method="ANOVA"), ranef.fit(formula, oats)
    pd.testing.assert_frame_equal(moments.coefficients(), reml.coefficients(), rtol=1e-4)
    moments.save(tmp_path / "m")
    assert str(ranef.load(tmp_path / "m")) == str(moments)


def test_a_negative_variance_is_reported_and_set_to_zero():
    data = {"g": [1, 1, 2, 2, 3, 3], "y": [1.0, 5, 2, 4, 0, 7]}
    with pytest.warns(ranef.RanefWarning, match="a variance of -5.667"):
        fit = ranef.fit("y ~ 1 + (1 | g)", data, method="ANOVA")
    assert list(fit.variances()["variance"]) == approx([0, 11.5])


def test_the_worked_steps():
    fit = ranef.fit(
        "长势 ~ 植物种类 + (1 | 施肥)", ranef.datasets.load("plant_growth"), method="ANOVA"
    )
    steps = fit.explain()
    for shown in (
        "3.37333",
        "0.125",
        "6.56667",
        "2.04544",
        "-1.43999",
        "-0.605449",
        "2.03706",
        "+ 2 ",
        "(6.87167 - 0.125) / 2 = 3.37333",
    ):
        assert shown in str(steps)
    assert steps._repr_html_().count("<mtable>") == 6


@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
def test_the_worked_steps_give_f_as_a_ratio_and_tell_of_pooling(oats):
    fit = ranef.fit("长势 ~ 施肥 + (1 | 植物种类)", ranef.datasets.load("plant_growth"))
    tests = fit.explain().sections[-1]
    assert tests.grid.rows[0][2:5] == ["6.87167 / 0.103333", "66.50", "2, 3"]
    assert "pools the mean squares of 植物种类 and Residual" in tests.lines[1]
    formula = "yield ~ Variety + factor(nitro) + (1 | Block/Variety)"
    for data, errors in ((oats, ["Block:Variety", "Residual"]), (oats[3:], ["-", "-"])):
        rows = ranef.fit(formula, data).explain().sections[-1].grid.rows
        assert [row[1] for row in rows] == errors


def test_the_worked_steps_are_abridged_and_keep_text_as_text():
    data = D.assign(id=D["id"].map("<b>${}".format))
    steps = ranef.fit("y ~ x * factor(t) + (x | id) + (1 | site)", data, weights="w").explain()
    assert len(str(steps).splitlines()) < 120
    assert "<b>" not in steps._repr_html_()


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("", {"residual": "ar2(t | id)"}, "not a residual structure"),
        ("", {"residual": "us(1 | id)"}, "needs one time"),
        ("", {"residual": "ar1(t | site)"}, "same 't' more than once"),
        ("", {"residual": "us(exact | id)"}, "planned visit"),
        ("", {"residual": "ar1(word | id)"}, "needs the order"),
        ("", {"residual": "cs(t | id)", "link": "log"}, "identity link"),
        ("+ (1 | rater)", {"residual": "ar1(t | id)"}, "'rater' changes within"),
        ("+ (1 | id)", {"residual": "cs(t | id)"}, "Keep one of the two"),
        ("+ (x | id)", {"method": "ANOVA"}, "variances alone"),
    ],
)
def test_what_cannot_be_fitted_is_refused(terms, options, message):
    with pytest.raises(ranef.RanefError, match=message):
        ranef.fit(f"y ~ x {terms}", D.assign(word=D["t"].map("week {}".format)), **options)


@pytest.mark.parametrize(
    "options", [{"method": "ML"}, {"residual": "ar1(t | id)"}, {"dispersion": "~ t"}]
)
def test_where_kenward_roger_does_not_apply(options):
    with pytest.raises(ranef.RanefError, match="Kenward-Roger"):
        ranef.fit("y ~ x + (1 | site)", D, **options).coefficients(df="kenward-roger")


@pytest.mark.parametrize("subjects", [5, 6, 9])
def test_kenward_roger_is_hotellings_test_however_few_the_subjects(subjects):
    y = np.random.default_rng(2).normal(size=(subjects, 4)) + np.arange(4)
    who, when = np.indices(y.shape).reshape(2, -1)
    data = pd.DataFrame({"who": who, "when": when, "y": y.ravel()})
    test = ranef.fit("y ~ factor(when)", data, residual="us(when | who)").anova(df="kenward-roger")
    steps, df = np.diff(y), subjects - 3
    t2 = subjects * steps.mean(0) @ np.linalg.solve(np.cov(steps.T), steps.mean(0))
    expected = [df, t2 * df / 3 / (subjects - 1)]
    assert test[["den_df", "statistic"]].iloc[0].tolist() == approx(expected, rel=5e-3)


def test_us_and_a_dispersion_cannot_both_vary_by_visit():
    trial, options = ranef.datasets.load("trial"), {"residual": "us(week | patient)"}
    with pytest.raises(ranef.FormulaError, match="already has a variance for each 'week'"):
        ranef.fit("score ~ arm", trial, dispersion="~ arm + week", **options)
    assert ranef.fit("score ~ arm", trial, dispersion="~ arm", **options).converged


def test_the_summary_says_when_uneven_gaps_hold_a_correlation_at_zero():
    random, (who, when) = np.random.default_rng(0), np.indices((30, 6)).reshape(2, -1)
    y = np.diff(random.normal(size=(30, 7))).ravel()
    data = pd.DataFrame({"who": who, "when": when, "day": when * 30 + when // 2, "y": y})
    assert "cannot be negative" in str(ranef.fit("y ~ 1", data, residual="ar1(day | who)"))
    assert "cannot be negative" not in str(ranef.fit("y ~ 1", data, residual="ar1(when | who)"))


def test_mean_squares_ignore_the_order_of_slopes():
    random, g = np.random.default_rng(1), np.arange(15).repeat(8)
    x, noise = random.normal(size=(2, g.size))
    v, effects = x + random.normal(size=g.size) + 1, random.normal(size=(3, 15))[:, g]
    data = pd.DataFrame({"g": g, "x": x, "v": v, "y": noise + (effects * [x**0, x, v]).sum(0)})
    first, second = (
        ranef.fit(f"y ~ x + v + {own}", data, method="ANOVA").variances().set_index("term")["sd"]
        for own in ("(x + v || g)", "(0 + v | g) + (0 + x | g) + (1 | g)")
    )
    assert first.to_dict() == approx(second.to_dict(), rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_independent_rows_at_uneven_times_converge(seed):
    random, (who, when) = np.random.default_rng(seed), np.indices((30, 6)).reshape(2, -1)
    y = random.normal(size=180) + random.normal(size=30)[who]
    data = pd.DataFrame({"who": who, "day": when + random.uniform(0, 0.9, 180), "y": y})
    fit = ranef.fit("y ~ day + (1 | who)", data, residual="ar1(day | who)")
    assert fit.converged
    assert fit.loglik > ranef.fit("y ~ day + (1 | who)", data).loglik - 0.1
    assert (fit.coefficients()["df"] > 20).all()
