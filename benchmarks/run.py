"""python benchmarks/run.py [SUITE ...] measures the suites, by default all, and prints Markdown tables."""

import argparse
import importlib

import headline

SUITES = (
    "balance",
    "balance_timed",
    "changing",
    "headline",
    "tfrecords",
    "growth",
    "sampling",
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
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="NAME",
        help=f"headline's contenders, by their whole name or either half: {', '.join(headline.NAMES)}",
    )
    parser.add_argument("--rounds", type=int, help="headline's rounds; by default 3")
    arguments = parser.parse_args()
    chosen = arguments.suites or SUITES
    if unknown := set(chosen) - set(SUITES):
        parser.error(f"unknown suites: {sorted(unknown)}")
    options = {}
    if arguments.only:
        if unknown := [word for word in arguments.only if not headline.named(word)]:
            parser.error(f"unknown contenders: {unknown}. --help lists them.")
        options["chosen"] = {name for word in arguments.only for name in headline.named(word)}
    if arguments.rounds is not None:
        if arguments.rounds < 1:
            parser.error("--rounds must be at least 1")
        options["rounds"] = arguments.rounds
    if options and list(chosen) != ["headline"]:
        parser.error("--only and --rounds are for the suite headline alone")
    for suite in chosen:
        importlib.import_module(suite).run(**options)
