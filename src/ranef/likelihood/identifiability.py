"""Whether the design can tell its variances apart, whatever the response."""

import numpy as np

from ranef.algebra.dense import eigen
from ranef.design.design import Design
from ranef.design.groups import Grouping
from ranef.errors import DataError, counted
from ranef.likelihood.products import Products
from ranef.runtime.arrays import Floats

DEPENDENT = 1e-11


def check_identifiable(design: Design, products: Products) -> list[str]:
    """Refuse terms that the residual or the fixed part duplicates.

    Returns the groupings whose variances duplicate each other. The rest of such a fit is sound.
    """
    for grouping in design.groupings:
        if len(grouping.levels) >= design.rows.length:
            raise DataError(
                f"{grouping.name!r} has a different value in every row, so its variance cannot be "
                "told from the residual's. Group by a column that repeats, such as the subject; "
                "the group goes after the bar, as in (x | subject)."
            )
    owners = [grouping for grouping in design.groupings for _ in range(grouping.width)]
    _check_not_absorbed(products, owners)
    gram = _variance_gram(products, design.rows.length)
    lengths = np.sqrt(np.maximum(gram.diagonal(), DEPENDENT))
    values, vectors = eigen(gram / lengths / lengths[:, None])
    if values[0] > DEPENDENT:
        return []
    *involved, residual = np.square(vectors[:, values <= DEPENDENT]).sum(1) > 1e-6
    tangled = list(dict.fromkeys(owners[a] for a in products.cone.rows[np.array(involved)]))
    if residual:
        grouping, rows = tangled[0], design.rows.length
        raise DataError(
            f"There are too few rows in each level of {grouping.name!r} to tell its variances from "
            f"the residual's: {counted(rows, 'row')} for "
            f"{counted(len(grouping.levels) * grouping.width, 'effect')}. "
            f"Remove a slope, as in (1 | {grouping.name}), or add repeated measurements."
        )
    return [grouping.name for grouping in tangled]


def _check_not_absorbed(products: Products, owners: list[Grouping]) -> None:
    """Look for a group effect whose columns all lie in the span of X."""
    layout, cone, (zz, zt, _) = products.layout, products.cone, products.sums
    total = layout.level_sums(zz)
    left = total - layout.level_products(zt) + layout.level_products(zt[:, -1:].copy())
    values = cone.spectrum(cone.point(left) / total[0, 0]).values
    if values.min() < 1e-10:
        name = owners[int(values.argmin())].name
        raise DataError(
            f"The fixed effects already give each level of {name!r} its own coefficient, so "
            f"nothing is left to estimate a variance from. Keep {name!r}, or whatever identifies "
            "its levels, either in the fixed part or in the group term."
        )


def _variance_gram(products: Products, rows: int) -> Floats:
    """tr(V_a V_b), for the derivatives V_a of the response's covariance; the residual is last."""
    layout, cone, zz = products.layout, products.cone, products.sums.zz
    gram = np.zeros((cone.size + 1, cone.size + 1))
    gram[-1, -1] = rows
    gram[-1, :-1] = gram[:-1, -1] = cone.point(layout.level_sums(zz))
    starts = [group.columns.start for group in layout.groups]
    ends = np.searchsorted(cone.rows, [*starts, layout.width]).tolist()
    for (f, g), pair in layout.pairs.items():
        down, across = slice(ends[f], ends[f + 1]), slice(ends[g], ends[g + 1])
        a, b = (index[down, None] - starts[f] for index in (cone.rows, cone.columns))
        c, d = (index[across] - starts[g] for index in (cone.rows, cone.columns))
        k = pair.second.width
        flat = pair.blocks(zz).transpose(0, 2, 1).reshape(pair.first.width * k, -1)
        moments = flat.dot(flat.T)
        block = moments[a * k + c, b * k + d] + moments[a * k + d, b * k + c]
        gram[down, across] = block * cone.weights[down, None] * cone.weights[across] / 2
        gram[across, down] = gram[down, across].T
    return gram
