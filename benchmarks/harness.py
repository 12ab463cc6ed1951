"""Runs each contender in a process of its own, and prints tables."""

import contextlib
import importlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

DATA = Path(os.environ.get("BATCHMILL_BENCHMARK_DATA", "data/benchmarks")).absolute()
PARTS = 50  # Examples from the same one of so many equal parts of the data are near each other.


def made(name, write):
    """A folder of the data. The first time, `write(folder)` fills it, and a run that is cut short leaves none."""
    folder = DATA / name
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder


def linked(folder, count):
    """So many folders of hard links to that one's files: the sources of a blend, each too large to be held."""

    def link(copy):
        shutil.copytree(folder, copy, copy_function=os.link, dirs_exist_ok=True)

    return [made(f"{folder}-{number}", link) for number in range(count)]


def isolated(function, *arguments, env=None):
    """Call a module-level function in a new process. It returns a dict, which gains two figures of memory.

    `peak_mb` is the most that the process, or a child, had resident. That counts mapped files, whose pages belong to
    the page cache. `private_mb` is the most that the process had of its own, by looking twenty times a second, or
    the function's own figure of that name if it is larger.
    """
    command = [sys.executable, __file__, function.__module__, function.__name__, json.dumps(arguments)]
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "BATCHMILL_CACHE": str(DATA / "cache"), **(env or {})}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise RuntimeError(f"{function.__name__}{arguments} failed:\n{result.stderr[-4000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def in_turns(*calls, rounds=3, files=()):
    """Each call's median figures over rounds in which they take turns, since a shared machine's speed drifts.

    A call is a function and its arguments, as for `isolated`. The `files` are read into the page cache before each.
    """

    def measure(call):
        warm(files)
        return isolated(*call)

    results = zip(*([measure(call) for call in calls] for _ in range(rounds)), strict=True)
    return [medians(own) for own in results]


def medians(results):
    return {key: statistics.median(each[key] for each in results) for key in results[0]}


def warm(paths):
    """Read the files into the page cache, which a shared machine empties within minutes."""
    for path in paths:
        with open(path, "rb") as file:
            while file.read(1 << 24):
                pass


def memory_mb(field):
    """A line of /proc/self/status, such as RssAnon (private) or VmHWM (peak)."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def private_mb_with_workers():
    """What this process and its descendants have now. A page that they share counts once."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # A process may end at any time.
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [os.getpid()]
    kilobytes = 0
    for member in family:
        family.extend(pid for pid, parent in parents.items() if parent == member)
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{member}/smaps_rollup").read_text().splitlines()
            kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return kilobytes * 1024 / 1e6


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_seconds(action, repeats=7, budget=20.0):
    """Fewer repeats, down to one, if they take longer than the budget."""
    times = [seconds(action)]
    while len(times) < repeats and sum(times) + times[-1] < budget:
        times.append(seconds(action))
    return statistics.median(times)


def steady_rate(counts, warm_up=1, limit=4):
    """Millions a second, after some seconds to warm up. `counts` yields each batch's tokens or bytes, without end."""
    next(counts)
    _stretch(counts, warm_up)
    total, took = _stretch(counts, limit)
    return total / took / 1e6


def _stretch(batches, limit):
    """The rows that come in about that many seconds, and the time that they took."""
    start, rows = time.perf_counter(), 0
    for count in batches:
        rows += count
        if time.perf_counter() > start + limit:
            break
    return rows, time.perf_counter() - start


def epoch_rate(rows_in_epoch, examples):
    """Examples a second over whole epochs after the first. `rows_in_epoch()` yields each batch's rows.

    The first epoch only warms up, so it is cut short after five seconds. If an epoch would take over 30 s, fifteen
    seconds of the second are timed, starting once its buffers have had three seconds to fill.
    """
    next(first := rows_in_epoch())
    rows, took = _stretch(first, 5)
    del first
    if rows * 30 < examples * took:
        _stretch(second := rows_in_epoch(), 3)
        rows, took = _stretch(second, 15)
        return rows / took

    def epoch():
        seen = sum(rows_in_epoch())
        if seen != examples:
            raise RuntimeError(f"an epoch had {seen} examples, not {examples}")

    return examples / median_seconds(epoch)


def show(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, (int, float)) else cell for cell in row) + " |")
    sys.stdout.flush()


def evict(paths):
    os.sync()
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _watch(peak):
    while True:
        peak["private_mb"] = max(peak["private_mb"], memory_mb("RssAnon"))
        time.sleep(0.05)


if __name__ == "__main__":
    threading.Thread(target=_watch, args=[private := {"private_mb": 0}], daemon=True).start()
    module, name, arguments = sys.argv[1:]
    measured = getattr(importlib.import_module(module), name)(*json.loads(arguments))
    workers_peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    private["private_mb"] = max(private["private_mb"], measured.get("private_mb", 0))
    print(json.dumps({**measured, **private, "peak_mb": max(memory_mb("VmHWM"), workers_peak)}))
