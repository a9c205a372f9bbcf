"""Draws the first table of docs/performance.md. Run it after changing that table."""

from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
CHART = DOCS / "performance.svg"
COLOURS = {"Flink (parallelism)": "#9aa4b2", "Penstock": "#1f6feb", "A native loop": "#9ccfa5"}
LEFT, LONGEST, BAR, GROUP = 130, 440, 18, 72


def rows() -> list[dict[str, str]]:
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    table = next(block for block in page.split("\n\n") if block.startswith("|"))
    names, _, *lines = (line.strip("| ").split(" | ") for line in table.splitlines())
    return [dict(zip(names, cells)) for cells in lines]


def seconds(cell: str) -> float:
    return float(cell.split()[0])


def draw() -> str:
    workloads, shapes = rows(), []
    scale = LONGEST / max(seconds(row[engine]) for row in workloads for engine in COLOURS)
    for group, row in enumerate(workloads):
        top = 40 + group * GROUP
        shapes.append(f'<text x="{LEFT - 10}" y="{top + BAR + 13}" text-anchor="end">{row["Workload"]}</text>')
        for place, (engine, colour) in enumerate(COLOURS.items()):
            y, width = top + place * BAR, round(seconds(row[engine]) * scale)
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR - 2}" fill="{colour}"/>')
            shapes.append(f'<text x="{LEFT + width + 6}" y="{y + 13}">{engine.partition(" (")[0]}</text>')
    size = f'width="{LEFT + LONGEST + 60}" height="{40 + len(workloads) * GROUP}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
        f'<text x="{LEFT}" y="24" font-weight="bold">Time for the same records (shorter is better)</text>',
    ]
    return "\n".join([*head, *shapes, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(), encoding="utf-8")
