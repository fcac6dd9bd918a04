"""Take the pictures of page.md: PYTHONPATH=tests python docs/screenshots.py [FOLDER]."""

import sys
import tempfile
from pathlib import Path

from support.launch import browsing, serving


def steps(page):
    def press(name):
        page.get_by_role("button", name=name, exact=True).or_(
            page.get_by_role("link", name=name, exact=True)
        ).click()

    page.get_by_role("button", name="oats").click()
    page.get_by_text("The first rows").wait_for()
    yield "data"
    press("Build the model")
    slots = {
        "yield": "Outcome",
        "Variety": "Fixed effects",
        "nitro": "Fixed effects",
        "Block": "Grouping factors",
    }
    for variable, slot in slots.items():
        press(variable)
        press(f"Add to {slot}")
    yield "model"
    press("Run")
    page.frame_locator("iframe").get_by_role("heading", name="Methods").wait_for()
    yield "results"


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("screens")
    folder.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(scratch) as server,
        browsing() as browser,
    ):
        page = browser.new_page(viewport={"width": 1024, "height": 720})
        page.goto(server.address)
        for name in steps(page):
            page.screenshot(path=folder / f"{name}.png")
