"""The formula language. Expected terms and columns are those of R's terms() and model.matrix()."""

import numpy as np
import pandas as pd
import pytest

import ranef
from ranef.formula.terms import read_formula, term_name


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a * b * c", "Intercept a b c a:b a:c b:c a:b:c"),
        ("(a + b + c)^2 - a:c", "Intercept a b c a:b b:c"),
        ("b:a + a + b + a:b", "Intercept a b b:a"),
        ("a/b/c", "Intercept a a:b a:b:c"),
        ("(a + b)/c", "Intercept a b a:b:c"),
        ("a/(b + c)", "Intercept a a:b a:c"),
        ("(a + b):(c + d)", "Intercept a:c a:d b:c b:d"),
        ("a - 1", "a"),
        ("-1 + a", "a"),
        ("0 + a + 1", "Intercept a"),
        ("a:a + offset(t)", "Intercept a"),
        ("I(a**2)+log( b/2 )", "Intercept I(a^2) log(b/2)"),
        ("体重 * उम्र + a.b_1 + 2nd", "Intercept 体重 उम्र a.b_1 2nd 体重:उम्र"),
    ],
)
def test_expansion(right, terms):
    assert [term_name(term) for term in read_formula(f"y ~ {right}").fixed] == terms.split()


def test_group_terms():
    found = read_formula("y ~ (x | a/b) + (0 + x || c:d)").group_terms
    assert [([term_name(t) for t in g.terms], term_name(g.group), g.correlated) for g in found] == [
        (["Intercept", "x"], "a", True),
        (["Intercept", "x"], "a:b", True),
        (["x"], "c:d", False),
    ]


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    factors = {"a": random.choice(["p", "q"], 60), "b": random.choice(["u", "v", "w"], 60)}
    return pd.DataFrame({"y": random.normal(size=60), "x": random.uniform(1, 2, 60), **factors})


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("a * b", "Intercept a[q] b[v] b[w] a[q]:b[v] a[q]:b[w]"),
        ("0 + x + a + b", "x a[p] a[q] b[v] b[w]"),
        ("a/b", "Intercept a[q] a[p]:b[v] a[q]:b[v] a[p]:b[w] a[q]:b[w]"),
        ("a:x", "Intercept a[p]:x a[q]:x"),
        ("x + a:x", "Intercept x x:a[q]"),
        ("I(x > 1.5) + I(b == 'u')", "Intercept I(x~>~1.5)[True] I(b~==~'u')[True]"),
        ("poly(x, 2)", "Intercept poly(x,~2)[1] poly(x,~2)[2]"),
    ],
)
def test_coding(table, right, names):
    expected = [name.replace("~", " ") for name in names.split()]
    assert ranef.fit(f"y ~ {right}", table).coefficients()["term"].tolist() == expected


def test_arithmetic_has_rs_precedence(table):
    expected = table.assign(
        z=-(table["x"] ** 2) + 2 ** -table["x"] / 3 * 2 - 2 ** (table["x"] ** 2)
    )
    fit = ranef.fit("y ~ I(-x^2 + 2^-x / 3 * 2 - 2^x^2)", table)
    assert fit.loglik == pytest.approx(ranef.fit("y ~ z", expected).loglik)


@pytest.mark.parametrize(
    ("formula", "marked", "message"),
    [
        ("y ~ x + (1 | a", "(", "never closed"),
        ("y ~ x + + ", "", "missing here"),
        ("y ~ x a", "a", "operator"),
        ("y ~ x)", ")", "closes nothing"),
        ("y ~ x + 1 | a", "x + 1 | a", "needs parentheses"),
        ("y ~ x + (1 | a):b", "(1 | a):b", "only be added"),
        ("y ~ (1 | 1)", "1", "grouping column"),
        ("y ~ (0 | a)", "0", "Nothing varies"),
        ("y ~ x^2", "x^2", r"Write I\(x\^2\)"),
        ("y ~ 2 * x", "2", "inside I"),
        ("y ~ x + y", "y", "is the response"),
        ("y ~ lgo(x)", "lgo(x)", "Did you mean 'log'"),
        ("y ~ x + __import__('os')", "__import__('os')", "no function"),
        ("y ~ x$z", "$", "no meaning"),
        ("y ~ `x", "`", "never closed"),
        ("y ~ poly(x, dgree = 2)", "poly(x, dgree = 2)", "'degree'"),
        ("y ~ poly(x, 0.5)", "poly(x, 0.5)", "whole number"),
        ("y ~ ns(x, knots = c(7))", "ns(x, knots = c(7))", "strictly between"),
        ("y ~ (1 | a) + (x | a)", "x | a", "more than one term"),
        ("~ x", "~", "needs a response"),
    ],
)
def test_errors_point_at_the_place(table, formula, marked, message):
    with pytest.raises(ranef.FormulaError, match=message) as caught:
        ranef.fit(formula, table)
    *_, line, pointer = str(caught.value).split("\n")
    assert line[pointer.index("^") : len(pointer)] == marked


def test_the_pointer_allows_for_wide_characters():
    with pytest.raises(ranef.FormulaError, match=r"Type '\(' instead") as caught:
        read_formula("长势 ~ \uff081 | g)")
    assert str(caught.value).endswith("\n" + " " * 11 + "^^")


@pytest.mark.parametrize(
    "right",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 5000 + "x",
        "x^" * 5000 + "2",
        "*".join(f"x{n}" for n in range(40)),
        f"({'+'.join(f'x{n}' for n in range(3000))})^9",
        "x+" * 60_000 + "x",
    ],
    ids=["parentheses", "signs", "powers", "products", "power", "length"],
)
def test_limits(right):
    with pytest.raises(ranef.FormulaError, match=r"more than|limit"):
        read_formula(f"y ~ {right}")


def test_a_long_sum_is_not_deep():
    assert len(read_formula("y ~ " + " + ".join(f"x{n}" for n in range(3000))).fixed) == 3001


@pytest.mark.filterwarnings("ignore::ranef.RanefWarning")
def test_random_formulas_fit_or_raise_our_error(table):
    random = np.random.default_rng(0)
    atoms = ["x", "x", "a", "b", "y", "1", "0", "2", "TRUE", "'p'", "1e999"]
    functions = ["", "", "I", "log", "exp", "factor", "scale", "poly", "ns", "bs", "offset", "c"]
    joints = ["+", "+", "+", "-", "*", ":", "/", "^", "|", "||", ",", ">", "==", ", df ="]

    def expression(depth):
        draw = random.random()
        if depth == 0 or draw < 0.2:
            return random.choice(atoms)
        if draw < 0.55:
            return f"{random.choice(functions)}({expression(depth - 1)})"
        return f"{expression(depth - 1)} {random.choice(joints)} {expression(depth - 1)}"

    fitted = 0
    for _ in range(3000):
        try:
            fit = ranef.fit(
                f"{'y' if random.random() < 0.8 else expression(2)} ~ {expression(4)}", table
            )
            assert str(fit.summary(anova=3))
            assert len(fit.predict(table.head(3))) == 3
            fitted += 1
        except ranef.RanefError:
            pass
    assert fitted > 200
