"""The linear hypotheses that test a whole term: rows L, for L beta = 0."""

import math

import numpy as np
from scipy.linalg import null_space, orth

from ranef.algebra.basis import Basis
from ranef.design.columns import CodedTerm, Columns, Part
from ranef.runtime.arrays import Floats, Mask


def type_two(term: CodedTerm, fixed: Columns, basis: Basis, beta_root: Floats) -> Floats:
    """What the term adds to all terms that do not contain it (Fox and Weisberg 2019).

    Fitted values are compared in the metric of generalised least squares.
    """
    containing = np.zeros(fixed.width, bool)
    for other in _present(fixed, basis):
        containing[other.span] = _contains(other, term) and other is not term
    own = np.zeros(fixed.width, bool)
    own[term.span] = True
    if not (containing.any() or basis.null.size):
        return np.eye(fixed.width)[own]
    # Row j holds column j of the design, in coordinates where the estimates are white.
    columns = np.zeros_like(beta_root)
    columns[basis.kept] = np.linalg.inv(beta_root[basis.kept]).T
    columns[~basis.kept] = -basis.null.T @ columns
    others = ~(containing | own) & _in_present_terms(fixed, basis)
    before = _row_basis(columns[others], np.zeros((0, columns.shape[1])))
    return _row_basis(columns[own], before) @ columns.T


def type_three(term: CodedTerm, fixed: Columns, basis: Basis) -> Floats:
    """Contrasts of the term's cells, averaged equally over other factors, covariates at zero.

    Where empty cells leave some contrasts undefined, a term that no other contains is tested on
    the rest. A term that another contains gets no rows: its averages do not exist.
    """
    if not basis.kept[term.span].any():
        return np.zeros((0, fixed.width))
    covariates = _covariates(term)
    present = _present(fixed, basis)
    cells = np.zeros((math.prod(len(_coding(part)) for part in term.parts), fixed.width))
    for other in present:
        if _covariates(other) == covariates:
            cells[:, other.span] = _cell_means(term, other)
    lower = [cells[:, o.span] for o in present if _contains(term, o) and o is not term]
    lower += [_margin(term, part) for part in term.parts if part.width < len(_coding(part))]
    rows = null_space(np.hstack(lower).T).T @ cells if lower else cells
    if not basis.null.size:
        return np.asarray(orth(rows.T).T)
    rows = orth(rows.T).T
    undefined = basis.null[:, _in_present_terms(fixed, basis)[~basis.kept]]
    undefined = undefined / np.linalg.norm(undefined, axis=0)
    left, sizes, _ = np.linalg.svd(rows @ undefined)
    if (lost := np.count_nonzero(sizes > 1e-11)) and any(
        _contains(other, term) and other is not term for other in present
    ):
        return rows[:0]
    return np.asarray(left[:, lost:].T @ rows)


def _contains(outer: CodedTerm, inner: CodedTerm) -> bool:
    return set(inner.variables) <= set(outer.variables)


def _present(fixed: Columns, basis: Basis) -> list[CodedTerm]:
    """A term whose columns were all dropped counts as never written."""
    kept = basis.kept.tolist()
    return [term for term in fixed.terms if any(kept[term.span])]


def _in_present_terms(fixed: Columns, basis: Basis) -> Mask:
    flags = [basis.kept[term.span].any() for term in fixed.terms]
    return np.repeat(flags, [term.stop - term.start for term in fixed.terms])


def _row_basis(rows: Floats, before: Floats) -> Floats:
    """Orthonormal rows for what `rows` add to the orthonormal rows `before`."""
    found = before
    for row in rows:
        rest = row - (found @ row) @ found
        rest -= (found @ rest) @ found
        if np.linalg.norm(rest) > 1e-11 * np.linalg.norm(row):
            found = np.vstack([found, rest / np.linalg.norm(rest)])
    return found[len(before) :]


def _cell_means(term: CodedTerm, other: CodedTerm) -> Floats:
    """What `other`'s coefficients add to each of `term`'s cells (or slopes, with covariates)."""
    own = {part.variable: part for part in term.parts}
    theirs = {part.variable: part for part in other.parts}
    # Terms list their variables in one order, so that Kronecker products line up.
    pieces = [
        _coding(part) if variable in own else _coding(part).mean(0, keepdims=True)
        for variable, part in theirs.items()
    ]
    shared: Floats = np.ones((1, 1))
    for piece in pieces:
        shared = np.asarray(np.kron(piece, shared), float)
    shape = [len(_coding(part)) if v in theirs else 1 for v, part in reversed(own.items())]
    full = [len(_coding(part)) for part in reversed(term.parts)]
    return np.broadcast_to(shared.reshape(*shape, -1), (*full, shared.shape[1])).reshape(
        -1, shared.shape[1]
    )


def _margin(term: CodedTerm, flat: Part) -> Floats:
    """The patterns over the term's cells that do not change with one factor."""
    patterns: Floats = np.ones((1, 1))
    for part in term.parts:
        size = len(_coding(part))
        piece = np.ones((size, 1)) if part is flat else np.eye(size)
        patterns = np.asarray(np.kron(piece, patterns), float)
    return patterns


def _covariates(term: CodedTerm) -> set[object]:
    return {part.variable for part in term.parts if part.levels is None}


def _coding(part: Part) -> Floats:
    """A factor's columns at each of its levels; the identity for a covariate."""
    return np.eye(part.width if part.levels is None else len(part.levels))[:, -part.width :]
