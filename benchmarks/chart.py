"""Draws the throughput rows of docs/performance.md as docs/images/performance.svg.

python benchmarks/chart.py
"""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PANELS = {"chain": "tasks/s", "fanout": "tasks/s", "runs": "runs/s"}
ROW = re.compile(
    r"^\| (chain|fanout|runs)(?:, sqlite)? \| ([\d,.]+) \| (\w+) \| ([\d,.]+) \|", re.M
)
PANEL, NAME, BAR, LINE = 300, 75, 160, 24


def panel(left, workload, rates):
    yield f'<text x="{left}" y="26" font-weight="bold">{workload}, {PANELS[workload]}</text>'
    values = {name: float(rate.replace(",", "")) for name, rate in rates.items()}
    for place, name in enumerate(sorted(values, key=values.get, reverse=True)):
        y, width = 54 + LINE * place, max(1, round(BAR * values[name] / max(values.values())))
        fill = "#4f56d9" if name == "runtime" else "#9aa0ad"
        yield f'<text x="{left}" y="{y}">{name}</text>'
        yield f'<rect x="{left + NAME}" y="{y - 13}" width="{width}" height="17" fill="{fill}"/>'
        yield f'<text x="{left + NAME + width + 6}" y="{y}">{rates[name]}</text>'


def main():
    rates = {workload: {} for workload in PANELS}
    for workload, ours, peer, theirs in ROW.findall((DOCS / "performance.md").read_text()):
        rates[workload] |= {"runtime": ours, peer: theirs}
    size = f'width="{PANEL * len(rates) + 20}" height="{48 + LINE * len(rates["chain"])}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
        *(line for at, each in enumerate(rates.items()) for line in panel(16 + PANEL * at, *each)),
        "</svg>\n",
    ]
    (DOCS / "images/performance.svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
