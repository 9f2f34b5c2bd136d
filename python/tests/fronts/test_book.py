"""The examples of the manual's pages."""

import os
import sys
from pathlib import Path

import pytest
import tomllib
from conftest import BUILD, ROOT, execute

PAGES = ["start", "pytorch", "onnxruntime", "faster", "int8", "debugging", "deploy", "serving", "python", "command"]


def test_the_examples_run(monkeypatch):
    # This much of an installation lets PyTorch find the backend by its name.
    record = Path("installed/tensorkiln-0.dist-info")
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: tensorkiln\nVersion: 0\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"[{group}]\n{name} = {value}\n" for group, points in groups.items() for name, value in points.items()]
    (record / "entry_points.txt").write_text("".join(lines))
    monkeypatch.setenv("PYTHONPATH", str(record.parent.resolve()), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(BUILD), prepend=os.pathsep)
    pages = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in PAGES)]
    report = execute(sys.executable, ROOT / "docs/tools/run_examples.py", *pages).stdout
    assert report.count("examples ran") == len(pages) and ": 0 examples" not in report


@pytest.mark.parametrize("example", ["```sh\nfalse\n```", "```python\nassert False\n```"])
def test_an_example_that_fails_is_noticed(example):
    for mark, status in (("", 1), ("<!-- not run: it fails -->\n", 0)):
        Path("page.md").write_text(f"{mark}{example}\n")
        execute(sys.executable, ROOT / "docs/tools/run_examples.py", "page.md", status=status)
