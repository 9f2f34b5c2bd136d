"""Fails if a page of the built book links to a file or a heading that is not there. It follows no outside links.

Usage: check_links.py FOLDER
"""

from __future__ import annotations

import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str] = {""}
        self.links: list[str] = []
        self.feed(path.read_text())

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        self.anchors.update(value for name, value in attributes if name == "id" and value)
        if tag in ("a", "img"):
            self.links += [value for name, value in attributes if name in ("href", "src") and value]


def main(folder: Path) -> None:
    # These two repeat other pages.
    pages = {
        path: Page(path) for path in folder.resolve().rglob("*.html") if path.name not in ("print.html", "404.html")
    }
    broken = []
    for path, page in pages.items():
        for link in page.links:
            parts = urlsplit(link)
            target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
            is_there = target.is_file() and (target not in pages or unquote(parts.fragment) in pages[target].anchors)
            if not parts.scheme and not is_there:
                broken.append(f"{path.relative_to(folder.resolve())}: {link}")
    if broken or not pages:
        sys.exit("\n".join(["Broken links:", *broken]))
    print(f"The links of {len(pages)} pages hold")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
