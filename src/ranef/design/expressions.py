"""Compute a formula's variables from a fixed table of functions. No user code ever runs."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ranef.design import bases
from ranef.design.frame import Frame
from ranef.design.values import Values
from ranef.errors import DataError, listing, nearest
from ranef.formula.syntax import Call, Chain, Constant, Name, Node, Parenthesised, Signed
from ranef.runtime.arrays import LARGEST, Codes, Floats, Mask
from ranef.table.columns import as_factor, as_numbers
from ranef.table.dates import as_days, read_dates
from ranef.table.factor import Factor

ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
ELEMENTWISE = {
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
BASES: dict[str, Callable[..., bases.Transform]] = {
    "bs": bases.bs,
    "ns": bases.ns,
    "poly": bases.poly,
    "scale": bases.scale,
}
FACTOR_MAKERS = ("C", "as.factor", "factor", "strata")
FUNCTIONS = sorted(["I", "offset", *ELEMENTWISE, *BASES, *FACTOR_MAKERS], key=str.casefold)


@dataclass(frozen=True)
class Evaluator:
    """Evaluates nodes on a frame. A transform learns from the first frame that it meets."""

    frame: Frame
    learned: dict[Node, bases.Transform]
    origins: Mapping[str, float]
    """For each column of dates or durations, the day that counts as 0."""

    def variable(self, node: Node) -> Factor | Floats:
        """A factor, or finite numbers of shape (width, n)."""
        value = self._evaluate(node)
        if isinstance(value, Factor) and not value.measures:
            return value
        return self._checked(node, value)

    def factor(self, node: Node) -> Factor:
        """The variable read as labels."""
        value = self.frame.columns[node.name] if isinstance(node, Name) else self._evaluate(node)
        if isinstance(value, Factor):
            return value
        if not isinstance(value, np.ndarray) or value.size != self.frame.length or not value.ndim:
            raise node.place.error("This must be one column of labels.")
        self._checked(node, value)
        return as_factor(value.ravel())

    def codes_among(self, node: Node, fitted: Factor, reason: str) -> Codes:
        """Each new row's fitted level. For a row with none, `reason` leads to a list of them."""
        new = self.factor(node)
        codes = new.positions_in(fitted)[new.codes]
        if (unseen := codes < 0).any():
            raise DataError(
                f"{str(node)!r} is {new.labels[new.codes[unseen.argmax()]]!r} in "
                f"{self.frame.place(unseen)} of the new data, {reason} "
                f"{listing(fitted.labels, 12)}."
            )
        return codes

    def numbers(self, node: Node) -> Floats:
        """Finite numbers of shape (width, n). True and false count as 1 and 0."""
        return self._checked(node, self._evaluate(node))

    def column(self, node: Node) -> Floats:
        """Finite numbers of shape (n,)."""
        values = self.numbers(node)
        if len(values) > 1:
            raise node.place.error(f"This makes {len(values)} columns, where one is needed.")
        return np.ravel(values)

    def open_column(self, node: Node) -> Floats:
        """Numbers of shape (n,) that may be missing or infinite."""
        values = self._numeric(node, self._evaluate(node))
        return np.asarray(np.broadcast_to(values, (1, self.frame.length))[0])

    def _checked(self, node: Node, value: Any) -> Floats:
        values = self._numeric(node, value)
        if not values.ndim:
            raise node.place.error("This is a constant. It must use a column.")
        values = np.atleast_2d(values)
        if not -LARGEST < values.min(initial=0) <= values.max(initial=0) < LARGEST:
            self._refuse_extreme(node, values)
        return values

    def _refuse_extreme(self, node: Node, values: Floats) -> None:
        if not (rows := ~np.isfinite(values).all(0)).any():
            place = self.frame.place((np.abs(values) >= LARGEST).any(0))
            raise DataError(
                f"{str(node)!r} is beyond {LARGEST:g} in {place}. If that is a code for a missing "
                "value, empty those cells; if not, use larger units."
            )
        place = self.frame.place(rows)
        if isinstance(node, Name):
            raise DataError(f"{node.name!r} is infinite in {place}. Correct or remove those rows.")
        inputs = {name: self.frame.columns[name] for name in node.columns()}
        evidence = ", ".join(
            f"{name!r} is {column[rows.argmax()]:g}"
            for name, column in inputs.items()
            if not isinstance(column, Factor)
        )
        raise DataError(
            f"{node} is not a finite number in {place}{f' ({evidence})' * bool(evidence)}. "
            "Remove those rows, or use another transform."
        )

    def _numeric(self, node: Node, value: Any) -> Floats:
        if isinstance(value, str):
            raise node.place.error(
                "Text in quotes is not a number. Column names take `back quotes`."
            )
        if not isinstance(value, Factor):
            return np.asarray(value, dtype=float)
        if value.kind in ("number", "logical"):
            return value.levels.to_numpy(float)[value.codes]
        if value.kind == "date":
            raise DataError(
                f"{str(node)!r} holds times of day or periods. Convert them to numbers, or write "
                f"factor({node}) to treat each one as a level."
            )
        words = np.isnan(value.values)[value.codes]
        if not words.any():
            raise DataError(
                f"{str(node)!r} must hold numbers, but it is stored as text or categories. "
                "Convert it to numbers."
            )
        raise DataError(
            f"{str(node)!r} must hold numbers, but it has text in {self.frame.place(words)}, "
            f"such as {value.labels[value.codes[words.argmax()]]!r}. "
            "Correct those cells, or choose a numeric column."
        )

    def _evaluate(self, node: Node) -> Any:
        match node:
            case Name(name=name) if name in self.origins:
                return as_numbers(self.frame.columns[name]) - self.origins[name]
            case Name():
                return self.frame.columns[node.name]
            case Constant():
                return node.value
            case Parenthesised():
                return self._evaluate(node.inner)
            case Signed():
                values = self._numeric(node.operand, self._evaluate(node.operand))
                return -values if node.sign == "-" else values
            case Chain():
                value = self._evaluate(node.first)
                for operator, operand in node.rest:
                    value = self._operate(node, value, operator, operand)
                return value
        assert isinstance(node, Call)
        return self._call(node)

    def _operate(self, node: Chain, left: Any, operator: str, operand: Node) -> Any:
        right = self._evaluate(operand)
        if operator not in ARITHMETIC | COMPARISONS:
            raise node.place.error(f"{operator!r} has no meaning inside a function.")
        if (
            isinstance(right, str)
            and isinstance(node.first, Name)
            and node.first.name in self.origins
        ):
            right = (
                as_days(read_dates(node.first.name, [right]))[0][0] - self.origins[node.first.name]
            )
        if operator in ("==", "!=") and isinstance(left, Factor) and isinstance(right, str):
            wanted = right.capitalize() if left.kind == "logical" else right
            matches = np.array([label == wanted for label in left.labels], bool)[left.codes]
            return _logical(matches == (operator == "=="))
        a, b = self._numeric(node.first, left), self._numeric(operand, right)
        if any(side.ndim == 2 and len(side) > 1 for side in (a, b)):
            raise node.place.error("Arithmetic needs single columns.")
        if operator in COMPARISONS:
            for side, values in ((node.first, a), (operand, b)):
                if values.ndim:
                    self._checked(side, values)
            if not (a.ndim or b.ndim):
                raise node.place.error("This is a constant. It must use a column.")
            return _logical(np.ravel(COMPARISONS[operator](a, b)))
        with np.errstate(all="ignore"):
            return ARITHMETIC[operator](a, b)

    def _call(self, call: Call) -> Any:
        name = call.function
        if name == "offset":
            raise call.place.error("An offset can only be added to the model, as + offset(t).")
        if name in ("cluster", "frailty"):
            raise call.place.error("For group effects, write a term such as (1 | group).")
        if name not in FUNCTIONS:
            hint = nearest(name, FUNCTIONS) or f" It has {listing(FUNCTIONS, len(FUNCTIONS))}."
            raise call.place.error(f"The formula language has no function {name!r}.{hint}")
        if not call.arguments or (name not in BASES and len(call.children) > 1):
            hint = " To order its levels, use the levels option." * (name in FACTOR_MAKERS)
            raise call.place.error(f"{name}() takes one column or expression.{hint}")
        argument = call.arguments[0]
        if name == "I":
            return self._evaluate(argument)
        if name in FACTOR_MAKERS:
            factor = self.factor(argument)
            return replace(factor.keep(factor.order()), kind="category")
        if name in ELEMENTWISE:
            with np.errstate(all="ignore"):
                return ELEMENTWISE[name](self._numeric(argument, self._evaluate(argument)))
        values = self.column(argument)
        with np.errstate(all="ignore"):
            if call not in self.learned:
                self.learned[call] = self.learn(call, Values.of(values))
            return self.learned[call](values)

    def learn(self, call: Call, values: Values) -> bases.Transform:
        basis = BASES[call.function]
        options = [self._option(node) for node in call.arguments[1:]]
        named = {key.lower().replace(".", "_"): self._option(node) for key, node in call.keywords}
        try:
            inspect.signature(basis).bind(values, *options, **named)
        except TypeError:
            valid = listing(list(inspect.signature(basis).parameters)[1:])
            raise call.place.error(f"{call.function}() takes a column, then {valid}.") from None
        try:
            return basis(values, *options, **named)
        except ValueError as error:
            raise call.place.error(f"Cannot compute {call}: {error}.") from None

    def _option(self, node: Node) -> Any:
        if any(node.columns()):
            raise node.place.error("This must be a number, TRUE, FALSE or c(...), not a column.")
        if isinstance(node, Call) and node.function == "c":
            return [self._option(item) for item in node.children]
        value = self._evaluate(node)
        if isinstance(value, bool):
            return value
        if not np.isfinite(number := float(self._numeric(node, value))):
            raise node.place.error("This must be a finite number.")
        return number


def transforms_in(nodes: Iterable[Node]) -> Iterator[Call]:
    """The calls that learn from the rows, inner ones first."""
    for node in nodes:
        yield from transforms_in(node.children)
        if isinstance(node, Call) and node.function in BASES and node.arguments:
            yield node


def makes_factor(node: Node, name: str) -> bool:
    match node:
        case Call(function=function, arguments=[Name(name=inner)]) if function in FACTOR_MAKERS:
            return inner == name
    return False


def _logical(flags: Mask) -> Factor:
    return Factor(flags.astype(np.int32), pd.Index([False, True]), "logical")
