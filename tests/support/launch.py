"""Start `ranef app` as a user would, and a browser for it."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

import httpx

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


class Server(NamedTuple):
    address: str
    client: httpx.Client
    process: subprocess.Popen


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "ranef", "app", "--no-browser", "--folder", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address, base, token = re.search(
                r"((http://\S+)/#key=(\S+))", process.stdout.readline()
            ).groups()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(
                base_url=base, headers=headers, timeout=300, trust_env=False
            ) as client:
                yield Server(address, client, process)
        finally:
            process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
            process.wait(20)


def find_browser():
    return next(filter(None, map(shutil.which, BROWSERS)), None)


@contextmanager
def browsing():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_browser(), args=quiet)
