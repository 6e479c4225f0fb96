"""Condense a benchmark's table, read from standard input, to the ratio for each job and shape."""

import re
import sys

import pandas as pd

# These are yardsticks for jobs that no other tool does, and not rivals.
_YARDSTICKS = "one prediction|one scikit-learn pair|ten sorts|own prediction$"


def main():
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in sys.stdin if line[0] == "|"
    ]
    table = pd.DataFrame(
        [row for row in rows[1:] if row[0] not in ("Shape", "---")], columns=rows[0]
    )
    table = table[(table["Ratio"] != "") & ~table["Peer"].str.contains(_YARDSTICKS)]
    table["Job"] = [re.sub(r" \(.*\)$", "", job) for job in table["Job"]]
    table["Ratio"] = table["Ratio"].str.replace("[x,]", "", regex=True).astype(float)
    table = table[table["Shape"] != "reference"]
    jobs, shapes = table["Job"].unique(), table["Shape"].unique()
    closest = table.sort_values("Ratio").drop_duplicates(["Job", "Shape"])
    cells = {(row.Job, row.Shape): _cell(row.Ratio, row.Target) for row in closest.itertuples()}
    print("| Job |", " | ".join(shapes), "|")
    print("|---" * (len(shapes) + 1) + "|")
    for job in jobs:
        print(f"| {job} |", " | ".join(cells.get((job, shape), "") for shape in shapes), "|")


def _cell(ratio, target):
    """Bold for a missed target, and in brackets below 2 where the peer is too quick to set one."""
    figure = f"{ratio:,.{int(ratio < 10)}f}"
    if "missed" in target:
        return f"**{figure}**"
    return f"({figure})" if ratio < 2 else figure


if __name__ == "__main__":
    main()
