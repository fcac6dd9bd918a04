"""Expand a syntax tree into model terms, by the algebra of Wilkinson and Rogers (1973)."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from ranef.errors import FormulaError
from ranef.formula.parser import parse, parse_side
from ranef.formula.syntax import Call, Chain, Constant, Name, Node, Parenthesised, Signed

MAX_TERMS = 5_000
MAX_GROUP_TERMS = 50
SURVIVAL = ("Surv", "Interval")

Term = tuple[Node, ...]
"""The variables whose product makes a term. The intercept is the empty product."""


def term_name(term: Term) -> str:
    return ":".join(map(str, term)) or "Intercept"


@dataclass(frozen=True)
class GroupTerm:
    """(terms | group), for one grouping factor."""

    source: Node
    terms: tuple[Term, ...]
    group: Term
    correlated: bool


@dataclass(frozen=True)
class Side:
    """A one-sided formula, for the dispersion or the extra zeros."""

    text: str
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Residual:
    """kind(time | subject): how a subject's residuals correlate."""

    text: str
    kind: str
    time: Node | None
    subject: Term

    def columns(self) -> list[str]:
        nodes = self.subject if self.time is None else (self.time, *self.subject)
        return [name for node in nodes for name in node.columns()]


@dataclass(frozen=True)
class Formula:
    text: str
    response: Node
    fixed: tuple[Term, ...]
    offsets: tuple[Node, ...]
    group_terms: tuple[GroupTerm, ...]
    sides: dict[str, Side]
    strata: Term
    residual: Residual | None

    @property
    def options(self) -> dict[str, str]:
        """The further formulas, as `read_formula` takes them."""
        texts = {name: side.text for name, side in self.sides.items()}
        return texts if self.residual is None else texts | {"residual": self.residual.text}

    def columns(self, weights: str | None) -> list[str]:
        """Every column that a fit reads."""
        predictors = self.predictor_columns(True, True, self.sides)
        extra = [] if weights is None else [weights]
        extra += [] if self.residual is None else self.residual.columns()
        names = [*self.response.columns(), *predictors, *self.strata_columns(), *extra]
        return list(dict.fromkeys(names))

    def inputs(self, groups: bool) -> list[str]:
        """Every column that a prediction can read; if asked, with those of the groups."""
        return list(
            dict.fromkeys(
                [*self.predictor_columns(True, groups, self.sides), *self.strata_columns()]
            )
        )

    def strata_columns(self) -> list[str]:
        return [name for node in self.strata for name in node.columns()]

    def open_ends(self) -> list[str]:
        """The columns of Interval(), in which a gap is an open end."""
        if not (isinstance(self.response, Call) and self.response.function == "Interval"):
            return []
        others = self.predictor_columns(True, True, self.sides)
        return [name for name in dict.fromkeys(self.response.columns()) if name not in others]

    def variables(self, slopes: bool, sides: Iterable[str]) -> list[Node]:
        """Those of the fixed terms, these sides and, if asked, the terms before a bar."""
        varying = (term for bar in self.group_terms if slopes for term in bar.terms)
        others = (term for name in sides for term in self.sides[name].terms)
        return list(chain(*self.fixed, *varying, *others))

    def measurements(self) -> list[Node]:
        """The variables that may be read as numbers."""
        times = [self.residual.time] if self.residual and self.residual.time else []
        return [self.response, *self.variables(True, self.sides), *self.offsets, *times]

    def predictor_columns(self, slopes: bool, groups: bool, sides: Iterable[str]) -> list[str]:
        """The columns behind those variables, the offsets and, if asked, the groups."""
        ids = (node for bar in self.group_terms if groups for node in bar.group)
        nodes = chain(self.variables(slopes, sides), self.offsets, ids)
        return list(dict.fromkeys(name for node in nodes for name in node.columns()))

    def label_columns(self) -> set[str]:
        """The columns that serve only to name groups."""
        nodes = [node for bar in self.group_terms for node in bar.group]
        nodes += self.residual.subject if self.residual else ()
        ids = {node.name for node in nodes if isinstance(node, Name)}
        computed = [node for node in nodes if not isinstance(node, Name)]
        computed += [self.residual.time] if self.residual and self.residual.time else []
        others = chain(*(node.columns() for node in (self.response, *computed)))
        return ids.difference(self.predictor_columns(True, False, self.sides), others)


def read_formula(text: str, options: Mapping[str, str] | None = None) -> Formula:
    response, right = parse(text)
    expander = _Expander()
    expansion = expander.expand(right)
    fixed = expander.ordered(expansion)
    bars = [term for bar in dict.fromkeys(expansion.bars) for term in _group_terms(bar)]
    for term in chain(fixed, *(bar.terms for bar in bars)):
        if term == (response,):
            raise term[0].place.error(
                f"{str(response)!r} is the response, so it cannot also be a predictor."
            )
    if len(bars) > MAX_GROUP_TERMS:
        raise right.place.error(f"The formula has more than {MAX_GROUP_TERMS} group terms.")
    options = options or {}
    others = {name: _read_side(name, own) for name, own in options.items() if name != "residual"}
    residual = _read_residual(options["residual"]) if "residual" in options else None
    offsets = tuple(dict.fromkeys(expansion.offsets))
    calls = filter(is_strata, chain(*fixed))
    strata = tuple(dict.fromkeys(node for call in calls for node in call.children))
    fixed = tuple(term for term in fixed if len(term) != 1 or not is_strata(term[0]))
    return Formula(text, response, fixed, offsets, tuple(bars), others, strata, residual)


def is_strata(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "strata" and bool(node.arguments)


def _read_side(option: str, text: str) -> Side:
    node, expander = parse_side(option, text), _Expander()
    expansion = expander.expand(node)
    if expansion.bars or expansion.offsets:
        raise node.place.error(f"{option} takes fixed terms only, with no group term or offset.")
    if not (terms := expander.ordered(expansion)):
        raise node.place.error(f"{option} needs a term. Write ~ 1 for a constant.")
    return Side(text, terms)


def _read_residual(text: str) -> Residual:
    usage = "Write ar1(time | subject), cs(time | subject) or us(time | subject)."
    if not isinstance(text, str):
        raise FormulaError(f"residual must be text. {usage}")
    match node := parse_side("residual", text):
        case Call(
            function="ar1" | "cs" | "us", arguments=[Chain(rest=[("|", ids)]) as bar], keywords=()
        ):
            left, right = _Expander(), _Expander()
            times = [term for term in left.ordered(left.expand(bar.first).plain(bar.first)) if term]
            subject = right.ordered(right.expand(ids).plain(ids))[1:]
            if len(subject) != 1 or sum(map(len, times)) not in (1, node.function != "cs"):
                raise bar.place.error(
                    f"This needs one time, and one subject such as id or site:id. {usage}"
                )
            return Residual(text, node.function, times[0][0] if times else None, subject[0])
    raise node.place.error(f"This is not a residual structure. {usage}")


def _group_terms(bar: Chain) -> Iterator[GroupTerm]:
    if len(bar.rest) > 1:
        raise bar.place.error("A group term has one bar. Write (x | a) + (x | b), or (x | a/b).")
    operator, grouping = bar.rest[0]
    left, right = _Expander(), _Expander()
    effects = left.ordered(left.expand(bar.first).plain(bar.first))
    groups = right.expand(grouping).plain(grouping)
    if not effects:
        raise bar.first.place.error("Nothing varies by group here. Write 1 for an intercept.")
    if groups.intercept is not None or not groups.terms:
        raise grouping.place.error("A grouping column must follow the bar, as in (1 | school).")
    for group in right.ordered(groups)[1:]:
        yield GroupTerm(bar, effects, group, correlated=operator == "|")


@dataclass
class _Expansion:
    """An ordered set of terms. A term is a bit mask over the formula's variables."""

    terms: dict[int, None] = field(default_factory=dict)
    intercept: bool | None = None
    offsets: list[Node] = field(default_factory=list)
    bars: list[Chain] = field(default_factory=list)

    def plain(self, node: Node) -> _Expansion:
        """Refuse the parts that can only be added to a model."""
        if self.bars or self.offsets:
            raise node.place.error(
                "Group terms and offsets can only be added to the model, as in "
                "y ~ x + offset(t) + (1 | group)."
            )
        return self

    def include(self, terms: Iterable[int], node: Node) -> None:
        for term in terms:
            self.terms[term] = None
            if len(self.terms) > MAX_TERMS:
                raise node.place.error(f"This expands to more than {MAX_TERMS:,} terms.")


class _Expander:
    def __init__(self) -> None:
        self._bits: dict[Node, int] = {}
        self._products_left = 200 * MAX_TERMS

    def ordered(self, expansion: _Expansion) -> tuple[Term, ...]:
        """The intercept, then main effects, then interactions, as R orders them."""
        variables = list(self._bits)
        terms = [() for _ in range(expansion.intercept is not False)] + [
            tuple(variables[bit] for bit in _set_bits(mask))
            for mask in sorted(expansion.terms, key=int.bit_count)
        ]
        return tuple(terms)

    def expand(self, node: Node) -> _Expansion:
        match node:
            case Parenthesised(inner=Chain(rest=[("|" | "||", _), *_]) as bar):
                return _Expansion(bars=[bar])
            case Parenthesised():
                return self.expand(node.inner)
            case Constant(spelling="0" | "1"):
                return _Expansion(intercept=node.spelling == "1")
            case Constant():
                raise node.place.error(
                    "A constant other than 0 or 1 is not a term. Put arithmetic inside I(), "
                    "and a column's name in `back quotes`."
                )
            case Call(function="offset"):
                if len(node.arguments) != 1 or node.keywords:
                    raise node.place.error("offset() takes one column or expression.")
                return _Expansion(offsets=[node.arguments[0]])
            case Signed():
                return self._combine(_Expansion(), node.sign, node.operand, node)
            case Chain(rest=[("|" | "||", _), *_]):
                raise node.place.error("A group term needs parentheses, as in y ~ x + (1 | group).")
            case Chain():
                expansion = self.expand(node.first)
                for operator, operand in node.rest:
                    expansion = self._combine(expansion, operator, operand, node)
                return expansion
        return _Expansion({1 << self._bits.setdefault(node, len(self._bits)): None})

    def _combine(self, left: _Expansion, operator: str, operand: Node, node: Node) -> _Expansion:
        if operator == "^":
            return self._power(left.plain(node), operand, node)
        if operator not in ("+", "-", "*", ":", "/"):
            raise node.place.error("A comparison must stand inside I(), as in I(age > 40).")
        right = self.expand(operand)
        if right.intercept is not None:
            left.intercept = right.intercept != (operator == "-")
        if operator == "+":
            left.include(right.terms, node)
            left.offsets += right.offsets
            left.bars += right.bars
        elif operator == "-":
            for term in right.plain(operand).terms:
                left.terms.pop(term, None)
        else:
            self._cross(left.plain(node), operator, right.plain(node), node)
        return left

    def _cross(self, left: _Expansion, operator: str, right: _Expansion, node: Node) -> None:
        if not (left.terms and right.terms):
            raise node.place.error(f"{operator!r} needs a variable on each side.")
        factors = list(left.terms)
        if operator == "/":
            factors = [sum({1 << bit for term in factors for bit in _set_bits(term)})]
        elif operator == "*":
            left.include(right.terms, node)
        else:
            left.terms = {}
        left.include(self._products(factors, list(right.terms), node), node)

    def _power(self, base: _Expansion, exponent: Node, node: Node) -> _Expansion:
        if not (isinstance(exponent, Constant) and exponent.spelling.isdigit() and exponent.value):
            raise exponent.place.error("The order of interactions must be 1, 2, 3 and so on.")
        factors = list(base.terms)
        if len(factors) == 1 and exponent.value != 1:
            raise node.place.error(
                f"In a formula ^ crosses terms, so this would add nothing. Write I({node})."
            )
        for _ in range(int(min(float(exponent.value), len(factors))) - 1):
            base.include(self._products(factors, list(base.terms), node), node)
        return base

    def _products(self, left: list[int], right: list[int], node: Node) -> Iterator[int]:
        self._products_left -= len(left) * len(right)
        if self._products_left < 0:
            raise node.place.error(f"This expands to more than {MAX_TERMS:,} terms.")
        return (a | b for a in left for b in right)


def _set_bits(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1
