"""Runs tests against libcuda.cpp, a stand-in for NVIDIA's driver.

    @on_stand_in(gpus=(90, 80))
    def test_something(cuda):
        tensorkiln.build(MODEL, optimization_level=0)(IMAGES)
        assert cuda.calls("cuLaunchKernelEx") > 0

A process loads one driver for good, so the body of such a test runs in a process of its own. Kernels compute nothing
there, but building an engine compiles them, which needs NVRTC.
"""

import ctypes
import functools
import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
_scratch = tempfile.TemporaryDirectory()

needs_nvrtc = pytest.mark.skipif("TENSORKILN_NVRTC" not in os.environ, reason="needs NVRTC")


@functools.cache
def _library_folder():
    if sys.platform != "linux":
        pytest.skip("the stand-in driver is for Linux")
    flags = ["-std=c++17", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["c++", *flags, HERE / "libcuda.cpp", "-o", f"{_scratch.name}/libcuda.so.1"], check=True)
    return _scratch.name


def install(monkeypatch, *, gpus=(90,), version=13000, fail=None):
    """Gives the stand-in to the processes that this test starts.

    `gpus` are compute capabilities times ten, and `fail` maps a function's name to the status that it returns.
    """
    monkeypatch.setenv("LD_LIBRARY_PATH", _library_folder(), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_GPUS", " ".join(map(str, gpus)))
    monkeypatch.setenv("STAND_IN_VERSION", str(version))
    monkeypatch.setenv("STAND_IN_FAIL", " ".join(f"{name}={status}" for name, status in (fail or {}).items()))
    monkeypatch.setenv("TENSORKILN_BACKEND", "auto")


class Cuda:
    """The driver, as a program that uses CUDA itself calls it, and the stand-in's counters."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")

    def __call__(self, function, *arguments):
        wide = [ctypes.c_uint64(argument) if isinstance(argument, int) else argument for argument in arguments]
        status = getattr(self.library, function)(*wide)
        assert status == 0, f"{function} gave {status}"

    def get(self, function, *arguments):
        """Calls a function whose first argument is its result."""
        result = ctypes.c_uint64()
        self(function, ctypes.byref(result), *arguments)
        return result.value

    def _counter(self, name, *words):
        function = getattr(self.library, f"stand_in_{name}")
        function.restype = ctypes.c_long
        return function(*(word.encode() for word in words))

    def calls(self, function):
        """How often the function has been called."""
        return self._counter("calls", function)

    def live(self, kind):
        """How many objects of a kind exist, such as "memory", "stream", "module" or "executable graph"."""
        return self._counter("live", kind)

    def live_bytes(self):
        """The device memory that is allocated."""
        return self._counter("live_bytes")

    def misuses(self):
        """How many calls had no context, a dead or foreign handle, or a range outside any allocation."""
        return self._counter("misuses")

    def fail(self, function, status):
        """Makes the function return this status from now on. Zero mends it."""
        self.library.stand_in_fail(function.encode(), status)


def _run_in_new_process(body, runner, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent), prepend=os.pathsep)
    # The tests share compiled kernels.
    monkeypatch.setenv("TENSORKILN_CACHE", f"{_scratch.name}/cache")
    program = f"import stand_in, {body.__module__} as tests; stand_in.{runner}(tests.{body.__name__}.body)"
    line = [sys.executable, "-X", "faulthandler", "-c", program]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


def on_stand_in(**machine):
    """Makes a test of a function that takes a `Cuda`. It also fails on any misuse. The arguments are `install`'s."""

    def decorate(body):
        def test(monkeypatch):
            install(monkeypatch, **machine)
            _run_in_new_process(body, "_run_on_stand_in", monkeypatch)

        test.body = body
        return test

    return decorate


def _run_on_stand_in(body):
    cuda = Cuda()
    body(cuda)
    gc.collect()
    assert cuda.misuses() == 0


def has_real_gpu():
    try:
        Cuda()("cuInit", 0)
    except (OSError, AssertionError):
        return False
    return True


def on_real_gpu(body):
    """The same with NVIDIA's driver, which has no counters. It shows that the stand-in's rules are the driver's."""

    def test(monkeypatch):
        if not has_real_gpu():
            pytest.skip("needs a GPU")
        monkeypatch.setenv("TENSORKILN_BACKEND", "cuda")
        _run_in_new_process(body, "_run_on_real_gpu", monkeypatch)

    test.body = body
    return test


def _run_on_real_gpu(body):
    body(Cuda())
