"""Time and peak memory of each path for large problems, at a size and at ten times that size.

Every run has its own process, which first makes a small run so that nothing compiles in the timed
one. Peak memory is that whole process, with any table that it holds.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from speed import peak_megabytes
from workloads import WORKLOADS

import ranef

CROSSED = "y ~ 1 + (1 | user) + (1 | item)"
GROUPS, PART = 100_000, 1_000_000


def crossed(size):
    """At size 1, ten million rows of 100,000 users by 20,000 items."""
    random, rows, counts = np.random.default_rng(0), round(1e7 * size), (1e5, 2e4)
    user, item = (random.integers(round(own * size), size=rows, dtype=np.int32) for own in counts)
    mean = sum(random.normal(0, 0.5, own.max() + 1)[own] for own in (user, item))
    return pd.DataFrame({"user": user, "item": item, "y": random.normal(mean)})


def iterative(size, family="gaussian"):
    table = crossed(size)
    table = table if family == "gaussian" else table.assign(y=table["y"] > 0)

    def run():
        fit = ranef.fit(CROSSED, table, family, solver="iterative")
        fit.coefficients()
        return f"{fit.nobs:,} rows, {fit._estimate.optimum.probing}"

    return run


def gibbs(size):
    table = WORKLOADS["ratings"].table(scale=10 * size)

    def run():
        found = ranef.sample(CROSSED, table, seed=1).parameters()
        return f"{len(table):,} rows, ESS {found[['ess_bulk', 'ess_tail']].min().min():,.0f}"

    return run


def write_parts(folder, size):
    random = np.random.default_rng(0)
    level, slope = random.normal(size=(2, GROUPS))
    for number in range(max(round(100 * size), 1)):
        g, x = random.integers(GROUPS, size=PART), random.normal(size=PART)
        y = random.normal(level[g] + (1 + slope[g] / 2) * x)
        pd.DataFrame({"g": g, "x": x, "y": y}).to_parquet(folder / f"{number}.parquet")


def streamed(folder, kind):
    if kind == "polars":
        import polars as pl

        folder = pl.scan_parquet(folder)
    elif kind == "dask":
        import dask.dataframe as dd

        folder = dd.read_parquet(folder)

    def run():
        fit = ranef.fit("y ~ x + (x | g)", folder)
        fit.coefficients()
        return f"{fit.nobs:,} rows, {type(fit).__name__}"

    return run


def on_cluster(work):
    """Two workers of one thread each, which have done the work once before."""
    from distributed import Client

    with (
        Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client,
        ranef.using(client),
    ):
        work()
        line = timed(work)
        return f"{line}, each worker {max(client.run(peak_megabytes).values()):,.0f} MB"


def bootstrap(size):
    def run():
        fit = ranef.fit(
            "correct ~ trial + (1 | learner)", ranef.datasets.load("learning"), "binomial"
        )
        return f"{len(fit.bootstrap(round(10_000 * size))):,} refits"

    return run


def agreement():
    """The iterative fits of the ratings beside the exact ones."""
    for name in ("ratings", "ratings_binary"):
        table, family = WORKLOADS[name].table(), WORKLOADS[name].family
        fits = [ranef.fit(CROSSED, table, family, solver=own) for own in ("auto", "exact")]
        ours, exact = (fit.coefficients() for fit in fits)
        by_coefficient = abs(ours["estimate"] - exact["estimate"]) / exact["std_error"]
        # A variance's standard error is at least what it would be if the effects were seen.
        ratios = fits[0].variances()["variance"] / fits[1].variances()["variance"]
        by_variance = abs(ratios[:2] - 1) * np.sqrt(
            table[["user", "item"]].nunique().to_numpy() / 2
        )
        print(
            f"{name:16}{fits[0].solver}: off by {by_coefficient.max():.4f} standard errors in the "
            f"intercept, {by_variance.max():.4f} in a variance, and "
            f"{fits[0].loglik - fits[1].loglik:.3f} in the log-likelihood"
        )


def timed(work):
    start, found = time.perf_counter(), work()
    return f"{time.perf_counter() - start:7.1f} s {peak_megabytes():7,.0f} MB  {found}"


def measure(path, size, folder):
    in_memory = {
        "iterative": iterative,
        "iterative-binary": lambda own: iterative(own, "binomial"),
        "gibbs": gibbs,
        "bootstrap": bootstrap,
    }
    kind, _, cluster = path.partition("+")
    if kind in in_memory:
        in_memory[kind](0.01)()
        work = in_memory[kind](size)
    else:
        ranef.fit("Reaction ~ Days + (Days | Subject)", ranef.datasets.load("sleepstudy")).summary()
        work = streamed(folder, kind)
    print(f"{path:20}{on_cluster(work) if cluster else timed(work)}", flush=True)


STREAMS = ("folder", "polars", "dask", "folder+cluster")
PATHS = ("iterative", "iterative-binary", "gibbs", *STREAMS, "bootstrap", "bootstrap+cluster")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", default=[*PATHS, "agreement"])
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        measure(options.paths[0], float(options.here[0]), options.here[1])
        return
    for size in (0.1, 1.0):
        with tempfile.TemporaryDirectory() as folder:
            if set(STREAMS) & set(options.paths):
                write_parts(Path(folder), size)
            for path in (own for own in options.paths if own in PATHS):
                command = [sys.executable, __file__, path, "--here", str(size), folder]
                subprocess.run(command, check=True)
    if "agreement" in options.paths:
        agreement()


if __name__ == "__main__":
    main()
