"""Time the page in Chromium: PYTHONPATH=tests python benchmarks/page.py."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from support.launch import browsing, serving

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


def one_launch(folder, browser, path):
    with serving(folder) as server:
        page = browser.new_page()
        page.goto(server.address)
        page.get_by_role("button", name="sleepstudy").click()
        page.get_by_role("link", name="Build the model").click()
        page.get_by_label("Formula").fill("Reaction ~ Days + (Days | Subject)")
        time.sleep(CHOOSING)
        table = seconds(
            page.get_by_role("button", name="Run").click,
            page.locator(".summary table").first.wait_for,
        )
        methods = page.frame_locator("iframe").get_by_role("heading", name="Methods")
        report = table + seconds(lambda: None, methods.wait_for)
        page.get_by_role("link", name="New analysis").click()
        choose = page.locator("input[type=file]").set_input_files
        return (
            table,
            report,
            seconds(lambda: choose(path), page.get_by_text("The first rows").wait_for),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, browsing() as browser:
        large_file(path := Path(scratch, "large.csv"))
        times = [one_launch(Path(scratch, str(number)), browser, path) for number in range(3)]
        names = [
            "Run to the first table",
            "Run to the whole report",
            f"A preview of {path.stat().st_size / 1e6:.0f} MB",
        ]
        for name, own in zip(names, zip(*times, strict=True), strict=True):
            print(f"{name:28}{statistics.median(own):6.2f} s")
