"""Fit, open, audit and report on a large table, with the time and peak memory of each step."""

import argparse
import resource
import time

import pandas as pd
from sklearn.datasets import make_friedman1

import forest_lens as fl


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    X, y = make_friedman1(parser.parse_args().rows, 30, noise=1, random_state=0)
    X = pd.DataFrame(X, copy=False).add_prefix("x")
    X.iloc[::1000, 3] = -999
    print("| Step | Time | Peak memory so far |\n|---|---|---|")
    model = _step("Fit", lambda: fl.ForestRegressor(random_state=0).fit(X, y))
    lens = _step("Open", lambda: fl.Lens(model, train=(X, y)))
    audit = _step("Audit", lens.audit)
    report = _step("Report", lens.report)
    print(f"\n{len(lens.forest.trees.nodes):,} nodes; a report of {len(report.to_html()):,} bytes")
    print(audit, *(note for section in report.sections for note in section.notes), sep="\n")


def _step(name, call):
    start = time.perf_counter()
    answer = call()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"| {name} | {time.perf_counter() - start:,.1f} s | {peak:.1f} GB |", flush=True)
    return answer


if __name__ == "__main__":
    main()
