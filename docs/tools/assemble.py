"""Gathers the book's source: the pages of docs/SUMMARY.md, the files that they link to, and the generated references.

The pages keep their places in the repository, so the same links work there and in the book.
Usage: assemble.py COMMAND FOLDER
"""

from __future__ import annotations

import inspect
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorkiln
import tensorkiln.ort

ROOT = Path(__file__).resolve().parents[2]
LINK = re.compile(r"\]\((?!\w+:|#)([^)#\s]+)")


def code(language: str, text: str) -> str:
    return f"```{language}\n{text.strip()}\n```"


def command_reference(command: str) -> Iterator[str]:
    def help_of(*words: str) -> str:
        return subprocess.run([command, *words, "--help"], capture_output=True, text=True, check=True).stdout

    yield from ("## tensorkiln", code("text", help_of()))
    for name in re.findall(r"^  tensorkiln ([a-z]+)", help_of(), re.MULTILINE):
        yield from (f"## tensorkiln {name}", code("text", help_of(name)))


def c_reference() -> Iterator[str]:
    header = (ROOT / "include/tensorkiln.h").read_text()
    rules, _, body = header.partition("*/")
    yield re.sub(r"^(/\*| \*) ?", "", rules, flags=re.MULTILINE)
    types, _, functions = body.partition('extern "C" {')
    yield from (
        "## Types",
        code(
            "c", re.sub(r"^(#(if|endif|include|define TENSORKILN_H)|// cbindgen).*\n+", "", types, flags=re.MULTILINE)
        ),
    )
    yield "## Functions"
    for comment, declaration, name in re.findall(
        r"^((?://.*\n)*)([a-zA-Z].*?(tk_\w+)\([^;]*;)", functions, re.MULTILINE
    ):
        yield from (f"### {name}", code("c", declaration), re.sub(r"^// ?", "", comment, flags=re.MULTILINE))


def prose(value: Any) -> str:
    """A docstring as Markdown."""
    text = inspect.cleandoc(value.__doc__ or "")
    return re.sub(r"(?:^>>> .*\n?)+", lambda lines: code("pycon", lines[0]) + "\n", text, flags=re.MULTILINE)


def signature(name: str, function: Any) -> str:
    whole = inspect.signature(function)
    shown = whole.replace(parameters=[value for value in whole.parameters.values() if value.name != "self"])
    # The annotations are text, which prints in quotes.
    text = re.sub(r"(: | -> )'([^']*)'", r"\1\2", str(shown))
    if len(text) > 80:
        parameters, _, result = text[1:].rpartition(")")
        lines = re.split(r", (?=\*|/|\w+:)", parameters)
        text = "(\n" + "".join(f"    {line},\n" for line in lines) + ")" + result
    return code("python", name + text)


def class_reference(name: str, kind: type) -> Iterator[str]:
    if fields := getattr(kind, "_fields", None):
        yield "A named tuple of " + ", ".join(f"`{field}`" for field in fields) + "."
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("tensorkiln")]
    for member, value in {member: value for base in ours for member, value in vars(base).items()}.items():
        if member.startswith("_") and member != "__call__":
            continue
        if isinstance(value, property):
            yield from (f"### {name}.{member}", prose(value))
        elif inspect.isfunction(function := getattr(value, "__func__", value)):
            yield from (f"### {name}.{member}".replace("__", r"\_\_"), signature(member, function), prose(function))


def python_reference() -> Iterator[str]:
    for module in (tensorkiln, tensorkiln.ort):
        yield from (f"## {module.__name__}", prose(module))
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            value = getattr(module, name)
            yield f"## {module.__name__}.{name}"
            if inspect.isclass(value):
                yield from (prose(value), *class_reference(name, value))
            else:
                yield from (signature(name, value), prose(value))


def main(command: str, folder: Path) -> None:
    source = folder / "src"
    shutil.rmtree(source, ignore_errors=True)

    def copy_linked(page: Path) -> list[Path]:
        linked = [(page.parent / target).resolve() for target in LINK.findall(page.read_text())]
        for path in filter(Path.is_file, linked):
            copy = source / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        return linked

    summary = ROOT / "docs/SUMMARY.md"
    pages = copy_linked(summary)
    if unlisted := set((ROOT / "docs").rglob("*.md")) - {summary, *pages}:
        sys.exit(f"docs/SUMMARY.md lacks {', '.join(map(str, unlisted))}")
    for page in pages:
        copy_linked(page)
    from_root = LINK.sub(
        lambda link: f"]({(summary.parent / link[1]).resolve().relative_to(ROOT)}", summary.read_text()
    )
    (source / "SUMMARY.md").write_text(from_root)
    shutil.copy(Path(__file__).with_name("book.toml"), folder)
    references = {"command": command_reference(command), "c": c_reference(), "python": python_reference()}
    for name, parts in references.items():
        with (source / f"docs/reference/{name}.md").open("a") as page:
            page.writelines(f"\n{part}\n" for part in parts)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
