"""Hold fits of many random designs to dense algebra and a general optimiser."""

import argparse
import sys
from pathlib import Path

import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.designs import LIMITS, disagreement, random_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    seeds = range(parser.parse_args().count)
    found = pd.DataFrame([disagreement(random_case(seed)) for seed in seeds])
    failed = found[~found.le(pd.Series(LIMITS)).all(axis=1)]
    print(pd.DataFrame({"largest": found.max(), "limit": LIMITS}))
    print(f"{len(found) - len(failed)} passed, {len(failed)} failed")
    if len(failed):
        sys.exit(failed.to_string())


if __name__ == "__main__":
    main()
