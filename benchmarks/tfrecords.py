"""An epoch from TFRecord files that are too large for batchmill to hold, beside tuned tf.data.

`headline` has the comparison from the page cache. This suite adds a cold cache, held data, and one thread.
"""

import feeding
import tf_data
from harness import evict, in_turns, isolated, seconds, show
from workloads import RECORDS, files, loader

TIMES = 10
# Every genome example has one length, so there is nothing to sort, and the better of the plain pipelines counts.
WAYS = {"short": ["tuned"], "text": ["tuned"], "genome": ["bucketed", "unbucketed"]}


def compare(name, rounds):
    """The figures of batchmill, and those of the fastest way of tf.data's."""
    paths = files(name, TIMES)
    peer_calls = [(tf_data.warm_epochs, name, paths, way, TIMES) for way in WAYS[name]]
    own, *peers = in_turns((feeding.batchmill, name, paths, None, TIMES), *peer_calls, files=paths, rounds=rounds)
    return own, max(peers, key=lambda each: each["rate"])


def first_epoch(name, paths, way):
    """With none of the data in the page cache. With no `way` of tf.data's, it is batchmill's."""
    batches = tf_data.pipeline(name, paths, way).as_numpy_iterator() if way else loader(name, paths)
    evict(paths)
    return {"rate": TIMES * RECORDS[name] / seconds(lambda: sum(1 for _ in batches))}


def _column(name):
    paths = files(name, TIMES)
    default, one_thread, held = in_turns(
        (feeding.batchmill, name, paths, None, TIMES),
        (feeding.batchmill, name, paths, 1, TIMES),
        (feeding.batchmill, name, files(name)),
        files=paths,
    )
    return {
        "cold page cache, batchmill": isolated(first_epoch, name, paths, None)["rate"],
        "cold page cache, tuned tf.data": max(isolated(first_epoch, name, paths, way)["rate"] for way in WAYS[name]),
        "against a tenth of the data, held in memory": f"{default['rate'] / held['rate']:.2f}x",
        "against one thread": f"{default['rate'] / one_thread['rate']:.2f}x",
    }


def run():
    columns = [_column(name) for name in RECORDS]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    show("Examples a second, from TFRecord files", ["", *RECORDS], rows)
