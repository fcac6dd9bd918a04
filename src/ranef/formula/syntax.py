"""The syntax tree of a formula. Nodes are equal when they read the same, wherever they stand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ranef.errors import FormulaError

CONTEXT = 60


class Place(NamedTuple):
    """The characters text[start:end] of a formula."""

    text: str
    start: int
    end: int

    def error(self, message: str) -> FormulaError:
        """An error that shows the formula with this place marked."""
        from rich.cells import cell_len

        line = "".join(char if char.isprintable() else " " for char in self.text)
        before, marked, after = line[: self.start], line[self.start : self.end], line[self.end :]
        before = before if len(before) <= CONTEXT else "..." + before[-CONTEXT:]
        marked, after = (s if len(s) <= CONTEXT else s[:CONTEXT] + "..." for s in (marked, after))
        pointer = " " * cell_len(before) + "^" * max(cell_len(marked), 1)
        return FormulaError(f"{message}\n\n    {before}{marked}{after}\n    {pointer}")


@dataclass(frozen=True)
class Node:
    place: Place = field(compare=False, repr=False)

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def columns(self) -> Iterator[str]:
        """The names of the table's columns that this node reads."""
        for child in self.children:
            yield from child.columns()


@dataclass(frozen=True)
class Name(Node):
    name: str

    def columns(self) -> Iterator[str]:
        yield self.name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Constant(Node):
    value: float | str | bool = field(compare=False)
    spelling: str

    def __str__(self) -> str:
        return self.spelling


@dataclass(frozen=True)
class Parenthesised(Node):
    inner: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.inner,)

    def __str__(self) -> str:
        return f"({self.inner})"


@dataclass(frozen=True)
class Signed(Node):
    sign: str
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"{self.sign}{self.operand}"


@dataclass(frozen=True)
class Chain(Node):
    """Operators of one precedence, applied from the left. Flat, so a long sum is not deep."""

    first: Node
    rest: tuple[tuple[str, Node], ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.first, *(operand for _, operand in self.rest))

    def __str__(self) -> str:
        tail = (f"{op}{node}" if op in ":/^" else f" {op} {node}" for op, node in self.rest)
        return f"{self.first}{''.join(tail)}"


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.arguments, *(value for _, value in self.keywords))

    def __str__(self) -> str:
        named = (f"{name} = {value}" for name, value in self.keywords)
        return f"{self.function}({', '.join([*map(str, self.arguments), *named])})"
