"""Runs the `sh` and `python` examples of pages, in order, with whichever tensorkiln is installed.

Each page gets a new folder, with the example classifier as model.onnx and its drawings as images.npy. Its Python
examples share their variables. An example after the line `<!-- not run: REASON -->` is left out.
Usage: run_examples.py PAGE...
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SAMPLE = Path(__file__).resolve().parents[2] / "examples/shapes"
EXAMPLE = re.compile(r"^(<!-- not run: .* -->\n)?```(sh|python)\n((?s:.*?))^```", re.MULTILINE)


def run_page(page: Path) -> int:
    """Runs in the current folder, and gives the number of examples."""
    shutil.copy(SAMPLE / "shapes.onnx", "model.onnx")
    shutil.copy(SAMPLE / "images.npy", "images.npy")
    text = page.read_text()
    examples = [example for example in EXAMPLE.finditer(text) if not example[1]]
    variables: dict[str, Any] = {"__name__": "example"}
    for example in examples:
        if example[2] == "sh":
            subprocess.run(["bash", "-euo", "pipefail", "-c", example[3]], check=True, stdout=subprocess.DEVNULL)
        else:
            # With the page's line numbers, a traceback shows the example.
            lines_before = "\n" * text.count("\n", 0, example.start(3))
            with contextlib.redirect_stdout(None):
                exec(compile(lines_before + example[3], page, "exec"), variables)
    return len(examples)


if __name__ == "__main__":
    for page in [Path(argument).resolve() for argument in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            print(f"{page.name}: {run_page(page)} examples ran")
