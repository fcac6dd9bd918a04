"""Run many attempts to break a parser or the loader, under caps on time and memory (Unix)."""

import argparse
import faulthandler
import resource
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import fuzz

SECONDS, BYTES = 30, 6 * 2**30


def overdue(*_):
    raise TimeoutError(f"over {SECONDS} seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=fuzz.KINDS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
    signal.signal(signal.SIGALRM, overdue)
    outcomes, seen = Counter(), set()
    for seed in range(options.first, options.first + options.count):
        signal.alarm(SECONDS)
        try:
            outcomes["accepted" if fuzz.attempt(options.kind, seed) else "refused"] += 1
        except Exception as error:
            outcomes["failed"] += 1
            *_, (path, line, *_) = (
                own
                for own in traceback.extract_tb(error.__traceback__)
                if "site-packages" not in own.filename
            )
            if (path, line) not in seen:
                seen.add((path, line))
                print(f"{path}:{line}: {error!r:.150}\n    {error.__notes__[-1]}", flush=True)
    signal.alarm(0)
    print(dict(outcomes))
    sys.exit(bool(seen))


if __name__ == "__main__":
    main()
