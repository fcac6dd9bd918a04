"""Each group's effects, as deviations or as its own coefficients."""

import numpy as np
import pandas as pd

from ranef.algebra.basis import triangular_factor
from ranef.design.columns import CodedTerm, Columns
from ranef.design.design import Design
from ranef.design.groups import Grouping
from ranef.inference.intervals import half_width
from ranef.likelihood.estimate import Estimate
from ranef.runtime.arrays import Floats

COLUMNS = ["group", "level", "term", "estimate", "std_error", "conf_low", "conf_high"]


def effect_table(design: Design, estimate: Estimate, total: bool, level: float) -> pd.DataFrame:
    tables = []
    for number, grouping in enumerate(design.groupings):
        group, pair = estimate.layout.groups[number], estimate.layout.pairs[number, number]
        root = estimate.root[group.columns, group.columns]
        effects = root @ estimate.modes[group.effects].reshape(group.width, -1)
        spread = np.tensordot(root, pair.blocks(estimate.inverse), 1)
        variance = np.einsum("ajb,ab->aj", spread, root)
        if total:
            shared = shared_part(design, grouping)
            coupling = estimate.coupling[group.effects].reshape(group.width, group.levels, -1)
            whitened = (shared @ estimate.beta_root)[:, None] - np.tensordot(root, coupling, 1)
            effects += (shared @ estimate.beta)[:, None]
            variance += np.square(whitened).sum(2)
            variance[np.abs(shared) @ estimate.coefficients["mean"].infinite > 1e-9] = np.nan
        order, labels = grouping.levels.listed
        values, errors = effects[:, order].ravel(), np.sqrt(variance[:, order].ravel().clip(0))
        margin = half_width(errors, level)
        terms = np.repeat(np.array(grouping.names, object), len(labels))
        cells = (labels * group.width, terms, values, errors, values - margin, values + margin)
        tables.append(pd.DataFrame(dict(zip(COLUMNS, (grouping.name, *cells), strict=True))))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def shared_part(design: Design, grouping: Grouping) -> Floats:
    """S such that S @ beta is the population value of each of a grouping's columns."""
    return np.vstack([_shared_by(design, columns) for columns in grouping.columns])


def _shared_by(design: Design, columns: Columns) -> Floats:
    """A fixed column counts if it is one of those columns, or their exact combination. So with
    y ~ f + (0 + f | g), a level of f gets the intercept plus its own difference.
    """
    shared = np.zeros((columns.width, design.fixed.width))
    sources = {name for term in columns.terms for name in _sources(term)}
    candidates = []
    for term in design.fixed.terms:
        for place, name in enumerate(term.names, term.start):
            if name in columns.names:
                shared[columns.names.index(name), place] = 1.0
            elif sources >= _sources(term):
                candidates.append(place)
    if candidates:

        def both(chunk: slice) -> Floats:
            x = design.fixed_matrix(design.sample, chunk)[candidates]
            z = columns.fill(np.empty((columns.width, x.shape[1])), design.sample.variables, chunk)
            return np.vstack([z, x])

        factor = triangular_factor(map(both, design.chunks(0, design.sample.length)))
        z, x = np.hsplit(factor, [columns.width])
        weights = np.linalg.lstsq(z, x)[0]
        exact = np.linalg.norm(x - z @ weights, axis=0) < 1e-11 * np.linalg.norm(x, axis=0)
        shared[:, candidates] = weights * exact
    return shared


def _sources(term: CodedTerm) -> set[str]:
    return {name for node in term.variables for name in node.columns()}
