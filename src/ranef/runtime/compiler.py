"""Adapt numba's compiler: where machine code is kept, what it calls, and what users are told."""

import gc
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba.core import caching, codegen, compiler, event, serialize
from numba.core.runtime import rtsys

COMPILED_FOLDERS = ("algebra", "families", "likelihood", "posterior", "runtime")


def disk_cache(function: Callable[..., Any]) -> Any:
    """Beside the source, or else in the user's own cache. With neither, each process compiles."""
    # numba checks only the function's own file, but names the cache after the function.
    function.__qualname__ += f"_{_fingerprint():08x}"
    try:
        return _Cache(function)
    except RuntimeError:
        _Compiling.frequency = "in each run, until NUMBA_CACHE_DIR names a writable folder"
        return caching.NullCache()


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first ready its whole compiler, where machine code needs only the runtime."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next run time, and this one nothing
            super().save_overload(signature, compiled)


class _Sealed(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Machine code that calls its own copies of its helpers.

    Each caller optimises its copy anew, so copies round differently. Left weak, a call would go to
    whichever was loaded first, and a seed's draws would depend on what had run before.
    """

    def _finalize_final_module(self) -> None:
        weak = binding.Linkage.linkonce_odr
        copies = [own for own in self._final_module.functions if own.linkage == weak]
        for own in copies:
            own.linkage = binding.Linkage.internal
        super()._finalize_final_module()
        for own in copies:  # as a kernel that calls this one expects
            own.linkage = weak


class Sealing(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: None, *others: Any) -> None:
        library = _Sealed(target.codegen(), "ranef")
        library.enable_object_caching()
        super().__init__(typing, target, library, *others)


@cache
def _fingerprint() -> int:
    """Changes with any source that a kernel could include, so that stale code never runs."""
    package = Path(__file__).parents[1]
    paths = sorted(path for name in COMPILED_FOLDERS for path in (package / name).rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


class _Compiling(event.Listener):  # type: ignore[misc]
    """numba sends these events only on a cache miss, one thread at a time.

    Explains the pause, once per process, and rests the garbage collector, which would add a tenth.
    """

    announced = interrupted = False
    undo = ExitStack()
    depth, frequency = 0, "once"

    def on_start(self, happening: Any) -> None:
        module = happening.data["dispatcher"].py_func.__module__ or ""
        if not self.depth and module.startswith("ranef."):
            self.undo.callback(setattr, sys, "unraisablehook", hook := sys.unraisablehook)
            sys.unraisablehook = partial(self._hear, hook)
            if gc.isenabled():
                gc.disable()
                self.undo.callback(gc.enable)
            if not self.announced:
                self.announced = True
                wait = f"10 to 30 seconds, {self.frequency}"
                print(f"ranef: compiling for this machine ({wait})...", file=sys.stderr)
        self.depth += 1

    def on_end(self, happening: Any) -> None:
        self.depth -= 1
        if not self.depth:
            self.undo.close()
        if self.interrupted:
            self.interrupted = False
            raise KeyboardInterrupt

    def _hear(self, hook: Callable[[Any], object], lost: Any) -> None:
        """Python drops a Ctrl-C that arrives in one of LLVM's callbacks."""
        if lost.exc_type is KeyboardInterrupt:
            self.interrupted = True
        else:
            hook(lost)


event.register("numba:compile", _Compiling())

# A kernel calls this memo for each array that it returns. A Ctrl-C that was waiting would be raised
# inside it, and come out as a SystemError. A memo in C leaves the signal for the caller.
serialize._numba_unpickle = cache(serialize._numba_unpickle)
