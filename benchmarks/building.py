"""Writing beside TensorFlow, a CPU-bound pipeline on one and two workers, and the memory of a large shuffle."""

import shutil

from harness import DATA, in_turns, isolated, median_seconds, seconds, show
from workloads import RECORDS, examples, files

OUT = DATA / "scratch"


def from_columns():
    import pyarrow as pa

    import batchmill as bm

    rows = list(examples("short"))
    table = pa.table({name: [row[name] for row in rows] for name in rows[0]})
    took = median_seconds(lambda: bm.write(OUT / "a", bm.from_arrays(table), shards=10, overwrite=True))
    return {"rate": RECORDS["short"] / took}


def from_dicts():
    import batchmill as bm

    rows = list(examples("short"))
    return {"rate": len(rows) / median_seconds(lambda: bm.write(OUT / "a", rows, shards=10, overwrite=True))}


def with_tensorflow(count=200_000):
    import tensorflow as tf

    rows = list(examples("short", count))

    def write():
        with tf.io.TFRecordWriter(str(OUT / "tf")) as writer:
            for row in rows:
                lists = {n: tf.train.Feature(int64_list=tf.train.Int64List(value=v.tolist())) for n, v in row.items()}
                writer.write(tf.train.Example(features=tf.train.Features(feature=lists)).SerializeToString())

    return {"rate": count / median_seconds(write)}


def pipeline(workers):
    import batchmill as bm

    @bm.pipelines.stage
    def spin(number: int) -> dict:
        return {"sum": sum(i * i % 7 for i in range(number, number + 250_000))}

    run = bm.pipelines.run_pipeline
    return {"seconds": seconds(lambda: run(spin, range(600), OUT / "spun", workers=workers, overwrite=True))}


def shuffle(paths):
    import batchmill as bm

    took = seconds(lambda: bm.write(OUT / "shuffled", bm.read(paths), shards=40, shuffle=True, overwrite=True))
    return {"seconds": took, "gb": sum(path.stat().st_size for path in OUT.glob("shuffled-*")) / 1e9}


def run():
    columns, dicts, peer = (each["rate"] for each in in_turns([from_columns], [from_dicts], [with_tensorflow]))
    rows = [["from columns", columns, f"{columns / peer:.0f}x"], ["from dicts", dicts, f"{dicts / peer:.1f}x"]]
    show("Writing the short workload", ["", "examples/s", "lead"], [*rows, ["protobuf and `TFRecordWriter`", peer, ""]])
    one, two = (each["seconds"] for each in in_turns((pipeline, 1), (pipeline, 2)))
    shuffled = isolated(shuffle, files("text", 30))
    rows = [
        ["CPU-bound pipeline, two workers against one", f"{one / two:.2f}x ({one:.0f} s and {two:.0f} s)"],
        [f"shuffling {shuffled['gb']:.1f} GB", f"{shuffled['seconds']:.0f} s, peak {shuffled['peak_mb']:.0f} MB"],
    ]
    show("The build engine", ["", ""], rows)
    shutil.rmtree(OUT)
