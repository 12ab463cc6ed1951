"""Pipelines of tf.data for the TFRecord workloads, each with the best settings found for it."""

from harness import epoch_rate
from workloads import MAX_TOKENS, RECORDS

SHUFFLE_BUFFER = {"short": 10_000, "text": 10_000, "genome": 64}
POOL = {"short": 32_768, "text": 16_384}
UNBUCKETED_ROWS = {"short": 200, "text": 80, "genome": 4}  # what the token budget holds on average


def _scheme(name):
    import batchmill as bm

    longest = {"short": 41, "text": 2048, "genome": 65536}[name]
    return bm.batching_scheme(MAX_TOKENS[name], longest, min_length_bucket=longest if name == "genome" else 8)


def tf_dataset(name, paths, bucketed):
    import tensorflow as tf

    auto = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    kinds = {"inputs": tf.int64, "targets": tf.float32 if name == "genome" else tf.int64}
    spec = {key: tf.io.FixedLenSequenceFeature([], kind, allow_missing=True) for key, kind in kinds.items()}

    def narrow(parsed):
        return {key: tf.cast(value, tf.int32) if value.dtype == tf.int64 else value for key, value in parsed.items()}

    data = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
    data = data.interleave(tf.data.TFRecordDataset, cycle_length=len(paths), block_length=16, **auto)
    data = data.shuffle(SHUFFLE_BUFFER[name])
    if bucketed:
        scheme = _scheme(name)
        data = data.map(lambda record: narrow(tf.io.parse_single_example(record, spec)), **auto)
        data = data.bucket_by_sequence_length(
            lambda example: tf.maximum(tf.shape(example["inputs"])[0], tf.shape(example["targets"])[0]),
            scheme.boundaries or [1 << 30],
            scheme.batch_sizes * (1 if scheme.boundaries else 2),
        )
    else:
        data = data.batch(UNBUCKETED_ROWS[name]).map(lambda rows: narrow(tf.io.parse_example(rows, spec)), **auto)
    return data.prefetch(tf.data.AUTOTUNE)


def tuned_tf_dataset(name, paths):
    """Stock ops only, but on whole pools of records: parse a pool, sort it by bucket, and cut it into batches."""
    import tensorflow as tf

    auto = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    scheme = _scheme(name)
    boundaries, batch_sizes = tf.constant(scheme.boundaries, tf.int64), tf.constant(scheme.batch_sizes, tf.int64)
    spec = dict.fromkeys(("inputs", "targets"), tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64))

    def sort(records):
        pool = tf.io.parse_example(tf.random.shuffle(records), spec)
        longest = tf.maximum(pool["inputs"].row_lengths(), pool["targets"].row_lengths())
        buckets = tf.searchsorted(boundaries, longest, side="right")
        order = tf.argsort(buckets, stable=True)
        counts = tf.math.bincount(buckets, minlength=len(scheme.batch_sizes), dtype=tf.int64)
        ends = tf.cumsum(counts)
        starts = tf.ragged.range(ends - counts, ends, batch_sizes)
        stops = tf.minimum(starts + batch_sizes[:, None], ends[:, None])
        cuts = tf.random.shuffle(tf.stack([starts.flat_values, stops.flat_values], axis=1))
        pool = {key: tf.gather(tf.cast(rows, tf.int32), order) for key, rows in pool.items()}
        return {key: (rows.flat_values, rows.row_splits) for key, rows in pool.items()}, cuts

    def batches(pool, cuts):
        def padded(values, splits, cut):
            own = splits[cut[0] : cut[1] + 1]
            return tf.RaggedTensor.from_row_splits(values[own[0] : own[-1]], own - own[0], validate=False).to_tensor()

        cuts = tf.data.Dataset.from_tensor_slices(cuts)
        return cuts.map(lambda cut: {key: padded(*rows, cut) for key, rows in pool.items()})

    data = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
    data = data.interleave(
        lambda path: tf.data.TFRecordDataset(path, buffer_size=8 << 20).batch(1024), cycle_length=len(paths), **auto
    )
    return data.rebatch(POOL[name]).map(sort, **auto).flat_map(batches).prefetch(tf.data.AUTOTUNE)


def pipeline(name, paths, way):
    """`way` is "tuned", "bucketed" or "unbucketed"."""
    return tuned_tf_dataset(name, paths) if way == "tuned" else tf_dataset(name, paths, way == "bucketed")


def warm_epochs(name, paths, way, times=1):
    data = pipeline(name, paths, way)
    rate = epoch_rate(lambda: (len(batch["inputs"]) for batch in data.as_numpy_iterator()), RECORDS[name] * times)
    return {"rate": rate}
