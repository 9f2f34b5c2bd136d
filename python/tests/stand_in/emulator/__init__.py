"""An emulated GPU, on which the product's kernels run as code for the host. `scripts/emulate` uses it too.

It shows wrong addresses, arithmetic and barriers. It knows nothing of speed, of registers, of the order in which other
threads see memory, or of kernels that overlap.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
#: The last driver without conditional graph nodes, which are not emulated.
DRIVER_VERSION = 12030


def is_available():
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "f16c" in cpu.read_text().split()


def _build():
    """The folder of the libraries and of the kernels that they compile. It lasts until the emulator changes."""
    driver = HERE.parent / "libcuda.cpp"
    sources = sorted(path for path in [driver, *HERE.iterdir()] if path.is_file())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = HERE.parents[3] / "target/emulator" / digest
    if (folder / "libnvrtc.so").exists():
        return folder
    (folder / "kernels").mkdir(parents=True, exist_ok=True)
    compiler = ["c++", "-std=c++17", "-Wall", "-Werror", "-Wno-parentheses", "-O2", "-shared", "-fPIC"]
    parts = [HERE / f"{name}.cpp" for name in ("threads", "scalar", "memory", "matrices")]
    flags = [
        "-DEMULATES",
        "-mf16c",
        "-fopenmp-simd",
        "-flto=auto",
        "-fno-semantic-interposition",
        "-fno-strict-aliasing",
        "-Wl,-soname,libcuda.so.1",
    ]
    subprocess.run([*compiler, *flags, driver, *parts, "-o", folder / "libcuda.so.1"], check=True)
    paths = {"PYTHON": sys.executable, "TRANSLATOR": HERE / "translate.py", "KERNELS_FOLDER": folder / "kernels"}
    macros = [f'-D{name}="{path}"' for name, path in paths.items()]
    subprocess.run([*compiler, *macros, HERE / "libnvrtc.cpp", "-o", folder / "libnvrtc.so"], check=True)
    return folder


def environment(capability):
    """The variables under which a process finds an emulated GPU of this compute capability times ten."""
    folder = _build()
    return {
        "LD_LIBRARY_PATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]),
        "STAND_IN_GPUS": str(capability),
        "STAND_IN_VERSION": str(DRIVER_VERSION),
        "TENSORKILN_NVRTC": str(folder / "libnvrtc.so"),
        "TENSORKILN_CACHE": str(folder / "cache"),
        "TENSORKILN_BACKEND": "cuda",
    }
