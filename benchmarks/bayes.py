"""Time a sampler with its defaults, from a table to a posterior, and count its effective draws.

    python benchmarks/bayes.py WORKLOAD [--loo] [--bambi]

Run it once to compile. Bambi, with nutpie, needs an environment of its own. Its time leaves out
compilation. It has no correlated effects, so only models without slopes compare.
"""

import argparse
import re
import resource
import time

from workloads import WORKLOADS


def clocked(work):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def by_ranef(workload, table, arguments):
    import ranef

    options = {"zero_inflation": workload.zero_inflation, "seed": arguments.seed}
    small = table.sample(min(len(table), 3000), random_state=0)
    ranef.sample(workload.formula, small, workload.family, **options)  # loads the kernels
    posterior, wall, cpu = clocked(
        lambda: ranef.sample(workload.formula, table, workload.family, **options)
    )
    if arguments.loo:
        print("{} in {:.1f} s".format(*clocked(posterior.loo)))
    return posterior.parameters()["ess_bulk"].min(), posterior.divergences, wall, cpu


def by_bambi(workload, table, arguments):
    import arviz
    import bambi
    import nutpie

    times, sample = [], nutpie.sample

    def timed(*given, **named):
        trace, *times[:] = clocked(lambda: sample(*given, **named))
        return trace

    nutpie.sample = timed
    formula = re.sub(r"cbind\((\w+), (\w+)\)", r"p(\1, \1 + \2)", workload.formula)
    binary = workload.family == "binomial" and formula == workload.formula
    model = bambi.Model(formula, table, family="bernoulli" if binary else workload.family)
    tree = model.fit(
        inference_method="nutpie", chains=4, cores=1, random_seed=arguments.seed, progressbar=False
    )
    names = [
        name for name in tree.posterior.data_vars if "|" not in name or name.endswith("_sigma")
    ]
    ess = min(float(own.min()) for own in arviz.ess(tree, var_names=names).data_vars.values())
    return ess, int(tree.sample_stats["diverging"].sum()), *times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--loo", action="store_true", help="time leave-one-out too")
    parser.add_argument("--bambi", action="store_true", help="time Bambi instead")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    table = (workload := WORKLOADS[arguments.workload]).table()
    ess, divergences, wall, cpu = (by_bambi if arguments.bambi else by_ranef)(
        workload, table, arguments
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{arguments.workload}: {len(table):,} rows, {wall:.3g} s, smallest ESS {ess:,.0f}, "
        f"{ess / cpu:,.0f} per CPU second, {divergences} divergences, peak {peak:,.0f} MB"
    )


if __name__ == "__main__":
    main()
