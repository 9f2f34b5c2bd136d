"""Runs a program with `import tensorrt` answered by tensorkiln."""

import runpy
import sys
from pathlib import Path

from . import _alias


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["-m"], ["-h"], ["--help"]):
        sys.exit("usage: python -m tensorkiln.trt (SCRIPT.py | -m MODULE) [arguments]")
    _alias.install()
    _alias.pass_to_children()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main()
