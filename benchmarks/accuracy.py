"""Hold fits of many random models to calculations that share no code with ranef."""

import argparse
import sys
from pathlib import Path

import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import designs, generalized

KINDS = {"linear": (designs, 500), "generalized": (generalized, 300)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int)
    options = parser.parse_args()
    cases, count = KINDS[options.kind]
    seeds = range(options.first, options.first + (options.count or count))
    found = pd.DataFrame([cases.disagreement(cases.random_case(seed)) for seed in seeds], seeds)
    failed = found[~found.le(pd.Series(cases.LIMITS)).all(axis=1)]
    print(pd.DataFrame({"largest": found.max(), "limit": cases.LIMITS}))
    print(f"{len(found) - len(failed)} passed, {len(failed)} failed")
    if len(failed):
        sys.exit(failed.to_string())


if __name__ == "__main__":
    main()
