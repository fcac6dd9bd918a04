"""Time whole processes: the import, a command, and the first command, which compiles."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

FORMULA = "Reaction ~ Days + (Days | Subject)"
FIT = [sys.executable, "-m", "ranef", "fit", "sleepstudy", FORMULA]
SAMPLE = [sys.executable, "-m", "ranef", "sample", "sleepstudy", FORMULA]
NUTS = [*SAMPLE, "--family", "gamma"]


def seconds(command, **environment):
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript", help="of an R that has lmerTest")
    rscript = parser.parse_args().rscript
    commands = {"import ranef": [sys.executable, "-c", "import ranef"], "ranef fit": FIT}
    commands |= {"ranef sample": SAMPLE, "ranef sample, by NUTS": NUTS}
    if shutil.which(rscript):
        program = f"library(lmerTest); summary(lmer({FORMULA}, sleepstudy))"
        commands["Rscript with lmerTest"] = [rscript, "-e", program]
    for name, command in commands.items():
        print(f"{name:32}{statistics.median(seconds(command) for _ in range(7)):6.2f} s")
    for name in (name for name in commands if name.startswith("ranef")):
        with tempfile.TemporaryDirectory() as empty:
            print(f"first {name:26}{seconds(commands[name], NUMBA_CACHE_DIR=empty):6.2f} s")


if __name__ == "__main__":
    main()
