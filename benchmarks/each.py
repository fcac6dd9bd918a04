"""Time fit_each beside a loop over glmm, if that is installed. Both give Satterthwaite's tests."""

import importlib.util
import os
import time
import tracemalloc
import warnings

os.environ |= {f"{name}_NUM_THREADS": "1" for name in ("NUMBA", "OMP", "OPENBLAS", "RAYON")}

import numpy as np
import pandas as pd

import ranef

ROWS, LOOPED = 200, 1_000
CASES = {
    "40 equal groups": ("~ x + arm + (1 | g)", 0.0),
    "5% of each outcome missing": ("~ x + arm + (1 | g)", 0.05),
    "crossed with 8 batches": ("~ x + arm + (1 | g) + (1 | batch)", 0.0),
    "crossed with 8 very unequal batches": ("~ x + arm + (1 | g) + (1 | plate)", 0.0),
    "correlated slopes": ("~ x + arm + (x | g)", 0.0),
}


def table(count, gaps):
    """Each outcome has its own sds, some of them near zero."""
    random, group = np.random.default_rng(0), np.arange(ROWS) // 5
    x, batch = random.normal(size=ROWS), random.integers(8, size=ROWS)
    sds = random.uniform(0, [[[1.5]], [[0.7]], [[0.7]]], (3, count, 1))
    levels, slopes, batches = sds * random.normal(size=(3, count, 40))
    y = (
        levels[:, group]
        + slopes[:, group] * x
        + batches[:, batch]
        + random.normal(size=(count, ROWS))
    )
    y[random.random(y.shape) < gaps] = np.nan
    labels = {
        "g": group,
        "batch": batch,
        "plate": np.maximum(batch - np.arange(ROWS) % 8, 0),
        "arm": group % 2,
    }
    design = pd.DataFrame(labels).astype(str).astype("category").assign(x=x)
    return design, pd.DataFrame(y.T).add_prefix("y")


def ours(formula, design, outcomes):
    data, start = pd.concat([design, outcomes], axis=1), time.perf_counter()
    ranef.fit_each(formula, data, outcomes="y*")
    return time.perf_counter() - start


def peak(*arguments):
    tracemalloc.start()
    ours(*arguments)
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size / 1e6


def looped(formula, design, outcomes):
    """Scaled up from the first outcomes. Making each one's table is not timed."""
    import glmm

    tables = [design.assign(y=outcomes[name]).dropna() for name in outcomes.columns[:LOOPED]]
    start = time.perf_counter()
    for own in tables:
        glmm.fit(own, f"y {formula}", "gaussian", satterthwaite=True)
    return (time.perf_counter() - start) * outcomes.shape[1] / LOOPED


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, (formula, gaps) in CASES.items():
        ours(formula, *table(50, gaps))
        seconds = ours(formula, *(data := table(20_000, gaps)))
        peer = looped(formula, *data) if importlib.util.find_spec("glmm") else np.nan
        print(f"{name:38}{seconds:7.2f} s   glmm {peer:6.1f} s {peer / seconds:6.1f}x")
    formula = CASES["40 equal groups"][0]
    for count in (20_000, 200_000):
        data = table(count, 0.0)
        print(f"{count:>8,} outcomes{ours(formula, *data):7.2f} s{peak(formula, *data):7.0f} MB")
