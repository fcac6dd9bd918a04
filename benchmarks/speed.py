"""Time ranef and its peers, from a table in memory to estimates and standard errors.

Each package has its own process. Peers are optional: glmm, mixedlm, gpboost and lifelines
from pip, and R's packages. The check value is the log-likelihood, or the end of a curve.
docs/benchmarks.md has the method and the figures.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
from workloads import WORKLOADS

R_PACKAGES = ("lme4", "glmmTMB", "ordinal", "survival", "coxme")
THREAD_LIMITS = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_NUM_THREADS",
)


def fit_ranef(workload, table):
    import ranef

    if workload.family == "kaplan_meier":
        return ranef.kaplan_meier(workload.formula, table).table()["estimate"].min()
    options = {"quadrature": 1, "zero_inflation": workload.zero_inflation}  # as peers do
    fit = ranef.fit(workload.formula, table, workload.family, **options)
    fit.coefficients()
    return fit.loglik


def fit_glmm(workload, table):
    import glmm

    family = workload.family.replace("neg", "negative")
    return glmm.fit(table, workload.formula, family, satterthwaite=False, anova_test="Wald").loglik


def fit_mixedlm(workload, table):
    import mixedlm

    fit = mixedlm.lmer(workload.formula, table)
    fit.vcov()
    return fit.logLik().value


def fit_gpboost(workload, table):
    """For counts_nb and the ratings, where it is the fastest peer."""
    import gpboost

    names = {"binomial": "bernoulli_logit", "negbinomial": "negative_binomial"}
    groups = table[workload.factors.split()].apply(lambda own: own.cat.codes)
    model = gpboost.GPModel(
        group_data=groups.to_numpy(), likelihood=names.get(workload.family, workload.family)
    )
    x = table.drop(columns=["y", *groups]).assign(one=1.0)
    model.fit(table["y"].to_numpy(float), x.to_numpy())
    model.get_coef(std_err=True)
    return -model.get_current_neg_log_likelihood()


def fit_lifelines(workload, table):
    import lifelines

    if workload.family == "kaplan_meier":
        curve = lifelines.KaplanMeierFitter().fit(table["time"], table["event"])
        return curve.survival_function_.iloc[-1, 0]
    fitter = lifelines.CoxPHFitter if workload.family == "cox" else lifelines.WeibullAFTFitter
    return fitter().fit(table, "time", "event").log_likelihood_


PYTHON_PACKAGES = {
    "lifelines": fit_lifelines,
    "ranef": fit_ranef,
    "glmm": fit_glmm,
    "mixedlm": fit_mixedlm,
    "gpboost": fit_gpboost,
}


def time_here(package, name, path):
    """The median of warm fits over a second, or the only fit of a slow model."""
    warnings.simplefilter("ignore")
    table, seconds = pd.read_parquet(path), []
    while not seconds or (seconds[0] < 20 and (len(seconds) < 3 or sum(seconds[1:]) < 1)):
        start = time.perf_counter()
        loglik = PYTHON_PACKAGES[package](WORKLOADS[name], table)
        seconds.append(time.perf_counter() - start)
    print(json.dumps([statistics.median(seconds[1:] or seconds), loglik, peak_megabytes()]))


def peak_megabytes():
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # macOS counts bytes
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024


def time_elsewhere(package, name, table, options):
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table"
        if package in R_PACKAGES:
            table.to_csv(path, index=False)
            script = Path(__file__).with_suffix(".R")
            model = workload.formula, workload.family, workload.zero_inflation or "~ 0"
            command = [options.rscript, script, package, path, *model]
        else:
            table.to_parquet(path)
            python = sys.executable if package == "ranef" else options.peer_python
            command = [python, __file__, "--here", package, name, path]
        environment = os.environ | dict.fromkeys(THREAD_LIMITS, str(options.threads))
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=options.limit
            )
        except subprocess.TimeoutExpired:
            return f"over {options.limit:g} s"
        except FileNotFoundError:
            return "not installed"
    if done.returncode:
        return "failed: " + done.stderr.strip().splitlines()[-1][:80]
    seconds, loglik, peak = json.loads(done.stdout.splitlines()[-1])
    return f"{seconds:9.4f} s {peak:6.0f} MB  check value {loglik:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--packages", nargs="+", default=["ranef"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="size of the simulated tables")
    parser.add_argument("--text", action="store_true", help="ids as text, not categoricals")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--limit", type=float, default=90, help="seconds for one package's run")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--here", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        time_here(*options.here)
        return
    for name in options.workloads:
        table = WORKLOADS[name].table(options.seed, options.scale, options.text)
        for package in options.packages:
            print(
                f"{name:18}{package:10}{time_elsewhere(package, name, table, options)}", flush=True
            )


if __name__ == "__main__":
    main()
