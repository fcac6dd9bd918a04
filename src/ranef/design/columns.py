"""Turn terms into model-matrix columns, in treatment coding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from ranef.design.encoder import Encoder, Variables
from ranef.formula.syntax import Node
from ranef.formula.terms import Term, is_strata, term_name
from ranef.runtime.arrays import Floats

EVERY_ROW = slice(None)


@dataclass(frozen=True)
class Part:
    """What one variable contributes to a term."""

    variable: Node
    width: int
    levels: list[str] | None
    """A factor's labels. It has a column for each of the last `width`."""

    @property
    def names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.variable}[{label}]" for label in self.levels[-self.width :]]
        if self.width == 1:
            return [name if (name := str(self.variable)) != "Intercept" else "`Intercept`"]
        return [f"{self.variable}[{number + 1}]" for number in range(self.width)]

    def values(self, variables: Variables, rows: slice) -> Floats:
        values = variables[self.variable][..., rows]
        if self.levels is None:
            return values  # type: ignore[return-value]
        coded = np.arange(len(self.levels) - self.width, len(self.levels), dtype=np.int32)
        return np.equal(values, coded[:, None])


@dataclass(frozen=True)
class CodedTerm:
    """A term's columns: products of its parts' columns, the first part varying fastest."""

    variables: Term
    parts: tuple[Part, ...]
    start: int
    stop: int

    @property
    def name(self) -> str:
        return term_name(self.variables)

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def names(self) -> list[str]:
        choices = product(*(part.names for part in reversed(self.parts)))
        return [":".join(reversed(choice)) or "Intercept" for choice in choices]

    def values(self, variables: Variables, rows: slice) -> Floats:
        """The intercept's have shape (1, 1)."""
        block = self.parts[0].values(variables, rows) if self.parts else np.ones((1, 1))
        for part in self.parts[1:]:
            pairs = part.values(variables, rows)[:, None] * block
            block = pairs.reshape(part.width * len(block), block.shape[1])
        return block

    def combined(self, coefficients: Floats, variables: Variables, rows: slice) -> Floats:
        """coefficients @ values. A factor's rows look theirs up, however many levels it has."""
        if len(self.parts) == 1 and (levels := self.parts[0].levels) is not None:
            by_level = np.concatenate([np.zeros(len(levels) - coefficients.size), coefficients])
            return by_level.take(np.asarray(variables[self.parts[0].variable][rows], np.intp))
        return np.asarray(np.dot(coefficients, self.values(variables, rows)))


@dataclass(frozen=True)
class Columns:
    """The recipe for one model matrix. Matrices are stored transposed, a column to a row."""

    terms: tuple[CodedTerm, ...]

    @property
    def width(self) -> int:
        return self.terms[-1].stop if self.terms else 0

    @cached_property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    def fill(self, out: Floats, variables: Variables, rows: slice = EVERY_ROW) -> Floats:
        """Write these rows' columns into the start of `out`, shape (at least width, n)."""
        for term in self.terms:
            out[term.span] = term.values(variables, rows)
        return out


def code_terms(terms: Sequence[Term], encoder: Encoder, variables: Variables) -> Columns:
    """Choose each factor's coding as R does (Chambers and Hastie 1992, section 2.4.1).

    A factor loses its baseline's column when the rest of its term lies within an earlier term.
    Without an intercept, the first factor that would lose it keeps it.
    """
    coded: list[CodedTerm] = []
    # The terms that hold each variable. A stratum's main effect is in its baseline.
    earlier = {node: {-1} for term in terms for node in term if is_strata(node)}
    has_constant = () in terms
    for position, term in enumerate(terms):
        parts = []
        for node in term:
            if node not in encoder.factors:
                parts.append(Part(node, len(variables[node]), None))
                continue
            rest = [earlier.get(other, set()) for other in term if other != node]
            contrasts = not rest or bool(set.intersection(*rest))
            if contrasts and not has_constant:
                contrasts, has_constant = False, True
            levels = encoder.factors[node].labels
            parts.append(Part(node, len(levels) - contrasts, levels))
        for node in term:
            earlier.setdefault(node, set()).add(position)
        start = coded[-1].stop if coded else 0
        coded.append(
            CodedTerm(term, tuple(parts), start, start + math.prod(p.width for p in parts))
        )
    return Columns(tuple(coded))
