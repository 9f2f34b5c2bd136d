"""Draws docs/speed.svg, the README's chart, from the speed-ups in the tables of docs/performance.md."""

from __future__ import annotations

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
#: Each panel's section in the page, and its title. A row's first speed-up is drawn.
PANELS = {"The zoo": "Classic models, batch 1", "The field": "Larger and newer models"}
PANEL_WIDTH = 430
LABEL_WIDTH = 205
BARS_WIDTH = 180
ROW_HEIGHT = 22
TOP = 84
STYLE = """text { font: 12px sans-serif; fill: #1f2328 } .title { font-size: 16px; font-weight: bold }
.panel { font-weight: bold } .note { fill: #59636e } rect.bar { fill: #c8501e } line { stroke: #1f2328 }"""


def speedups(section: str) -> dict[str, float]:
    text = (DOCS / "performance.md").read_text().partition(f"## {section}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| ([^|]+) \|.*?([\d.]+)x(?:\)| \|)", text, re.MULTILINE)
    found = {model: float(speedup) for model, speedup in rows if model != "Geometric mean"}
    return dict(sorted(found.items(), key=lambda row: -row[1]))


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def panel(left: int, title: str, rows: dict[str, float], scale: float) -> list[str]:
    zero = left + LABEL_WIDTH
    parts = [text(zero, TOP - 10, title, 'class="panel"')]
    for number, (model, speedup) in enumerate(rows.items()):
        y = TOP + number * ROW_HEIGHT
        parts.append(text(zero - 8, y + 12, model, 'text-anchor="end"'))
        parts.append(f'<rect class="bar" x="{zero}" y="{y}" width="{speedup * scale:.1f}" height="16"/>')
        parts.append(text(zero + max(speedup, 1) * scale + 5, y + 12, f"{speedup:.2f}x"))
    bottom = TOP + len(rows) * ROW_HEIGHT
    even = zero + scale
    parts.append(f'<line x1="{even:.1f}" x2="{even:.1f}" y1="{TOP - 4}" y2="{bottom}" stroke-dasharray="3 2"/>')
    return [*parts, text(even, bottom + 13, "PyTorch", 'class="note" text-anchor="middle"')]


def main() -> None:
    tables = {title: speedups(section) for section, title in PANELS.items()}
    scale = BARS_WIDTH / math.ceil(max(max(rows.values()) for rows in tables.values()))
    width = PANEL_WIDTH * len(tables)
    height = TOP + ROW_HEIGHT * max(map(len, tables.values())) + 26
    parts = [f"<style>{STYLE}</style>", f'<rect width="{width}" height="{height}" fill="white"/>']
    parts.append(text(16, 26, "tensorkiln's speed-up over PyTorch's best mode", 'class="title"'))
    parts.append(text(16, 45, "FP16 on an H100. Longer is faster. TensorRT was not measured.", 'class="note"'))
    for number, (title, rows) in enumerate(tables.items()):
        parts += panel(number * PANEL_WIDTH, title, rows, scale)
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">'
    (DOCS / "speed.svg").write_text("\n".join([opening, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
