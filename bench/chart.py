"""Draws docs/performance.svg from the table of compiled gradients in docs/performance.md."""

import math
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
LEFT, WIDTH, ROW, TOP = 130, 520, 24, 40


def speedups() -> list[tuple[str, float]]:
    """The first and last cells of each row of the page's first table."""
    table = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n|---", 1)[1].split("\n\n", 1)[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[1:]]
    return [(row[0].strip("`*"), float(row[-1].strip("×*"))) for row in rows]


def chart(rows: list[tuple[str, float]]) -> str:
    decades = math.ceil(math.log10(1.5 * max(speedup for _, speedup in rows)))
    bottom = TOP + ROW * len(rows)
    parts = [f'<text x="{LEFT}" y="22" font-weight="bold">Compiled gradients: speed-up over the fastest peer</text>']
    for decade in range(decades + 1):
        x = LEFT + WIDTH * decade // decades
        parts.append(f'<line x1="{x}" y1="{TOP}" x2="{x}" y2="{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{10**decade}×</text>')
    for number, (name, speedup) in enumerate(rows):
        y, length = TOP + ROW * number, round(WIDTH * math.log10(speedup) / decades)
        parts.append(f'<text x="{LEFT - 8}" y="{y + 16}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{LEFT + min(length, 0)}" y="{y + 4}" width="{abs(length)}" height="16" fill="#36a"/>')
        parts.append(f'<text x="{LEFT + max(length, 0) + 6}" y="{y + 16}">{speedup:g}×</text>')
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 30}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>", ""])


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(chart(speedups()), encoding="utf-8")
