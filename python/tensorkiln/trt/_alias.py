"""Makes a process find tensorkiln under the names of NVIDIA's packages."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ._basics import VERSION

_PACKAGES = "tensorrt", "tensorrt_lean", "tensorrt_dispatch"
#: It has a module for each of the packages, which calls `install`.
_SITE = Path(__file__).with_name("_site")


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSION}\nSummary: Answered by tensorkiln\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return _SITE / path


class _Finder(importlib.metadata.DistributionFinder):
    """Answers programs that check which version is installed before they import it."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[_Distribution]:
        wanted = context and context.name
        return (_Distribution(name) for name in _PACKAGES if not wanted or wanted.lower().replace("-", "_") == name)


def install() -> None:
    package, plugin = map(importlib.import_module, ["tensorkiln.trt", "tensorkiln.trt.plugin"])
    for name in _PACKAGES:
        sys.modules.update({name: package, f"{name}.{name}": package, f"{name}.plugin": plugin})
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def pass_to_children() -> None:
    """Workers of `multiprocessing` take this process's path, and other Python processes its environment."""
    sys.path.insert(0, str(_SITE))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_SITE), os.environ.get("PYTHONPATH")]))
