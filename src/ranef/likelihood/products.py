"""Read the rows once: all that a Gaussian likelihood needs is their cross-products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ranef.algebra.basis import Basis, basis_from_factor, basis_from_gram, triangular_factor
from ranef.algebra.blas import N, T, add_gram, product
from ranef.algebra.cone import Cone, to_matrix, to_point
from ranef.algebra.dense import times
from ranef.algebra.layout import Layout
from ranef.algebra.levelwise import add_products, congruence, transform
from ranef.algebra.rowwise import Incidence
from ranef.design.design import Design
from ranef.design.streamed import Streamed
from ranef.errors import DataError, counted
from ranef.families.responses import numbers
from ranef.runtime.arrays import LARGEST, Floats
from ranef.runtime.memory import require_memory
from ranef.runtime.threads import run_all

ROWS_PER_THREAD = 100_000


class Sums(NamedTuple):
    """Weighted cross-products of Z and T = [X y], where y is the response less the offset."""

    zz: Floats
    """Entries of a layout."""
    zt: Floats
    """Shape (q, p + 1)."""
    tt: Floats


@dataclass(frozen=True, eq=False)
class Products:
    """The sums in standard form, where no unit or origin is left.

    T @ fixed_basis.transform is orthonormal. In Z @ group_basis, the columns of each block that
    may correlate are orthogonal, with mean square 1.
    """

    layout: Layout
    cone: Cone
    sums: Sums
    fixed_basis: Basis
    group_basis: Floats


def linear_products(design: Design, response: Floats) -> Products:
    """With the model's weights. A streamed design keeps them."""
    if not isinstance(design, Streamed):
        return cross_products(design, response, design.rows.weights)
    if "products" not in design.kept:
        design.kept["products"] = cross_products(design, response, None)
    products: Products = design.kept["products"]
    return products


def cross_products(design: Design, response: Floats | None, weights: Floats | None) -> Products:
    """Without a response, T is X alone."""
    layout = group_layout(design)
    cone = group_cone(design)
    _require_room(design, layout, cone)
    reader = Reader(design, layout, response, weights)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = reader.sum_products()
        fixed = basis_from_gram(sums.tt)
        group_gram = to_matrix(cone, to_point(cone, layout.level_sums(sums.zz)))
        groups = basis_from_gram(group_gram / design.length) if layout.size else None
    if fixed is not None and groups is not None:
        right, left = fixed.transform, np.ascontiguousarray(groups.transform)
        zt = sums.zt
        transform(layout.tables, left, T, times(zt, right), zt)
        sums = Sums(congruence(layout.tables, left, sums.zz), zt, right.T.dot(sums.tt).dot(right))
        return Products(layout, cone, sums, fixed, left)

    # A distant origin or an aliased column: find the bases from the rows, and sum again.
    fixed = fixed or reader.fixed_basis()
    left = reader.group_basis(cone) if groups is None else groups.transform
    return Products(layout, cone, reader.sum_products((fixed.transform, left)), fixed, left)


def group_layout(design: Design) -> Layout:
    return Layout(
        [len(grouping.levels) for grouping in design.groupings],
        [grouping.width for grouping in design.groupings],
        {pair: (cells.first, cells.second) for pair, cells in design.crossings.items()},
    )


def group_cone(design: Design) -> Cone:
    return Cone.of_blocks([size for grouping in design.groupings for size in grouping.block_sizes])


def standard_columns(design: Design, products: Products) -> tuple[Floats, Incidence]:
    """X, transposed, and Z for all the fitted rows, in standard form but without weights."""
    rows, layout, width = design.rows, products.layout, design.fixed.width
    count = width + 2 * design.group_width + len(layout.pairs) + 60
    purpose = f"{counted(width, 'fixed column')} in {counted(rows.length, 'row')}"
    require_memory(1.5 * count * rows.length, purpose, "Use fewer predictors, or fewer rows.")
    transform = products.fixed_basis.transform[:width, : products.fixed_basis.kept[:width].sum()]
    transform, group_basis = map(np.ascontiguousarray, (transform, products.group_basis))
    x, z = np.empty((transform.shape[1], rows.length)), np.empty((layout.width, rows.length))
    for chunk in design.chunks(0, rows.length):
        x[:, chunk] = product(transform, T, design.fixed_matrix(rows, chunk), N)
        z[:, chunk] = product(group_basis, T, design.group_matrix(rows, chunk), N)
    return x, Incidence.of(layout, z, [design.cells(*pair) for pair in layout.pairs])


def side_basis(design: Design, name: str) -> tuple[Basis, Floats]:
    """A side's orthonormal basis, and its columns in that basis."""
    columns = design.side_matrix(name, design.rows, slice(0, design.rows.length))
    with np.errstate(over="ignore", invalid="ignore"):
        basis = basis_from_gram(product(columns, N, columns, T))
    if basis is None:
        factor = triangular_factor([np.vstack([np.ones(design.rows.length), columns])])
        basis = basis_from_factor(_in_range(factor, design.sides[name].names))
    return basis, product(np.ascontiguousarray(basis.transform), T, columns, N)


def _require_room(design: Design, layout: Layout, cone: Cone) -> None:
    width = design.fixed.width + 1
    vectors = layout.size * max(6 * width, 4 * cone.size)
    require_memory(
        vectors + 12 * layout.entry_count + (2 * cone.size + 8) * width**2,
        f"{counted(width - 1, 'fixed column')} with {counted(layout.size, 'group effect')}",
        "Use fewer slopes, or turn a fixed factor with many levels into a group term.",
    )


@dataclass(frozen=True)
class Reader:
    """The parts of a streamed design bring their own response and weights."""

    design: Design
    layout: Layout
    response: Floats | None
    weights: Floats | None

    def sum_products(self, bases: tuple[Floats, Floats] | None = None) -> Sums:
        return self._fold(lambda part: part._sum_all(bases), _added)

    def _fold[Result](
        self, work: Callable[[Reader], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        if not isinstance(self.design, Streamed):
            return work(self)
        layout = self.layout
        return self.design.fold(
            "Summing",
            lambda part: work(Reader(part, layout, numbers(part), part.rows.weights)),
            merge,
        )

    def _factor(self, columns: Callable[[Reader, slice], Floats]) -> Floats:
        """R for a constant, and then these columns."""

        def of_part(part: Reader) -> Floats:
            chunks = list(part._all_chunks()) or [slice(0, 0)]
            return triangular_factor(part._with_constant(columns(part, own), own) for own in chunks)

        return self._fold(of_part, lambda a, b: triangular_factor([a.T, b.T]))

    def _sum_all(self, bases: tuple[Floats, Floats] | None) -> Sums:
        """How the rows are split depends only on the data, so threads change no digit."""
        rows, layout = self.design.rows.length, self.layout
        overhead = 2 * (layout.entry_count + layout.size * (self.design.fixed.width + 1))
        count = min(max(rows // max(ROWS_PER_THREAD, overhead), 1), 4)
        ends = [rows * part // count for part in range(count + 1)]
        total, *others = run_all(lambda span: self._sum(*span, bases), list(pairwise(ends)))
        for other in others:
            for own, more in zip(total, other, strict=True):
                own += more
        return total

    def fixed_basis(self) -> Basis:
        design = self.design
        names = design.fixed.names + [str(design.formula.response)] * (self.response is not None)
        basis = basis_from_factor(
            _in_range(self._factor(Reader._fixed), names), self.response is not None
        )
        if self.response is None:
            return basis
        if (rank := int(basis.kept[:-1].sum())) >= design.length:
            raise DataError(
                f"The model has {counted(design.fixed.width, 'coefficient')} but only "
                f"{counted(rank, 'usable row')}. Use fewer predictors, or more data."
            )
        if not basis.kept[-1]:
            raise DataError(
                f"The predictors give {names[-1]!r} exactly, so no variation is left to model. "
                "Check whether one of them was computed from it."
            )
        return basis

    def group_basis(self, cone: Cone) -> Floats:
        design, basis = self.design, np.zeros((cone.order, cone.order))
        owners = [(g, name) for g in design.groupings for name in g.names]
        if not owners:
            return basis
        factor = _in_range(self._factor(Reader._groups), [name for _, name in owners])
        for block in cone.blocks:
            own = basis_from_factor(factor[:, np.r_[0, block.start + 1 : block.stop + 1]])
            if not own.kept.all():
                grouping, name = owners[block.start + int(own.kept.argmin())]
                raise DataError(
                    f"The effect of {name!r} cannot vary by {grouping.name!r}: that column is "
                    "constant, or a combination of the others in its term. Remove it from the term."
                )
            basis[block, block] = own.transform * np.sqrt(design.length)
        return basis

    def _sum(self, start: int, stop: int, bases: tuple[Floats, Floats] | None) -> Sums:
        design, layout = self.design, self.layout
        width = design.fixed.width + (self.response is not None)
        width = width if bases is None else bases[0].shape[1]
        zz = np.zeros(layout.entry_count)
        zt, tt = np.zeros((layout.size, width)), np.zeros((width, width))
        for chunk in design.chunks(start, stop):
            t, z = self._fixed(chunk), self._groups(chunk)
            if bases is not None:
                t, z = times(bases[0].T, t), times(bases[1].T, z)
            add_gram(t, tt)
            for group, codes in zip(layout.groups, design.rows.codes, strict=True):
                out = zt[group.effects].reshape(group.width, group.levels, width)
                add_products(codes[chunk], z[group.columns], t, out)
            for (a, b), pair in layout.pairs.items():
                left, right = z[pair.first.columns], z[pair.second.columns]
                add_products(design.cells(a, b)[chunk], left, right, pair.blocks(zz))
        return Sums(zz, zt, tt)

    def _all_chunks(self) -> Iterator[slice]:
        return self.design.chunks(0, self.design.rows.length)

    def _fixed(self, chunk: slice) -> Floats:
        rows = self.design.rows
        if self.response is None:
            return self._weighted(self.design.fixed_matrix(rows, chunk), chunk)
        t = self.design.fixed_matrix(rows, chunk, spare=1)
        t[-1] = self.response[chunk]
        if rows.offset is not None:
            t[-1] -= rows.offset[chunk]
        return self._weighted(t, chunk)

    def _groups(self, chunk: slice) -> Floats:
        return self._weighted(self.design.group_matrix(self.design.rows, chunk), chunk)

    def _with_constant(self, columns: Floats, chunk: slice) -> Floats:
        return np.vstack([self._weighted(np.ones(columns.shape[1]), chunk), columns])

    def _weighted(self, columns: Floats, chunk: slice) -> Floats:
        if self.weights is not None:
            columns *= np.sqrt(self.weights[chunk])
        return columns


def _added(first: Sums, second: Sums) -> Sums:
    return Sums(*map(np.add, first, second, strict=True))


def _in_range(factor: Floats, names: list[str]) -> Floats:
    """Refuse columns whose variances would overflow or vanish."""
    for name, size in zip(names, np.abs(factor[:, 1:]).max(axis=0), strict=True):
        if size and not 1 / LARGEST < size < LARGEST:
            raise DataError(
                f"The values of {name!r}, or their weights, are too "
                f"{'small' if size < 1 else 'large'} to compute with. Change their unit."
            )
    return factor
