"""Random generalized models, against SciPy's densities, dense algebra and direct integration."""

import numpy as np
import pytest
from pytest import approx
from support.generalized import KINDS, LIMITS, disagreement, random_case

from ranef.algebra.cone import to_point
from ranef.algebra.pattern import find_pattern
from ranef.design.design import build_design, read_frame
from ranef.families import find_family
from ranef.formula.terms import read_formula
from ranef.likelihood.generalized.marginal import marginal
from ranef.likelihood.generalized.model import build_model
from ranef.likelihood.generalized.start import first_state
from ranef.likelihood.products import cross_products


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_fits_agree_with_direct_calculations(seed):
    found = disagreement(random_case(seed))
    assert {name: value for name, value in found.items() if not value <= LIMITS[name]} == {}


def start_of(case):
    sides = {k: case.options[k] for k in ("dispersion", "zero_inflation") if k in case.options}
    formula, weights = read_formula(case.formula, sides), case.options.get("weights")
    design = build_design(formula, read_frame(formula, case.data, weights, {}), weights)
    family = find_family(case.options["family"], case.options["link"], sides)
    response = family.response(design)
    products = cross_products(design, None, None)
    model, _ = build_model(design, family, response, products, find_pattern(products.layout))
    return first_state(model, response)


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
@pytest.mark.parametrize("rank", [0, 1, 9])
def test_gradient_is_exact_even_on_the_boundary(seed, rank):
    """With three points, quadrature is far from the integral, so its own gradient is tested."""
    start, random = start_of(random_case(seed)), np.random.default_rng(seed)
    model, size = start.model, (start.variances.max() / 20) ** 0.5
    root, ray = (size * random.choice([-1, -0.5, 0.7], (model.cone.order, k)) for k in (rank, 2))
    free = start.point[model.cone.size :]
    point = np.r_[to_point(model.cone, root @ root.T), free]
    step = 1e-5 * np.r_[to_point(model.cone, ray @ ray.T), size * random.normal(size=free.size)]
    for points in (1, 3) if len(model.layout.groups) == 1 else (1,):
        here, near, far = (marginal(model, points, point + n * step, None) for n in range(3))
        change = (4 * near.value - far.value - 3 * here.value) / 2
        assert here.gradient @ step == approx(change, rel=1e-3)


@pytest.mark.parametrize("seed", [0, 4, 8, 9, 14])
def test_standard_errors_come_from_the_whole_hessian(seed):
    case = random_case(seed)
    fit = case.fit(quadrature=1)
    values, roots = case.estimates_of(fit)
    roots = [np.linalg.qr(root[:, ::-1].T, "r").T for root in roots]
    places = [(n, a, b) for n, r in enumerate(roots) for a in range(len(r)) for b in range(a + 1)]

    def loglik(move):
        moved = [root.copy() for root in roots]
        for (n, a, b), step in zip(places, move[len(values) :], strict=True):
            moved[n][a, b] += step
        shifted = {
            name: value + step for (name, value), step in zip(values.items(), move, strict=False)
        }
        return case.direct.laplace(shifted, moved)

    steps = 4e-3 * np.eye(len(values) + len(places))
    hessian = np.zeros_like(steps)
    for i, j in zip(*np.tril_indices(len(steps)), strict=True):
        a, b = steps[i], steps[j]
        total = loglik(a + b) - loglik(a - b) - loglik(b - a) + loglik(-a - b)
        hessian[i, j] = hessian[j, i] = total / (4 * 4e-3**2)
    errors = fit.coefficients(df="asymptotic")["std_error"]
    assert errors.tolist() == approx(
        np.sqrt(np.linalg.inv(-hessian).diagonal()[: len(errors)]), rel=5e-3
    )
