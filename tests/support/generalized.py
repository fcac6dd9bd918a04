"""Seeded random generalized models: every family, link and group structure."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ranef
from support.dense import Term, covariance_blocks
from support.designs import STRUCTURES, group_codes
from support.direct import INVERSE_LINKS, DirectModel, distribution

KINDS = (
    *(("binomial", link) for link in ("logit", "logit", "probit", "cloglog")),
    *(("poisson", link) for link in ("log", "log", "identity")),
    *(("negbinomial", "log"),) * 2,
    *(("gamma", link) for link in ("log", "inverse", "identity")),
    *(("beta", link) for link in ("logit", "probit")),
    *(("ordinal", link) for link in ("logit", "probit", "cloglog")),
    *(("gaussian", link) for link in ("log", "inverse")),
)
LIMITS = {
    "unconverged": 0,
    "false_warning": 0,
    "laplace": 1e-4,
    "improvement": 1e-4,
    "integral": 2e-3,
    "default": 0.3,
}
"""The most that `disagreement` may find. The default fit's distance is in standard errors."""


@dataclass
class Case:
    formula: str
    data: pd.DataFrame
    options: dict
    direct: DirectModel

    def fit(self, **options):
        with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
            return ranef.fit(self.formula, self.data, **self.options, **options)

    def estimates_of(self, fit):
        """The coefficients by name, and a root of each term's covariance."""
        values = fit.coefficients().set_index("term")["estimate"].to_dict()
        if "dispersion" not in self.options and (scale := fit.shape or fit.sigma):
            values["dispersion: Intercept"] = np.log(scale)
        spectra = map(np.linalg.eigh, covariance_blocks(self.direct.terms, fit))
        return values, [vectors * np.sqrt(sizes.clip(0)) for sizes, vectors in spectra]


def random_case(seed):
    random = np.random.default_rng(seed)
    family, link = KINDS[seed % len(KINDS)]
    rows, bounded = int(random.integers(150, 400)), link in ("identity", "inverse")
    structure = random.choice(["single"] * 5 + list(STRUCTURES[1:]))
    groups = group_codes(random, structure, rows)
    data = pd.DataFrame({name: [f"{name}{c}" for c in codes] for name, codes in groups.items()})
    data["x"], data["u"] = random.uniform(-1.7, 1.7, (2, rows))
    data["f"], data["t"] = random.choice(["p", "q"], rows), random.normal(0, 0.1, rows)
    columns = {"Intercept": np.ones(rows), "x": data["x"].to_numpy(), "u": data["u"].to_numpy()}
    columns["f[q]"] = (data["f"] == "q").to_numpy(float)

    size = 0.5 if bounded or family in ("beta", "gaussian") or link != "logit" else 1.0
    eta = data["t"].to_numpy() + size * (0.6 * columns["x"] - 0.5 * columns["f[q]"])
    eta += 8 if bounded else random.choice([0.0, 1.0, 5.0]) if link == "log" else -0.3
    bars, terms = [], []
    for group, codes in groups.items():
        names = ["Intercept", "x", "u"][
            : random.choice([1, 1, 1, 2, 2, 3 if len(groups) == 1 else 1])
        ]
        sds = size * random.choice([0, 0.5, 1, 1, 2], len(names)) * [1, 0.5, 0.5][: len(names)]
        effects = random.normal(0, sds / len(groups) ** 0.5, (codes.max() + 1, len(names)))
        eta += sum(effects[codes, j] * columns[name] for j, name in enumerate(names))
        correlated = random.random() < 0.75
        bars.append(f"({' + '.join(['1', *names[1:]])} {'|' if correlated else '||'} {group})")
        for block in [names] if correlated else [[name] for name in names]:
            terms.append(Term(group, block, np.column_stack([columns[n] for n in block]), codes))

    options, response = {"family": family, "link": link}, "y"
    trials, weights = np.ones(rows, int), np.ones(rows)
    if family == "binomial" and random.random() < 0.4:
        trials, response = random.integers(1, 20, rows), "cbind(y, n - y)"
    if family != "gaussian" and random.random() < 0.2:
        weights, options["weights"] = random.integers(1, 4, rows).astype(float), "w"
    y = _draw(random, family, link, eta, trials, columns, options)
    direct = DirectModel(family, link, y, trials, weights, data["t"].to_numpy(), columns, terms)
    formula = f"{response} ~ x + u + f + offset(t) + {' + '.join(bars)}"
    return Case(formula, data.assign(y=y, n=trials, w=weights), options, direct)


def _draw(random, family, link, eta, trials, columns, options):
    """Also adds to `options` the sides that the draw uses."""
    if family == "ordinal":
        cuts = np.linspace(-1.2, 0.6, random.integers(2, 6))
        y = (random.random(eta.size) > INVERSE_LINKS[link](cuts[:, None] - eta)).sum(0)
        return np.unique(y, return_inverse=True)[1].astype(float)
    mean = INVERSE_LINKS[link](eta)
    scale = 0.1 * np.median(mean) if family == "gaussian" else random.choice([2.0, 5.0, 40.0])
    if family not in ("binomial", "poisson") and random.random() < 0.3:
        scale, options["dispersion"] = scale * np.exp(0.5 * columns["f[q]"]), "~ f"
    y = distribution(family, mean, scale, trials).rvs(eta.size, random).astype(float)
    if family in ("poisson", "negbinomial") and random.random() < 0.4:
        options["zero_inflation"] = random.choice(["~ 1", "~ u"]).item()
        y *= random.random(eta.size) > 0.25
    return y.clip(1e-12, 1 - 1e-12) if family == "beta" else y


def disagreement(case):
    """How far fits are from direct calculations. What cannot be integrated directly gets 0."""
    fit, direct = case.fit(quadrature=1), case.direct
    values, roots = case.estimates_of(fit)
    loglik = direct.laplace(values, roots)
    found = dict.fromkeys(LIMITS, 0.0) | {"laplace": abs(fit.loglik - loglik)}
    found["improvement"] = (
        max(direct.laplace(*near) for near in _neighbours(fit, values, roots)) - loglik
    )
    fits = [fit, case.fit()]
    if len({term.group for term in direct.terms}) == 1:
        fine = case.fit(quadrature=(61, 25, 13)[sum(len(root) for root in roots) - 1])
        found["integral"] = abs(fine.loglik - direct.integral(*case.estimates_of(fine)))
        table = fine.coefficients(df="asymptotic")
        gaps = (fits[1].coefficients()["estimate"] - table["estimate"]) / table["std_error"]
        found["default"] = gaps.abs().max()
        fits.append(fine)
    found["unconverged"] = float(not all(fit.converged for fit in fits))
    found["false_warning"] = float(any(map(_warns_falsely, fits)))
    return found


def _neighbours(fit, values, roots):
    """A small step each way in each coefficient, and in each entry of each root."""
    errors = fit.coefficients().set_index("term")["std_error"].dropna()
    for side in (-0.03, 0.03):
        for name, value in values.items():
            yield values | {name: value + side * min(errors.get(name, 0.1), 1)}, roots
        for number, root in enumerate(roots):
            for step in np.eye(root.size).reshape(-1, *root.shape):
                yield values, [*roots[:number], root + side * step / 3, *roots[number + 1 :]]


def _warns_falsely(fit):
    """A note is true if the estimate is on the boundary that it names, or Laplace was used."""
    table = fit.coefficients().set_index("term")["estimate"]
    sides = table[table.index.str.contains(": ")].abs()
    truths = {
        "The variance of": fit.singular,
        "The correlation of": fit.singular,
        "The effects": fit.singular,
        "The shape has no": (fit.shape or 0) > 1e4 or sides.max() > 8,
        "There is no finite": sides.max() > 8,
        "The Laplace": fit.quadrature == 1,
        "What is known of": fit.group_effects().groupby("group")["level"].nunique().min() < 20,
    }
    return not all(any(note.startswith(k) and v for k, v in truths.items()) for note in fit.notes)
