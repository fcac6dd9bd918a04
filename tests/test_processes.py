"""Fits under hard conditions: threads, forks, Ctrl-C, and disks that are full or closed."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest

import ranef

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals or limits")

MODELS = [
    ("fit", "Reaction ~ Days + (Days | Subject)", "sleepstudy", "gaussian"),
    ("fit", "y ~ trt + (1 | subject)", "epil", "negbinomial"),
    ("fit", "Surv(time, status) ~ age + (1 | id)", "kidney", "cox"),
    ("sample", "Reaction ~ Days + (Days | Subject)", "sleepstudy", "gaussian"),
    ("sample", "cbind(incidence, size - incidence) ~ period + (1 | herd)", "cbpp", "binomial"),
]
SMALL_KERNEL = """
import numpy as np
from ranef.table.factor import _mark
_mark(np.array([1], np.int32), seen := np.zeros(2, bool))
print(seen)
"""


def answer(model):
    verb, formula, name, family = model
    options = {"seed": 1} if verb == "sample" else {}
    result = getattr(ranef, verb)(formula, ranef.datasets.load(name), family, **options)
    return result.coefficients()["estimate"].tolist(), result.group_effects()["std_error"].tolist()


def start(script, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables, **pipes)


def test_threads_share_nothing():
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answer, MODELS * 3)) == list(map(answer, MODELS)) * 3


@posix
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_worker_gives_its_parents_numbers():
    expected = list(map(answer, MODELS))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(answer, MODELS).get(120) == expected


def test_first_uses_from_several_threads():
    script = (
        "import gc, ranef; from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "names = 'fit sample Fit Posterior File KaplanMeier'.split()\n"
        "print(all(Pool(6).map(ranef.__getattr__, names)), gc.isenabled())"
    )
    assert start(script).communicate()[0] == "True True\n"


def test_two_first_runs_at_once_leave_a_good_cache(tmp_path):
    for process in [start(SMALL_KERNEL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]:
        assert process.communicate()[0] == "[False  True]\n"
    later = start(SMALL_KERNEL, NUMBA_CACHE_DIR=str(tmp_path))
    assert later.communicate() == ("[False  True]\n", "")


def test_kernels_run_with_nowhere_to_keep_them(tmp_path):
    (blocked := tmp_path / "file").touch()
    places = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    out, said = start(SMALL_KERNEL, NUMBA_CACHE_DIR=str(blocked / "cache"), **places).communicate()
    assert out == "[False  True]\n"
    assert "until NUMBA_CACHE_DIR names a writable folder" in said


@posix
def test_a_full_disk_stops_a_save_but_not_a_fit(tmp_path, sleep_fit):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    process = start(limit + SMALL_KERNEL, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert process.communicate()[0] == "[False  True]\n"
    (folder := tmp_path / "models").mkdir()
    sleep_fit.save(path := folder / "model.ranef")
    before = path.read_bytes()
    script = f"{limit}; import ranef; ranef.load({str(path)!r}).save({str(path)!r})"
    assert "RanefError: Cannot write" in start(script).communicate()[1]
    assert [own.read_bytes() for own in folder.iterdir()] == [before]


@posix
@pytest.mark.parametrize(
    "work",
    [
        "interruptibly(1e9, lambda: (Progress('').step(), Event().wait()))",
        "fit.bootstrap(100_000)",
        "ranef.sample(fit.formula, epil, 'poisson', warmup=10**7)",
    ],
    ids=["kernel", "bootstrap", "chains"],
)
def test_ctrl_c_ends_long_work_and_spoils_nothing(work):
    script = f"""
import signal, ranef
from threading import Event
from ranef.runtime.progress import Progress
from ranef.runtime.threads import interruptibly
signal.signal(signal.SIGINT, signal.default_int_handler)
epil = ranef.datasets.load("epil")
fit = ranef.fit("y ~ trt + (1 | subject)", epil, "poisson")
def announce(*_):
    Progress.listener = None
    print("started", flush=True)
Progress.listener = announce
try:
    {work}
except KeyboardInterrupt:
    print(ranef.fit(fit.formula, epil, "poisson").loglik == fit.loglik)
"""
    with start(script) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[0] == "True\n"


@posix
def test_an_interruption_at_any_moment_is_a_keyboard_interrupt():
    """numba runs Python code as a kernel returns, where it would turn one into a SystemError."""
    data = pd.concat([ranef.datasets.load("epil")] * 100)
    work = partial(ranef.fit, "y ~ trt + (period | subject)", data, "poisson")
    work()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)

    def until_interrupted(delay):
        signal.setitimer(signal.ITIMER_REAL, delay)
        for _ in range(100):
            work()

    try:
        for step in range(1, 30):
            with pytest.raises(KeyboardInterrupt):
                until_interrupted(step / 2000)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
