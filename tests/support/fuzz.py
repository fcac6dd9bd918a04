"""Seeded attempts to break the parsers and the loader. Each may raise RanefError, and no other."""

import io
import json
import tempfile
import warnings
import zipfile
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

import ranef
from ranef.design.expressions import FUNCTIONS
from ranef.posterior.distributions import ARGUMENTS

NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "1e-99", "1e99", "1e999", "9" * 30, "1000000", "TRUE"]
COLUMNS = ["x", "z", "f", "g", "h", "day", "flag", "one", "gap", "count", "`a b`", "y", "nothing"]
OPERATORS = ["+"] * 5 + [*"-*:/^|<", "||", "==", "**"]
KEYWORDS = ["df", "degree", "knots", "raw", "center", "scale", "intercept", "levels", "base"]
NOISE = [*"()`'\",~|=^:.\\%[]{}\0\n é字²\ud800", "c(", "Surv(", "offset(", "-", "1"]
RESPONSES = {
    "gaussian": ["y", "y", "log(y)", "f", "day", "cbind(y, x)"],
    "binomial": ["flag", "cbind(count, 9)", "f", "y > 3"],
    "poisson": ["count"],
    "ordinal": ["count"],
    "gamma": ["y"],
    "weibull": ["Surv(y, flag)", "Interval(y, y + gap^2)", "Surv(y / 2, y, flag)"],
    "cox": ["Surv(y, flag)", "Surv(y)"],
}
FAMILIES = {
    **dict.fromkeys(["gaussian", "gamma", "student"], "y"),
    **dict.fromkeys(["poisson", "negbinomial", "ordinal"], "count"),
    **dict.fromkeys(["weibull", "exponential", "lognormal", "loglogistic", "cox"], "Surv(y, flag)"),
    "binomial": "cbind(count, 3)",
    "beta": "share",
}
SIZES = [0.0, -1.0, 1e-300, 1e-160, 1e-40, 1e-12, 1e9, 1e15, 1e40, 1e160, 1e300]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2,
    10**6,
    10**30,
    1e-300,
    1e300,
    np.nan,
    np.inf,
    "",
    "x",
    [],
    {},
]


@cache
def table():
    random, rows = np.random.default_rng(0), np.arange(60)
    x, z = random.normal(size=(2, 60))
    columns = {
        "y": random.gamma(4, size=60),
        "x": x,
        "z": z**2,
        "f": random.choice([*"abc"], 60),
        "g": rows % 10,
        "h": [f"h{row // 10}" for row in rows],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows % 7, "D"),
        "flag": random.random(60) < 0.6,
        "one": 1.0,
        "gap": np.where(rows % 9, x * z, np.nan),
        "count": random.poisson(2, 60),
        "a b": z,
    }
    return pd.DataFrame(columns)


def expression(random, names, depth):
    def inner():
        return expression(random, names, depth - 1)

    match random.randrange(9) if depth else random.randrange(3):
        case 0 | 1:
            return random.choice(names)
        case 2:
            return random.choice([*names, *NUMBERS, "'a'"])
        case 3 | 4 | 5:
            return f"{inner()} {random.choice(OPERATORS)} {inner()}"
        case 6:
            return f"({inner()} {random.choice(['|', '|', '||', '+'])} {inner()})"
    more = [
        random.choice(["", f"{random.choice(KEYWORDS)} = "])
        + random.choice([*NUMBERS, "c(0.2, 1)", inner()])
        for _ in range(random.choice([0, 0, 1, 1, 2]))
    ]
    return f"{random.choice(FUNCTIONS)}({', '.join([inner(), *more])})"


def mistyped(random, text):
    """One in four texts has a slip, or a piece that repeats a thousand times."""
    start = random.randrange(len(text) + 1)
    end = start + random.randrange(4)
    changed = [random.choice(NOISE), "", text[start:end] * 1000, *[text[start:end]] * 9]
    return text[:start] + random.choice(changed) + text[end:]


def formula(random):
    family = random.choice(["gaussian", *RESPONSES])
    terms = [expression(random, COLUMNS, random.randrange(4)) for _ in range(random.randint(1, 2))]
    terms += random.choice([[], ["(1 | g)"], [f"({expression(random, COLUMNS, 1)} | h)"]])
    options = random.choice(
        [
            *[{}] * 7,
            {"dispersion": f"~ {expression(random, COLUMNS, 1)}"},
            {"zero_inflation": f"~ {expression(random, COLUMNS, 1)}"},
            {"residual": f"{random.choice(['ar1', 'cs', 'us'])}({random.choice(COLUMNS)} | g)"},
        ]
    )
    text = mistyped(random, f"{random.choice(RESPONSES[family])} ~ {' + '.join(terms)}")
    yield text, family, options
    if "residual" in options or random.random() < 0.9:
        use(ranef.fit(text, table(), family, **options))
    else:
        use(ranef.sample(text, table(), family, chains=1, draws=20, warmup=20, seed=0, **options))


def prior(random):
    names = ["Intercept", "x", "coef", "sd", "cor", "sigma", "shape", "sd(g: x)", "", "f[b]"]
    priors = {}
    for name in random.sample(names, random.randint(1, 2)):
        kind = random.choice(list(ARGUMENTS))
        numbers = ", ".join(random.choices([*NUMBERS, "nan", *"123"], k=len(ARGUMENTS[kind])))
        priors[name] = mistyped(random, f"{kind}({numbers}){random.choice(['', '', ' centred'])}")
    family, alone = random.choice(["gaussian", "gamma"]), random.random() < 0.3
    yield priors, family, alone
    options = {"chains": 1, "draws": 20, "warmup": 20, "seed": 0, "prior_only": alone}
    use(ranef.sample("y ~ x + f + (x | g)", table(), family, priors=priors, **options))


@cache
def asked(verb):
    return verb("y ~ x + f + (1 | g)", table())


def hypothesis(random):
    names = ["Intercept", "x", "f[b]", "f[c]", "`f[b]`", "sigma", "sd(g: Intercept)", "f", "2"]
    sides = [expression(random, names, random.randrange(3)) for _ in range(2)]
    text = mistyped(random, random.choice([" = ", " > ", " < ", " == ", " + "]).join(sides))
    yield text
    if random.random() < 0.5:
        asked(ranef.sample).hypothesis(text)
    else:
        asked(ranef.fit).hypothesis([text, "x = 1"], joint=random.random() < 0.5)


def saved_model(random):
    """The zip's checksums stop damaged bytes, so this changes a part and packs it again."""
    source = random.choice(sorted((Path(__file__).parents[1] / "saved").glob("*.ranef")))
    with zipfile.ZipFile(source) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    if random.random() < 0.6:
        name, manifest = "model.json", json.loads(parts["model.json"])
        change = alter_json(random, manifest)
        parts[name] = json.dumps(manifest).encode()
    else:
        change, parts[name] = alter_bytes(random, parts[name := random.choice(list(parts))])
    yield source.name, name, change
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, own in parts.items():
            archive.writestr(name, own)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model.ranef").write_bytes(content.getvalue())
        with np.errstate(all="ignore"):  # a file may hold any finite number
            use(ranef.load(path))


def alter_json(random, node):
    key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and random.random() < 0.8:
        return key, *alter_json(random, node[key])
    if random.random() < 0.15:
        del node[key]
        return key, "deleted"
    nearby = [node[key] + 1, -node[key]] * 3 if isinstance(node[key], int | float) else []
    words = [*RESPONSES, "REML", "ML", "log", "text", "date"] * isinstance(node[key], str)
    node[key] = random.choice([*ODD_VALUES, *nearby, *words])
    return key, node[key]


def alter_bytes(random, content):
    place = random.randrange(len(content) // 8 + 1) * 8
    number = np.float64(random.choice([0, -1, 1e-300, 1e300, np.nan, np.inf])).tobytes()
    changes = {
        "cut": content[:place],
        "doubled": content * 2,
        "zeroed": bytes(len(content)),
        "reversed": content[::-1],
        f"{number} at {place}": (content[:place] + number + content[place + 8 :])[: len(content)],
    }
    return random.choice([*changes.items(), *[*changes.items()][-1:] * 3])


def values(random):
    """A small table with one column in absurd units, or with one absurd cell."""
    family = random.choice(list(FAMILIES))
    data = table()[: random.choice([60, 60, 60, 21, 12, 3, 1])].assign(
        share=lambda own: own["y"] / (own["y"] + 4), w=1.0
    )
    name, size = random.choice(["x", "y", "y", "count", "w"]), random.choice(SIZES)
    column = data[name].astype(float)
    changes = {
        "times": column * size,
        "plus": column + size,
        "all": size,
        "one": column.mask(data.index == 0, size),
    }
    how, verb = random.choice(list(changes)), random.choice(["fit", "fit", "sample"])
    text = f"{FAMILIES[family]} ~ x + {random.choice(['(1 | g)', '(x | g)', 'f'])}"
    yield verb, text, family, len(data), name, how, size
    options = {"chains": 1, "draws": 20, "warmup": 20, "seed": 0} if verb == "sample" else {}
    data[name] = changes[how]
    use(getattr(ranef, verb)(text, data, family, weights="w" if name == "w" else None, **options))


def use(model):
    repr(model)
    model.predict()
    model.group_effects()


KINDS = {kind.__name__: kind for kind in (formula, prior, hypothesis, saved_model, values)}


def attempt(kind, seed):
    """Whether the input was accepted. Each kind yields its input, and then hands it to ranef."""
    steps = KINDS[kind](Random(seed))
    given = next(steps)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ranef.RanefWarning)
            next(steps, None)
    except ranef.RanefError:
        return False
    except Exception as error:
        error.add_note(f"{kind} {seed}: {ascii(given)[:300]}")
        raise
    return True
