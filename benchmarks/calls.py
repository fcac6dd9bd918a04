"""Time every public call on the untuned designs, at a size and at ten times that size.

Each model has its own process, on one thread. With --rscript, R's nearest call runs beside it.
Prints a CSV row for each call that applies. One that overruns takes inf seconds.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import untuned
from speed import THREAD_LIMITS

REFITS = 100
SETS = {
    "answers": [
        "repr(m)",
        "m.coefficients()",
        "m.vcov()",
        "m.variances()",
        "m.correlations()",
        "m.anova()",
        "m.group_effects()",
        "m.group_effects(total=True)",
        "m.predict(data, 'link')",
        "m.predict(data)",
        "m.predict(data, groups='average')",
        "m.predict(data[:1000], 'observation')",
        "m.predict(data[:1000], 'median')",
        "m.survival(data[:1000], [100, 365])",
        "m.hazard(data[:1000], [100, 365])",
        "m.restricted_mean(data[:1000], 365)",
        "m.concordance",
        "m.baseline_hazard()",
        "m.proportional_hazards()",
        "m.residuals()",
        "m.simulate(10, 0)",
        "m.means('arm')",
        "m.contrasts('arm')",
        "m.means('site')",
        "m.contrasts('site')",
        "m.slopes('x', by='arm')",
        "m.hypothesis('x = 0.4')",
        "m.icc()",
        "m.r2()",
        "m.accuracy()",
        "m.loo()",
        "m.save(folder / 'm.ranef')",
        "ranef.load(folder / 'm.ranef')",
    ],
    "refits": [
        "m.coefficients(df='kenward-roger')",
        "m.variances(interval='profile')",
        f"m.bootstrap({REFITS})",
        "m.group_tests()",
        f"ranef.power(m, 'x', simulations={REFITS})",
        "m.kfold(3)",
    ],
    "documents": [
        "m.check()",
        "repr(m.explain())",
        *(
            f"m.plot({kind!r}).savefig(folder / 'plot.png')"
            for kind in ("coefficients", "effects", "groups", "curves", "means", "residuals")
        ),
        *(
            f"m.plot({kind!r}).savefig(folder / 'plot.png')"
            for kind in ("qq", "predictive_check", "pooling", "diagram", "survival", "trace")
        ),
        "m.report(folder / 'report.html')",
    ],
}
FOR_FITS = SETS["refits"][:2]


def overdue(*_):
    raise TimeoutError


def timed(call, names, limit):
    """A quick call is run twice, and on a new model, so that neither loading nor a memo counts."""
    import ranef

    for _ in range(2):
        if "saved" in names:
            names["m"] = names["saved"]()
        signal.alarm(limit)
        start = time.perf_counter()
        try:
            names["found"] = eval(call, names)
        except ranef.RanefError, AttributeError:
            return None
        except TimeoutError:
            return float("inf")
        finally:
            signal.alarm(0)
        if (seconds := time.perf_counter() - start) > limit / 5:
            break
    return seconds


def time_here(options, design, family, rows):
    import polars

    import ranef

    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, overdue)
    data, formula = untuned.table(design, family, rows), untuned.formula(design, family)
    first = f"ranef.{options.verb}(formula, %s, family{', seed=1' * (options.verb == 'sample')})"
    with tempfile.TemporaryDirectory() as folder:
        names = {"ranef": ranef, "data": data, "formula": formula, "family": family}
        names |= {"folder": Path(folder), "frame": polars.from_pandas(data)}
        for source in ["frame"] * (options.verb == "fit" and design == "text") + ["data"]:
            seconds = timed(first % source, names, 3 * options.limit)
            print(json.dumps([f"{options.verb} {source}", seconds]), flush=True)
        if seconds in (None, float("inf")):
            return
        names["found"].save(path := Path(folder, "first.ranef"))
        names["saved"] = lambda: ranef.load(path)
        calls = [call for name in options.sets for call in SETS[name]]
        for call in (own for own in calls if options.verb == "fit" or own not in FOR_FITS):
            print(json.dumps([call, timed(call, names, options.limit)]), flush=True)


def lines_of(command):
    done = subprocess.run(
        command, env=os.environ | dict.fromkeys(THREAD_LIMITS, "1"), stdout=subprocess.PIPE
    )
    return dict(json.loads(line) for line in done.stdout.splitlines() if line.startswith(b'["'))


def time_in_r(options, design, family, rows):
    with tempfile.NamedTemporaryFile() as file:
        untuned.table(design, family, rows).to_csv(file.name, index=False)
        model = untuned.formula(design, family), family, str(options.limit)
        return lines_of([options.rscript, Path(__file__).with_suffix(".R"), file.name, *model])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verb", choices=["fit", "sample"], default="fit")
    parser.add_argument("--designs", nargs="+", default=list(untuned.DESIGNS))
    parser.add_argument("--families", nargs="+", default=untuned.FAMILIES)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--limit", type=int, default=20, help="seconds for a call")
    parser.add_argument("--rscript")
    parser.add_argument("--here", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        time_here(options, *options.here[:2], int(options.here[2]))
        return
    print("design,family,rows,call,seconds,in_r")
    for design, family, rows in product(options.designs, options.families, options.rows):
        ours = lines_of([sys.executable, *sys.argv, "--here", design, family, str(rows)])
        theirs = time_in_r(options, design, family, rows) if options.rscript else {}
        for call, seconds in ours.items():
            if seconds is not None:
                cells = design, family, rows, f'"{call}"', f"{seconds:.4g}", theirs.get(call, "")
                print(*cells, sep=",", flush=True)


if __name__ == "__main__":
    main()
