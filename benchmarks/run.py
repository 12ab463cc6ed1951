"""python benchmarks/run.py [SUITE ...] measures the suites, by default all, and prints Markdown tables."""

import argparse
import importlib

SUITES = (
    "balance",
    "balance_timed",
    "changing",
    "headline",
    "profile_kernels",
    "pretraining",
    "trillion",
    "feeding",
    "scaling",
    "batching",
    "memory_feeding",
    "building",
    "speech",
    "genomics",
    "converting",
    "tokenising",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    chosen = parser.parse_args().suites or SUITES
    if unknown := set(chosen) - set(SUITES):
        parser.error(f"unknown suites: {sorted(unknown)}")
    for suite in chosen:
        importlib.import_module(suite).run()
