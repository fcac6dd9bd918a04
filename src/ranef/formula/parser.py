"""Build a formula's syntax tree by precedence climbing, with R's precedences."""

from ranef.errors import FormulaError
from ranef.formula.syntax import Call, Chain, Constant, Name, Node, Parenthesised, Place, Signed
from ranef.formula.tokens import Token, tokenize

MAX_DEPTH = 60

_LEVELS = ("| ||", "== != < <= > >=", "+ -", "* /", ":", "sign", "^")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_TRUTHS = {"TRUE": True, "FALSE": False, "True": True, "False": False}


def parse(text: str) -> tuple[Node, Node]:
    """The two sides of `response ~ predictors`."""
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be text, such as 'y ~ x + (1 | group)', not a {type(text).__name__}."
            " It comes before the data."
        )
    parser = _Parser(tokenize(text))
    if parser.next.kind in ("~", "end"):
        raise parser.next.place.error("The formula needs a response, as in y ~ x + (1 | group).")
    response = parser.expression()
    if parser.next.kind in ("end", "="):
        raise parser.next.place.error("A ~ must follow the response, as in y ~ x + (1 | group).")
    parser.expect("~")
    predictors = parser.expression()
    parser.expect("end")
    return response, predictors


def parse_side(option: str, text: str) -> Node:
    """The terms of a one-sided formula, with or without its ~."""
    if not isinstance(text, str):
        raise FormulaError(f"{option} must be a one-sided formula, such as '~ Sex' or '~ 1'.")
    parser = _Parser(tokenize(text))
    if parser.next.kind == "~":
        parser.expect("~")
    terms = parser.expression()
    if parser.next.kind == "~":
        raise terms.place.error(f"The formula for {option} has no left side, as in ~ Sex.")
    parser.expect("end")
    return terms


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._waiting = tokens[::-1]
        self.next = self._last = self._waiting.pop()
        self._depth = 0

    def expect(self, kind: str) -> None:
        if self.next.kind != kind:
            raise self._unexpected()
        self._take()

    def expression(self, lowest: int = 0) -> Node:
        """Read operands joined by operators of precedence `lowest` or above."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.next.place.error(f"The formula nests more than {MAX_DEPTH} levels deep.")
        start, node = self.next, self._operand()
        while (level := _PRECEDENCE.get(self.next.kind, -1)) >= lowest:
            rest = []
            while _PRECEDENCE.get(self.next.kind) == level:
                operator = self._take().kind
                rest.append((operator, self.expression(level + (operator != "^"))))
            node = Chain(self._since(start), node, tuple(rest))
        self._depth -= 1
        return node

    def _take(self) -> Token:
        self._last, self.next = self.next, self._waiting.pop() if self._waiting else self.next
        return self._last

    def _since(self, start: Token) -> Place:
        return Place(start.place.text, start.place.start, self._last.place.end)

    def _operand(self) -> Node:
        if self.next.kind not in ("number", "string", "name", "quoted", "(", "+", "-"):
            raise self.next.place.error("A column's name or a term is missing here.")
        token = self._take()
        match token.kind:
            case "number":
                return Constant(token.place, float(token.text), token.text)
            case "string":
                return Constant(token.place, token.text[1:-1], token.text)
            case "name" if self.next.kind == "(":
                return self._call(token)
            case "name" if token.text in _TRUTHS:
                return Constant(token.place, _TRUTHS[token.text], token.text)
            case "name" if token.text == ".":
                raise token.place.error("'.' for all other columns is not supported. Name them.")
            case "name" | "quoted":
                return Name(token.place, token.text)
            case "(":
                inner = self.expression()
                self._close(token)
                return Parenthesised(self._since(token), inner)
        operand = self.expression(_PRECEDENCE["sign"])
        return Signed(self._since(token), token.kind, operand)

    def _call(self, function: Token) -> Call:
        opening = self._take()
        arguments: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while self.next.kind not in (")", "end"):
            if arguments or keywords:
                self.expect(",")
            if self.next.kind == "name" and self._waiting[-1].kind == "=":
                name, _ = self._take(), self._take()
                keywords.append((name.text, self.expression()))
            else:
                arguments.append(self.expression())
        self._close(opening)
        return Call(self._since(function), function.text, tuple(arguments), tuple(keywords))

    def _close(self, opening: Token) -> None:
        if self.next.kind == "end":
            raise opening.place.error("This parenthesis is never closed.")
        self.expect(")")

    def _unexpected(self) -> FormulaError:
        token = self.next
        if token.kind in ("name", "quoted", "number", "string", "("):
            return token.place.error(
                "An operator such as + is missing before this. "
                "If a column's name has spaces or brackets, put it in `back quotes`."
            )
        if token.kind == ")":
            return token.place.error("This parenthesis closes nothing.")
        return token.place.error(f"{token.text!r} cannot stand here.")
