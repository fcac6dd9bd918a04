"""Time the page in Chromium: PYTHONPATH=tests python benchmarks/page.py"""

import argparse
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import untuned
from support.launch import browsing, serving

from ranef.datasets import load

CHOOSING = 5
"""The seconds that a quick user takes to fill the slots."""
PATIENCE = 300


def seconds(act, sign):
    """Until the sign appears. Playwright's own wait looks only twice a second."""
    start = time.perf_counter()
    act()
    while not sign.count():
        if time.perf_counter() - start > PATIENCE:
            raise TimeoutError
        time.sleep(0.05)
    return time.perf_counter() - start


def large_file(path):
    random, rows = np.random.default_rng(0), 1_150_000
    table = pd.DataFrame(random.normal(size=(rows, 8)).round(5)).add_prefix("x")
    ids = pd.Series(random.integers(50_000, size=rows)).map("pupil {}".format)
    table.assign(id=ids, arm=random.choice(["treated", "control"], rows)).to_csv(path, index=False)


def time_model(page, path, formula, family, bayes):
    """From Run to the first table, and to the whole report."""
    page.locator("input[type=file]").set_input_files(path)
    page.get_by_role("link", name="Build the model").click()
    page.get_by_label("Formula").fill(formula)
    page.get_by_label("Family").select_option(family)
    if bayes:
        page.get_by_role("button", name="Bayes", exact=True).click()
    time.sleep(CHOOSING)
    table = seconds(page.get_by_role("button", name="Run").click, page.locator(".summary table"))
    methods = page.frame_locator("iframe").get_by_role("heading", name="Methods")
    return table, table + seconds(lambda: None, methods)


def time_preview(page, path):
    choose = page.locator("input[type=file]").set_input_files
    return [seconds(lambda: choose(path), page.get_by_text("The first rows"))]


def report(browser, launches, name, measure, *arguments):
    times = []
    for _ in range(launches):
        with tempfile.TemporaryDirectory() as folder, serving(folder) as server:
            page = browser.new_page()
            page.goto(server.address)
            times.append(measure(page, *arguments))
            page.close()
    print(f"{name:28}", *(f"{own:6.2f} s" for own in np.median(times, 0)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "families", nargs="*", help="for `text`; without any, sleepstudy and a preview"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 50_000])
    parser.add_argument("--bayes", action="store_true")
    parser.add_argument("--launches", type=int, default=3, help="to take the median of")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, browsing() as browser:
        path, show = Path(scratch, "data.csv"), partial(report, browser, options.launches)
        for family, rows in product(options.families, options.rows):
            untuned.table("text", family, rows).to_csv(path, index=False)
            model = untuned.formula("text", family), family, options.bayes
            show(f"{family}, {rows:,} rows", time_model, path, *model)
        if not options.families:
            load("sleepstudy").to_csv(path, index=False)
            model = "Reaction ~ Days + (Days | Subject)", "gaussian", options.bayes
            show("sleepstudy", time_model, path, *model)
            large_file(path)
            show(f"A preview of {path.stat().st_size / 1e6:.0f} MB", time_preview, path)


if __name__ == "__main__":
    main()
