"""Run in an empty folder, from a wheel that was just installed: the first run must not wait for a compiler."""

import importlib.util
import os
import subprocess
import sys
import time

FEED = "import batchmill as bm; list(bm.Loader(bm.read(bm.write('data', [{'ids': [1]}], overwrite=True)), bm.Fixed(1)))"


def seconds():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", FEED], check=True, env=os.environ | {"BATCHMILL_CACHE": "empty-cache"})
    return time.perf_counter() - start


if importlib.util.find_spec("numba"):
    sys.exit("Numba was installed with the wheel.")
os.sync()  # Otherwise the disk is still busy with what was installed.
first, second = seconds(), seconds()
print(f"The first run took {first:.2f} s, and the second {second:.2f} s.")
if first > 2 * second:
    sys.exit("The first run took over twice as long.")
subprocess.run([sys.executable, "-m", "batchmill", "feed", "algorithmic_reverse_decimal40"], check=True)
