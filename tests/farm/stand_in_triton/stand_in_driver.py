"""Importing this gives Triton a stand-in for an H100. Kernels compile for real, and so do the C modules that would
launch them, but nothing is launched. Each event is a line of the file `events` in the current folder."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia
from triton.runtime import build

EVENTS = Path("events").absolute()
SHARED_BYTES, MOST_THREADS = 227 << 10, 256


def note(event, **facts):
    with open(EVENTS, "a") as file:
        print(json.dumps({"event": event, "pid": os.getpid(), **facts}), file=file)


def launch(*arguments):
    """A test may replace this."""


def provide_an_empty_libcuda():
    """Triton's modules link against it. They call none of it here, so its functions may stay unbound."""
    folder = Path("libcuda").absolute()
    if not (library := folder / "libcuda.so.1").exists():
        folder.mkdir(exist_ok=True)
        draft = tempfile.mktemp(dir=folder)
        command = ["gcc", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", draft]
        subprocess.run(command, input=b"int cuCtxGetLimit() { return 1; }", check=True)  # libraries ask for this
        os.replace(draft, library)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    ctypes.CDLL(str(library))
    sys.setdlopenflags(os.RTLD_LAZY)


def launcher(source, metadata):
    nvidia.CudaLauncher(source, metadata)

    def noted(*arguments):
        if metadata.hash not in launched:
            launched.add(metadata.hash)
            note("launch", kernel=metadata.name, binary=metadata.hash)
        launch(*arguments)

    return noted


def benchmark(run, quantiles):
    """One launch, which compiles. All configs tie."""
    note("timing")
    run()
    return [1.0] * len(quantiles)


def build_and_note(name, *arguments, **options):
    note("gcc", module=name)
    return build_module(name, *arguments, **options)


class Utilities:
    """As in Triton's own driver, the module behind them is built at first use."""

    def __getattr__(self, name):
        return getattr(nvidia.CudaUtils(), name)

    def get_device_properties(self, device):
        return {"max_shared_mem": SHARED_BYTES, "multiprocessor_count": 132}

    def load_binary(self, *arguments):
        nvidia.CudaUtils()
        return 1, 1, 32, 0, MOST_THREADS

    def unload_module(self, module):
        pass


launched = set()
provide_an_empty_libcuda()
build_module, build._build = build._build, build_and_note
triton.knobs.compilation.listener = lambda metadata, cache_hit, **_: note(
    "hit" if cache_hit else "compile", kernel=metadata["name"], binary=metadata["hash"]
)
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_benchmarker=lambda: benchmark,
        launcher_cls=launcher,
        utils=Utilities(),
    )
)
