"""Whether the design can tell its variances apart, whatever the response."""

import math

import numpy as np

from ranef.algebra.blas import N, T, part, product
from ranef.algebra.cone import Cone, spectrum, to_point
from ranef.algebra.dense import eigen
from ranef.algebra.levelwise import Tables, add_level_products
from ranef.design.design import Design
from ranef.errors import DataError, counted
from ranef.likelihood.products import Products, Sums
from ranef.runtime.arrays import Floats
from ranef.runtime.jit import helper, kernel

DEPENDENT = 1e-11


def check_identifiable(design: Design, products: Products, has_residual: bool = True) -> list[str]:
    """Refuse terms that the fixed part duplicates, or the residual if there is one.

    Returns the groupings whose variances duplicate each other. The rest of such a fit is sound.
    """
    rows, cone, tables = design.length, products.cone, products.layout.tables
    owners = [grouping for grouping in design.groupings for _ in range(grouping.width)]
    if not owners:
        return []
    if has_residual and len(owners[0].levels) >= rows:
        raise DataError(
            f"{owners[0].name!r} has a different value in every row, so its variance cannot be "
            "told from the residual's. Group by a column that repeats, such as the subject; "
            "the group goes after the bar, as in (x | subject)."
        )
    rank = int(products.fixed_basis.kept[: design.fixed.width].sum())
    left, cosines = _diagnose(tables, cone, products.sums, rows, rank)
    if not has_residual:
        cosines[-1, :-1] = cosines[:-1, -1] = 0.0
    if min(left) < 1e-10:
        name = owners[int(left.argmin())].name
        raise DataError(
            f"The fixed effects already account for every difference between levels of {name!r}, "
            f"so nothing is left to estimate a variance from. Keep {name!r}, or whatever "
            "identifies its levels, either in the fixed part or in the group term."
        )
    values, vectors = eigen(cosines)
    if values[0] > DEPENDENT:
        return []
    *involved, residual = np.square(vectors[:, values <= DEPENDENT]).sum(1) > 1e-6
    tangled = list(dict.fromkeys(owners[a] for a in cone.rows[np.array(involved)]))
    if residual:
        grouping = tangled[0]
        raise DataError(
            f"There are too few rows in each level of {grouping.name!r} to tell its variances from "
            f"the residual's: {counted(rows, 'row')} for "
            f"{counted(len(grouping.levels) * grouping.width, 'effect')}. "
            f"Remove a slope, as in (1 | {grouping.name}), or add repeated measurements."
        )
    return [grouping.name for grouping in tangled]


@kernel
def _diagnose(
    tables: Tables, cone: Cone, sums: Sums, rows: int, rank: int
) -> tuple[Floats, Floats]:
    """The share of each group effect that X leaves unexplained, and the variances' cosines.

    The shares are eigenvalues of the level sums of Z'(I - X X')Z / rows, where those of Z'Z are 1.
    """
    left, zt = np.zeros((cone.order, cone.order)), sums.zt
    for a in range(cone.order):
        left[a, a] = 1.0
    add_level_products(tables, -1 / rows, zt, zt, left)
    zy = part(zt, 0, len(zt), rank, zt.shape[1] - rank)
    add_level_products(tables, 1 / rows, zy, zy, left)
    return spectrum(cone, to_point(cone, left))[0], _variance_cosines(tables, cone, sums.zz, rows)


@helper
def _variance_cosines(tables: Tables, cone: Cone, zz: Floats, rows: int) -> Floats:
    """tr(V_i V_j) scaled to a unit diagonal, for the derivatives V_i of the response's covariance.

    The residual, whose derivative is the identity, comes last.
    """
    size = cone.size
    gram = np.zeros((size + 1, size + 1))
    for pair in range(len(tables.pairs)):
        first, second, start, stop = tables.pairs[pair]
        (_, _, top, height), (_, _, left, width) = tables.groups[first], tables.groups[second]
        cells = (stop - start) // (height * width)
        flat = np.empty((height * width, cells))
        for a in range(height * width):
            for cell in range(cells):
                flat[a, cell] = zz[start + (a // width * cells + cell) * width + a % width]
        moments = product(flat, N, flat, T)
        for i in range(size):
            a, b = cone.rows[i] - top, cone.columns[i] - top
            for j in range(size if 0 <= a < height else 0):
                c, d = cone.rows[j] - left, cone.columns[j] - left
                if 0 <= c < width:
                    total = moments[a * width + c, b * width + d]
                    total += moments[a * width + d, b * width + c]
                    gram[i, j] = gram[j, i] = total * cone.weights[i] * cone.weights[j] / 2
    for i in range(size + 1):
        gram[i, size] = gram[size, i] = rows * (i == size or cone.rows[i] == cone.columns[i])
    for i in range(size + 1):
        scale = 1 / math.sqrt(max(gram[i, i], DEPENDENT))
        for j in range(size + 1):
            gram[i, j] *= scale
            gram[j, i] *= scale
    return gram
