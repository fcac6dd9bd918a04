"""Time the page in Chromium: PYTHONPATH=tests python benchmarks/page.py [FAMILY]..."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import untuned
from support.launch import browsing, serving

from ranef.datasets import load

CHOOSING = 5
"""The seconds that a quick user takes to fill the slots."""


def seconds(act, wait):
    start = time.perf_counter()
    act()
    wait()
    return time.perf_counter() - start


def large_file(path):
    random, rows = np.random.default_rng(0), 1_150_000
    table = pd.DataFrame(random.normal(size=(rows, 8)).round(5)).add_prefix("x")
    ids = pd.Series(random.integers(50_000, size=rows)).map("pupil {}".format)
    table.assign(id=ids, arm=random.choice(["treated", "control"], rows)).to_csv(path, index=False)


def time_model(page, path, formula, family):
    """From Run to the first table, and to the whole report."""
    page.locator("input[type=file]").set_input_files(path)
    page.get_by_role("link", name="Build the model").click()
    page.get_by_label("Formula").fill(formula)
    page.get_by_label("Family").select_option(family)
    time.sleep(CHOOSING)
    table = seconds(
        page.get_by_role("button", name="Run").click, page.locator(".summary table").first.wait_for
    )
    methods = page.frame_locator("iframe").get_by_role("heading", name="Methods")
    return table, table + seconds(lambda: None, methods.wait_for)


def time_preview(page, path):
    choose = page.locator("input[type=file]").set_input_files
    return [seconds(lambda: choose(path), page.get_by_text("The first rows").wait_for)]


def report(name, browser, measure, *arguments):
    """The median of three launches."""
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder, serving(folder) as server:
            page = browser.new_page()
            page.set_default_timeout(120_000)
            page.goto(server.address)
            times.append(measure(page, *arguments))
            page.close()
    print(f"{name:28}", *(f"{own:6.2f} s" for own in np.median(times, 0)), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, browsing() as browser:
        load("sleepstudy").to_csv(path := Path(scratch, "data.csv"), index=False)
        sleep = "Reaction ~ Days + (Days | Subject)"
        report("sleepstudy", browser, time_model, path, sleep, "gaussian")
        for family in sys.argv[1:]:
            untuned.table("text", family, 50_000).to_csv(path, index=False)
            report(family, browser, time_model, path, untuned.formula("text", family), family)
        large_file(path)
        report(f"A preview of {path.stat().st_size / 1e6:.0f} MB", browser, time_preview, path)
