"""Condense a benchmark's table, read from standard input, to the ratio for each job and shape."""

import re
import sys

import pandas as pd

# These are yardsticks for jobs that no other tool does, and not rivals.
_YARDSTICKS = "one prediction|ten sorts|own prediction"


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
    least = table.pivot_table("Ratio", "Job", "Shape", "min", sort=False).drop(columns="reference")
    print("| Job |", " | ".join(least.columns), "|")
    print("|---" * (least.shape[1] + 1) + "|")
    for job, ratios in least.dropna(how="all").iterrows():
        cells = (
            "" if pd.isna(r) else f"**{r:g}**" if r < 2 else f"{r:,.{int(r < 10)}f}" for r in ratios
        )
        print(f"| {job} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
