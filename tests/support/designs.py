"""Seeded random designs: unbalanced, nested, crossed, near-singular and badly scaled."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ranef
from support.dense import DenseModel, Term

STRUCTURES = ("single", "nested", "crossed", "three levels", "nested and crossed", "three crossed")
LIMITS = {
    "unconverged": 0,
    "loglik": 1e-6,
    "estimate": 1e-5,
    "std_error": 1e-6,
    "improvement": 1e-6,
}
"""The most that `disagreement` may find. Estimates are in standard errors."""
SLOPES = ([], [], [], ["x"], ["x"], ["x", "u"], ["f"])


@dataclass
class Case:
    formula: str
    data: pd.DataFrame
    options: dict
    dense: DenseModel

    def fit(self):
        with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
            return ranef.fit(self.formula, self.data, **self.options)


def random_case(seed, awkward_units=True):
    random = np.random.default_rng(seed)
    rows = int(random.integers(60, 200))
    groups = group_codes(random, STRUCTURES[seed % len(STRUCTURES)], rows)
    data = pd.DataFrame(
        {name: [f"{name}{code}" for code in codes] for name, codes in groups.items()}
    )
    data["f"] = random.permutation(np.resize(["p", "q", "r"], rows))
    plain = {"x": random.normal(size=rows), "u": random.uniform(-1, 1, rows)}
    for name, values in plain.items():
        unit, origin = (10 ** random.uniform(-5, 5), random.choice([0, 3, 300]))
        data[name] = (values + origin) * unit if random.random() < 0.5 * awkward_units else values
    dummies = {f"f[{level}]": (data["f"] == level).to_numpy(float) for level in "qr"}
    columns = {"Intercept": np.ones(rows), "x": data["x"], "u": data["u"]} | dummies
    plain |= {"Intercept": np.ones(rows)} | dummies

    weights = random.lognormal(0, 0.7, rows) if random.random() < 0.3 else np.ones(rows)
    y = 1 + plain["x"] - dummies["f[q]"] + random.normal(size=rows) / np.sqrt(weights)
    bars, terms = [], []
    for group, codes in groups.items():
        slopes = SLOPES[random.integers(len(SLOPES))]
        names = ["Intercept", *(dummies if slopes == ["f"] else slopes)]
        effects = _effects(random, codes.max() + 1, len(names))
        y += sum(effects[codes, j] * plain[name] for j, name in enumerate(names))
        correlated = random.random() < 0.75
        bars.append(f"({' + '.join(['1', *slopes])} {'|' if correlated else '||'} {group})")
        for block in [names] if correlated else [[name] for name in names]:
            terms.append(Term(group, block, np.column_stack([columns[n] for n in block]), codes))
    data["y"] = (y + random.choice([0, 1e4 * awkward_units])) * 10 ** random.uniform(-4, 4)
    data["w"] = weights
    options = {"method": random.choice(["REML", "ML"]).item(), "weights": "w"}
    x = np.column_stack(list(columns.values()))
    dense = DenseModel(data["y"].to_numpy(), x, terms, weights, options["method"] == "REML")
    return Case(f"y ~ x + u + f + {' + '.join(bars)}", data, options, dense)


def disagreement(case):
    """How far a fit is from dense algebra, and how much better a general optimiser does."""
    fit = case.fit()
    estimates = case.dense.estimates_of(fit)
    loglik, beta, covariance = case.dense.solve(*estimates)
    table, errors = fit.coefficients(), np.sqrt(np.diag(covariance))
    return {
        "unconverged": float(not fit.converged),
        "loglik": abs(fit.loglik - loglik),
        "estimate": np.max(np.abs(table["estimate"] - beta) / errors),
        "std_error": np.max(np.abs(table["std_error"] / errors - 1)),
        "improvement": case.dense.best_nearby(*estimates) - loglik,
    }


def group_codes(random, structure, rows):
    def uneven(levels):
        shares = random.dirichlet(np.full(levels, random.choice([0.7, 5.0])))
        return random.permutation(
            np.r_[np.arange(levels), random.choice(levels, rows - levels, p=shares)]
        )

    def coarser(codes):
        return codes % max(3, (codes.max() + 1) // int(random.integers(2, 4)))

    first = uneven(int(random.integers(4 if structure == "single" else 12, 12 + rows // 10)))
    groups = {"a": first}
    if "nested" in structure or structure == "three levels":
        groups["b"] = coarser(first)
    if structure == "three levels":
        groups["c"] = groups["b"] % 2
    if "crossed" in structure:
        groups["d"] = uneven(int(random.integers(3, 12)))
    if structure == "three crossed":
        groups["e"] = uneven(int(random.integers(3, 8)))
    return groups


def _effects(random, levels, width):
    """Some sds are zero or nearly so, some large, and some correlations are 1."""
    root = random.normal(size=(width, width if random.random() < 0.7 else 1))
    sds = random.choice([0.0, 0.05, 0.4, 1.0, 1.0, 20.0], width)
    root *= (sds / np.linalg.norm(root, axis=1))[:, None]
    return random.normal(size=(levels, root.shape[1])) @ root.T
