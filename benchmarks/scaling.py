"""The GIL, indexing, start-up, and fifty million records."""

import os
import resource
import subprocess
import sys
import time
from itertools import islice

from batchmill._storage.paths import Listing

from harness import DATA, in_turns, isolated, median_seconds, memory_mb, seconds, show
from workloads import RECORDS, files, loader


def busy_loop(paths):
    """The share of the time that a loop of pure Python, some 10 ms a batch, spends outside its own steps or waiting."""
    batches, working = loader("text", paths).epochs(None), 0.0
    next(batches)
    start = time.perf_counter()
    for _ in islice(batches, 1500):
        began, total = time.thread_time(), 0
        for i in range(100_000):
            total += i
        working += time.thread_time() - began
    return {"loss": 1 - working / (time.perf_counter() - start)}


def indexing(paths, cores):
    from batchmill._formats.tfrecord.finding import find_dataset
    from batchmill._formats.tfrecord.shard import Shard
    from batchmill._storage.threads import for_each_file

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    found, _ = find_dataset(Listing(paths))
    took = median_seconds(lambda: for_each_file("", found, lambda i: Shard.of(found[i]).scan()), 5)
    return {"rate": sum(file.size for file in found) / took / 1e9}


def start_up(paths):
    def timed(program):
        return median_seconds(
            lambda: subprocess.run([sys.executable, "-c", program], capture_output=True, check=True), 3
        )

    first_batch = f"import batchmill as bm; next(iter(bm.Loader(bm.read({paths}), bm.Buckets(16384))))"
    # Keras would also import JAX, pandas and more if they are installed, which is not TensorFlow's doing.
    alone = "import sys; sys.modules.update(dict.fromkeys('jax torch pandas scipy matplotlib grain'.split()))"
    return {
        "from process start to the first batch": timed(first_batch),
        "`import tensorflow` alone": timed(f"{alone}; import tensorflow"),
    }


def _huge():
    """5,000 shards of 10,000 short records. They are hard links to 100 different ones, to spare the disk."""
    import batchmill as bm

    folder = DATA / "huge"
    if not folder.exists():
        (folder / "_batchmill").mkdir(parents=True)
        originals = bm.write(DATA / "hundred" / "short", bm.read(files("short")), shards=100, overwrite=True)
        for number in range(5000):
            source, name = os.path.basename(originals[number % 100]), f"short-{number:05d}-of-05000"
            os.link(DATA / "hundred" / source, folder / name)
            os.link(DATA / "hundred" / "_batchmill" / f"{source}.index", folder / "_batchmill" / f"{name}.index")
    return str(folder)


def fifty_million(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    list(islice(loader("genome", files("genome")[:1]), 2))  # The interpreter and the kernels are not per record.
    before, start = memory_mb("RssAnon"), time.perf_counter()
    batches = loader("short", folder)
    running = iter(batches)
    next(running)
    first = time.perf_counter() - start
    rate = -batches.stats()["examples"]
    took = seconds(lambda: sum(1 for _ in islice(running, 10_000)))
    rate, private = (rate + batches.stats()["examples"]) / took, memory_mb("RssAnon") - before
    batches.seek(len(batches) - 1)
    state, endless = batches.state_dict(), batches.epochs(None)
    resume = seconds(lambda: (batches.load_state_dict(state), next(endless)))
    return {
        "first": first,
        "rate": rate,
        "bytes": private / 50,
        "resume": resume,
        "between": seconds(lambda: next(endless)),
    }


def hundred_epochs(paths):
    batches, sizes = loader("text", paths[:1]), []
    for _ in range(100):
        sum(1 for _ in batches)
        sizes.append(memory_mb("RssAnon"))
    return {"tenth": sizes[9], "last": sizes[-1]}


def run():
    columns = []
    for name in RECORDS:
        paths = files(name)
        columns.append(
            [f"{each['rate']:.2f}" for each in in_turns((indexing, paths, 1), (indexing, paths, 2), files=paths)]
        )
    labels = ["on one core", "on two"]
    show("Indexing, GB/s", ["", *RECORDS], zip(labels, *columns, strict=True))

    text = files("text")
    rows = [
        [label, f"{took:.1f} s"] for label, took in in_turns((start_up, text))[0].items() if not label.endswith("_mb")
    ]
    memory = isolated(hundred_epochs, text)
    rows += [
        ["speed that a busy Python loop loses", f"{isolated(busy_loop, text)['loss']:.1%}"],
        ["private memory after 10 and 100 epochs of one shard", f"{memory['tenth']:.0f} MB, {memory['last']:.0f} MB"],
    ]
    show("On the text workload", ["", ""], rows)

    huge = isolated(fifty_million, _huge())
    rows = [
        ["private memory, prefetched batches included", f"{huge['bytes']:.1f} bytes a record"],
        ["peak memory", f"{huge['peak_mb']:,.0f} MB"],
        ["from opening to the first batch", f"{huge['first']:.1f} s"],
        ["resuming at the last step", f"{huge['resume']:.2f} s"],
        ["between epochs", f"{huge['between']:.2f} s"],
        ["examples/s", huge["rate"]],
    ]
    show("50 million records in 5,000 shards, with 256 open files", ["", ""], rows)
