"""How often 95% intervals cover the true coefficients, in small unbalanced designs.

    python benchmarks/coverage_study.py [--designs 2000]

Each design has 5 to 12 groups of 2 to 10 rows, a treatment given by group, and a covariate. A third
have varying slopes too, and a third a crossed factor. The groups' sd is 0.3 to 2 times the
residual's.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import ranef

TERMS = ("(1 | g)", "(x | g)", "(1 | g) + (1 | h)")


def coverage(designs, seed=0):
    """A row for each design and coefficient, whose true values are all zero."""
    random, rows = np.random.default_rng(seed), []
    for number in range(designs):
        kind, count = number % 3, random.integers(5, 13)
        g = np.arange(count).repeat(random.integers(2 + 2 * (kind == 1), 11, count))
        x, h = (
            random.normal(size=g.size) + random.normal(size=count)[g],
            random.integers(4, size=g.size),
        )
        level, slope, other = random.uniform(0.3, 2, (3, 1)) * random.normal(size=(3, count))
        y = (
            level[g]
            + (kind == 1) * slope[g] * x / 2
            + (kind == 2) * other[h]
            + random.normal(size=g.size)
        )
        data = {"y": y, "x": x, "arm": g % 2, "g": g, "h": h}
        with warnings.catch_warnings(action="ignore", category=ranef.RanefWarning):
            fit = ranef.fit(f"y ~ arm + x + {TERMS[kind]}", data)
        tables = {df: fit.coefficients(df=df) for df in ("satterthwaite", "kenward-roger")}
        covered = {df: own["conf_low"] * own["conf_high"] < 0 for df, own in tables.items()}
        rows.append(
            pd.DataFrame({"groups": TERMS[kind], "term": ["Intercept", "arm", "x"], **covered})
        )
    return pd.concat(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--designs", type=int, default=2000)
    table = coverage(parser.parse_args().designs)
    for means in (table.groupby(["groups", "term"]).mean(), table.mean(numeric_only=True)):
        print((100 * means).round(1).to_string())


if __name__ == "__main__":
    main()
