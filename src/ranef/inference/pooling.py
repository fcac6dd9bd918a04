"""The two extremes that a multilevel model lies between: complete pooling and none.

Both are fitted by maximum likelihood, as changes to a linear predictor, with the dispersion and
any thresholds held. Newton's method eliminates each group's own coefficients in turn.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ranef.algebra.basis import triangular_factor
from ranef.design.columns import EVERY_ROW
from ranef.design.design import Design, Rows
from ranef.families.evaluation import Pointwise
from ranef.families.family import Given, Observed
from ranef.runtime.arrays import Codes, Floats
from ranef.runtime.memory import require_memory

MOST_STEPS, TOLERANCE, NEGLIGIBLE = 30, 1e-4, 1e-10


class Change(NamedTuple):
    design: Design
    number: int | None
    """The grouping whose levels have coefficients of their own, if any."""
    coefficients: Floats
    effects: Floats
    """Shape (levels, width). NaN for a level whose rows cannot settle them."""

    def at(self, rows: Rows) -> Floats:
        x, z, codes = _columns(self.design, rows, self.number)
        return np.asarray(self.coefficients @ x + (self.effects[codes].T * z).sum(0))


def unpenalised(model: Observed, start: Given, number: int | None) -> Change:
    """From the fitted rows' `start`, which lies in the span of the columns."""
    design = model.design
    require_memory(
        3.0 * design.fixed.width * design.rows.length, "the pooled fits", "Use fewer rows."
    )
    x, z, codes = _columns(design, design.rows, number)
    to_x, to_z = _whitener(x), _whitener(z)
    x, z = to_x.T @ x, to_z.T @ z
    members = sparse.csr_array((np.ones(codes.size), (codes, np.arange(codes.size))))
    densities, curvature = (
        Pointwise(model.family, model.response, order=3),
        len(model.family.predictors) + 1,
    )

    def evaluate(beta: Floats, effects: Floats) -> Floats:
        eta = start.eta + beta @ x + (effects[codes].T * z).sum(0)
        return densities.at(EVERY_ROW, start._replace(eta=eta), curvature)

    beta, effects = np.zeros(len(x)), np.zeros((members.shape[0], len(z)))
    found = evaluate(beta, effects)
    for _ in range(MOST_STEPS):
        steps, before = _newton(x, z, members, found[1], np.abs(found[curvature])), found[0].sum()
        for share in 0.5 ** np.arange(20):
            trial = beta + share * steps[0], effects + share * steps[1]
            if (found := evaluate(*trial))[0].sum() >= before - TOLERANCE:
                break
        else:
            break
        beta, effects = trial
        if found[0].sum() - before < TOLERANCE:
            break
    if len(z):
        sizes = np.linalg.eigvalsh(_by_level(members, z, z))
        effects[sizes[:, 0] <= NEGLIGIBLE * sizes[:, -1]] = np.nan
    return Change(design, number, to_x @ beta, effects @ to_z.T)


def _columns(design: Design, rows: Rows, number: int | None) -> tuple[Floats, Floats, Codes]:
    x = design.fixed_matrix(rows, slice(0, rows.length))
    if number is None:
        return x, x[:0], np.zeros(rows.length, np.int32)
    grouping = design.groupings[number]
    return (
        x,
        grouping.fill(np.empty((grouping.width, rows.length)), rows.variables),
        rows.codes[number],
    )


def _whitener(columns: Floats) -> Floats:
    """T such that T' columns is orthonormal, and spans the same."""
    if not len(columns):
        return np.empty((0, 0))
    lengths = np.linalg.norm(columns, axis=1, keepdims=True) + 1e-300
    _, sizes, directions = np.linalg.svd(
        triangular_factor([columns / lengths]), full_matrices=False
    )
    kept = sizes > NEGLIGIBLE * sizes[0]
    return np.asarray(directions[kept].T / sizes[kept] / lengths)


def _by_level(members: sparse.csr_array, left: Floats, right: Floats) -> Floats:
    """Sums of products within each level: shape (levels, left, right)."""
    out = np.empty((members.shape[0], len(left), len(right)))
    for a, column in enumerate(left):
        out[:, a] = members @ (column * right).T
    return out


def _newton(
    x: Floats, z: Floats, members: sparse.csr_array, scores: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """A fixed column that the levels' own coefficients absorb takes no step."""
    inverses = np.linalg.pinv(_by_level(members, z * weights, z), NEGLIGIBLE, hermitian=True)
    zx, zs = _by_level(members, z * weights, x), _by_level(members, z, scores[None])
    solved, xx = inverses @ zx, x * weights @ x.T
    sizes, directions = np.linalg.eigh(xx - np.tensordot(zx, solved, ([0, 1], [0, 1])))
    kept = sizes > 100 * NEGLIGIBLE * xx.trace()
    left = directions[:, kept].T @ (x @ scores - (solved * zs).sum((0, 1)))
    step = directions[:, kept] @ (left / sizes[kept])
    return step, (inverses @ zs)[..., 0] - solved @ step
