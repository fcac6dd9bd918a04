"""Where the searches of a linear model start.

Few levels of unequal information can make several optima: a small group that stands far out is
either noise or the sign of a large variance, of any one of its effects. A search from below can
stop at the first reading when the second is far likelier, so such factors start from above. A small
model is tried from further starts too.
"""

import math

import numpy as np

from ranef.algebra.cone import Cone
from ranef.algebra.levelwise import Tables
from ranef.likelihood.products import Sums
from ranef.runtime.arrays import Floats, Mask
from ranef.runtime.jit import helper, kernel

HIGHEST, HIGH, USUAL, MODEST, LOW, LOWEST = 1e5, 10.0, 0.3, 0.1, 0.01, 1e-4
"""Values of a group effect's variance over the residual's."""
FEW_LEVELS, FEW_EFFECTS, MOST_ALONE = 30, 300, 4
EVEN, FEW_ROWS = 2.0, 3.0
"""Levels within this ratio of each other make one optimum, unless they have fewer rows."""


@kernel
def starting_points(tables: Tables, cone: Cone, sums: Sums, rows: int) -> Floats:
    """As rows. The uneven columns take the highest variance, and then a lone one takes a low one.

    Several take a high one together, a modest one in turn, and that with perfect correlations.
    """
    zz, zt, _ = sums
    uneven, moving, linked = _uneven_columns(tables, zz, cone.order), 0, False
    for i in range(cone.size):
        moving += uneven[cone.rows[i]] and cone.rows[i] == cone.columns[i]
        linked |= uneven[cone.rows[i]] and cone.rows[i] != cone.columns[i]
    alone = min(moving, MOST_ALONE) * (moving > 1)
    count = 2 + alone + linked if moving and len(zt) <= FEW_EFFECTS else 1
    points, place = np.zeros((count, cone.size)), 0
    for i in range(cone.size):
        diagonal = cone.rows[i] == cone.columns[i]
        for start in range(len(points)):
            if not uneven[cone.rows[i]]:
                points[start, i] = USUAL * diagonal
            elif start == 0:
                points[start, i] = min(HIGHEST, 1e9 / rows) * diagonal
            elif start == 1:
                points[start, i] = (HIGH if alone else LOW) * diagonal
            elif start < 2 + alone:
                points[start, i] = (MODEST if place == start - 2 else LOWEST) * diagonal
            else:
                points[start, i] = MODEST * cone.weights[i] + LOWEST * diagonal
        place += diagonal and uneven[cone.rows[i]]
    return points


@helper
def _uneven_columns(tables: Tables, zz: Floats, order: int) -> Mask:
    """By Gershgorin's bounds on the eigenvalues of the levels' blocks, which count rows."""
    out = np.zeros(order, np.bool_)
    for factor in range(len(tables.groups)):
        (_, levels, column, width), first = tables.groups[factor], tables.pairs[factor, 2]
        least, most, alike = math.inf, 0.0, True
        for a in range(width if levels <= FEW_LEVELS else 0):
            for level in range(levels):
                own, others = first + (a * levels + level) * width, 0.0
                for b in range(width):
                    others += abs(zz[own + b]) * (a != b)
                    alike &= abs(zz[own + b] - zz[own + b - level * width]) < 1e-9
                least, most = min(least, zz[own + a] - others), max(most, zz[own + a] + others)
        for a in range(width):
            out[column + a] = not alike and (most > EVEN * least or least < FEW_ROWS)
    return out
