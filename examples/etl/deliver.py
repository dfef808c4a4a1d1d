"""Stands in for the shops: `python deliver.py DAY...` writes their exports for those days.

With `--late`, the south's export has an order that it lacked before.
"""

import sys
from pathlib import Path

EXPORTS = {"north": "order,cents\n1,1200\n2,800\n", "south": "order,cents\n3,2200\n"}

days = [word for word in sys.argv[1:] if word != "--late"]
if "--late" in sys.argv:
    EXPORTS["south"] += "4,1000\n"

for day in days:
    folder = Path("inbox", day)
    folder.mkdir(parents=True, exist_ok=True)
    for shop, text in EXPORTS.items():
        (folder / f"{shop}.csv").write_text(text)
    (folder / "_SUCCESS").touch()  # Last, so that nobody reads half an export.
