"""The deviance's gradient, against finite differences."""

import numpy as np
import pytest
from pytest import approx
from support.designs import random_case

from ranef.algebra.cone import to_point
from ranef.likelihood.linear.deviance import Deviance


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("rank", [0, 1, 9])
def test_gradient_is_exact_even_on_the_boundary(seed, rank):
    problem = random_case(seed).fit()._estimate.df._state.problem
    random, cone = np.random.default_rng(seed), problem.cone
    root, ray = random.normal(size=(cone.order, rank)) / 3, random.normal(size=(cone.order, 2))
    point, step = to_point(cone, root @ root.T), 1e-6 * to_point(cone, ray @ ray.T)
    here, near, far = (Deviance(problem, point + n * step) for n in range(3))
    assert here.gradient @ step == approx(
        (4 * near.value - far.value - 3 * here.value) / 2, rel=1e-4
    )
