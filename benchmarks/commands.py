"""Time every command as a whole process, on a CSV file of an untuned design at two sizes."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import untuned

COMMANDS = [
    "fit data.csv {model} --save m.ranef",
    "fit data.csv {smaller} --save s.ranef",
    "fit-each data.csv {smaller} --by arm",
    "kaplan-meier data.csv 'Surv(y, event) ~ arm'",
    "predict m.ranef data.csv",
    "compare s.ranef m.ranef",
    "means m.ranef arm",
    "contrasts m.ranef arm",
    "slopes m.ranef x",
    "hypothesis m.ranef 'x = 0.4'",
    "group-tests m.ranef",
    "icc m.ranef",
    "check m.ranef",
    "explain m.ranef",
    "power m.ranef x --simulations 100",
    "plot m.ranef effects plot.png",
    "report m.ranef report.html",
    "table s.ranef m.ranef",
    "sample data.csv {model} --seed 1",
]


def seconds(command, folder, limit):
    """A dash if the command does not apply to this family."""
    start = time.perf_counter()
    try:
        arguments = [sys.executable, "-m", "ranef", *shlex.split(command)]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return f">{limit}"
    if b"ranef: compiling" in done.stderr:
        return seconds(command, folder, limit)
    return "-" if done.returncode else f"{time.perf_counter() - start:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=untuned.FAMILIES)
    parser.add_argument("--design", choices=untuned.DESIGNS, default="text")
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--limit", type=int, default=60, help="seconds for a command")
    options = parser.parse_args()
    formula = untuned.formula(options.design, options.family)
    models = {"model": formula, "smaller": formula.replace(" + arm", "")}
    models = {name: f"'{own}' --family {options.family}" for name, own in models.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(rows)) for rows in options.rows]
        for folder, rows in zip(folders, options.rows, strict=True):
            folder.mkdir()
            table = untuned.table(options.design, options.family, rows)
            table.to_csv(folder / "data.csv", index=False)
        for command in COMMANDS:
            times = [seconds(command.format(**models), own, options.limit) for own in folders]
            print(f"{command:48}", *(f"{own:>7}" for own in times), flush=True)


if __name__ == "__main__":
    main()
