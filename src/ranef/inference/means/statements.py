"""Linear hypotheses written as text, such as "a - 2 * b = 0"."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ranef.errors import RanefError, listing, nearest
from ranef.formula.parser import parse_side
from ranef.formula.syntax import Chain, Constant, Name, Node, Parenthesised, Signed
from ranef.formula.tokens import MAX_LENGTH
from ranef.inference.bayes.tables import effect_names
from ranef.inference.coefficients import shown
from ranef.inference.means.sources import Drawn, FromDraws, FromFit, Normal, Together
from ranef.inference.means.tables import PLAIN
from ranef.runtime.arrays import Floats

Sum = dict[str | None, float]
"""The multiple of each name, and under None the constant."""


class Statement(NamedTuple):
    text: str
    difference: Sum
    """The left side less the right."""
    side: int
    """1 for >, -1 for < and 0 for =."""

    def row(self, names: Sequence[str]) -> Floats:
        return np.array([self.difference.get(name, 0.0) for name in [*names, None]])


def fit_hypotheses(source: FromFit, texts: object, joint: bool, level: float) -> pd.DataFrame:
    """An inequality is the alternative of a one-sided test."""
    parts = shown(source.fitted)
    names = [name for part in parts for name in part.names]
    statements = _read_all(texts, names)
    matrix = np.array([own.row(names) for own in statements])
    rows, constants = matrix[:, :-1], matrix[:, -1]
    width = max(part.root.shape[1] for part in parts)
    of_mean = np.concatenate([np.full(len(part.names), part.predictor == "mean") for part in parts])
    only_mean = ~rows[:, ~of_mean].any(1)
    if joint:
        if (
            any(own.side for own in statements)
            or not only_mean.all()
            or np.linalg.matrix_rank(rows) < len(rows)
        ):
            raise RanefError(
                "A joint test takes equations in the mean's coefficients, none implied by the "
                "others."
            )
        kept = next(part.kept for part in parts if part.predictor == "mean")
        test = source.wald.test(rows[:, of_mean] @ np.eye(kept.size)[kept], -constants)
        columns = ["hypothesis", "num_df", "den_df", "statistic", "p_value"]
        return pd.DataFrame([["; ".join(own.text for own in statements), *test]], columns=columns)
    root = np.vstack(
        [np.pad(part.root, [(0, 0), (0, width - part.root.shape[1])]) for part in parts]
    )
    whitened, count = root.T @ rows.T, source.fitted.estimate.beta_root.shape[1]
    std_error, df = np.where(
        only_mean, source.wald.errors(whitened[:count]), source.wald.errors(whitened, False)
    )
    std_error[rows[:, np.concatenate([part.infinite for part in parts])].any(1)] = np.nan
    values = rows @ np.concatenate([part.values for part in parts]) + constants
    table = Normal(values, std_error, df, level).summary(PLAIN, Together(), True)
    sides = _sides(statements)
    table["p_value"] = np.where(
        sides, special.stdtr(df, -sides * table["statistic"]), table["p_value"]
    )
    return pd.DataFrame({"hypothesis": [own.text for own in statements], **table})


def posterior_hypotheses(source: FromDraws, texts: object) -> pd.DataFrame:
    """An equation's probability is that its left side is the greater."""
    sampled = source.sampled
    known = sampled.population | {
        name: sampled.draws.effects[row] for name, row in effect_names(sampled).items()
    }
    statements = _read_all(texts, list(known))
    draws = np.array(
        [
            sum(k * (1.0 if n is None else known[n]) for n, k in own.difference.items())
            for own in statements
        ]
    )
    table = Drawn(draws, source.interval).summary(PLAIN, Together(), True)
    table["probability"] = np.where(
        _sides(statements) < 0, np.mean(draws < 0, 1), table["probability"]
    )
    return pd.DataFrame({"hypothesis": [own.text for own in statements], **table})


def _sides(statements: list[Statement]) -> Floats:
    return np.array([own.side for own in statements], float)


def _read_all(texts: object, names: list[str]) -> list[Statement]:
    texts = [texts] if isinstance(texts, str) else texts
    if not (
        isinstance(texts, list | tuple)
        and texts
        and all(isinstance(t, str) and len(t) < MAX_LENGTH for t in texts)
    ):
        raise RanefError("A hypothesis is text, such as 'a - 2 * b = 0', or a list of such texts.")
    return [_read(text, names) for text in texts]


def _read(text: str, names: list[str]) -> Statement:
    """Names may hold brackets, colons and spaces, so they are back-quoted, longest first."""
    plain = {name.replace("`", ""): name for name in names}
    present = sorted((name for name in plain if name in text), key=len, reverse=True) or ["`"]
    pattern = (
        rf"`[^`]*`|(?<![\w.])(?:{'|'.join(map(re.escape, present))})(?![\w.\[])|(?<![<>=!])=(?!=)"
    )
    quoted = re.sub(
        pattern, lambda found: "==" if found[0] == "=" else f"`{found[0].strip('`')}`", text
    )
    if stranger := re.search(r"[^\W\d][\w.]*\[[^\]]*\]", re.sub("`[^`]*`", "", quoted)):
        raise RanefError(_unknown(stranger[0], list(plain)))
    match node := parse_side("the hypothesis", quoted):
        case Chain(rest=[("==" | "<" | "<=" | ">" | ">=" as relation, right)]):
            difference = _plus(_sum(node.first, plain), _sum(right, plain), -1)
        case _:
            relation, difference = "==", _sum(node, plain)
    if not (
        any(k for name, k in difference.items() if name)
        and np.isfinite(list(difference.values())).all()
    ):
        raise node.place.error("This says nothing about any parameter.")
    return Statement(text, difference, {"<": -1, ">": 1, "=": 0}[relation[0]])


def _sum(node: Node, names: dict[str, str]) -> Sum:
    match node:
        case Name() if node.name in names:
            return {names[node.name]: 1.0}
        case Name():
            raise node.place.error(_unknown(node.name, list(names)))
        case Constant(value=float(value)):
            return {None: value}
        case Parenthesised():
            return _sum(node.inner, names)
        case Signed():
            return _plus({}, _sum(node.operand, names), -1 if node.sign == "-" else 1)
        case Chain() if all(operator in ("+", "-", "*", "/") for operator, _ in node.rest):
            total = _sum(node.first, names)
            for operator, operand in node.rest:
                total = _operate(node, total, operator, _sum(operand, names))
            return total
    raise node.place.error(
        f"A hypothesis has sums and multiples of {listing(list(names), 12)}, and one =, < or >."
    )


def _operate(node: Node, left: Sum, operator: str, right: Sum) -> Sum:
    if operator in "+-":
        return _plus(left, right, 1 if operator == "+" else -1)
    if operator == "*" and set(left) == {None}:
        left, right = right, left
    if set(right) != {None} or (operator == "/" and not right[None]):
        raise node.place.error("A hypothesis must be linear: multiply and divide by numbers only.")
    return _plus({}, left, right[None] if operator == "*" else 1 / right[None])


def _plus(left: Sum, right: Sum, times: float) -> Sum:
    return left | {name: left.get(name, 0.0) + times * value for name, value in right.items()}


def _unknown(name: str, names: list[str]) -> str:
    return (
        f"There is no parameter {name!r}.{nearest(name, names[:2000])} There are "
        f"{listing(names, 20)}."
    )
