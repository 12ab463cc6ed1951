"""TensorFlow reads our files, and we read its files."""

import numpy as np
import pytest

import batchmill as bm

from support import plain

pytestmark = [pytest.mark.tensorflow, pytest.mark.filterwarnings("ignore")]
COMPRESSIONS = [None, "gzip", "zlib"]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tensorflow_reads_our_files(tf, tmp_path, compression):
    rng = np.random.default_rng(0)
    examples = [
        {
            "ids": rng.integers(-(2**62), 2**62, i % 5),
            "grid": rng.random((i % 3, 2), np.float32),
            "words": [f"wört {i}"] * (i % 2),
            "exact": rng.random(),
        }
        for i in range(500)
    ]
    bm.write(tmp_path / "data", examples, shards=3, compression=compression)
    files = sorted(tf.io.gfile.glob(f"{tmp_path}/data*"))
    kinds = {"ids": tf.int64, "grid": tf.float32, "words": tf.string, "exact": tf.string}
    records = next(iter(tf.data.TFRecordDataset(files, (compression or "").upper()).batch(1000)))
    parsed = tf.io.parse_example(records, {name: tf.io.RaggedFeature(kind) for name, kind in kinds.items()})
    assert parsed["ids"].to_list() == [e["ids"].tolist() for e in examples]
    assert parsed["grid"].to_list() == [e["grid"].ravel().tolist() for e in examples]
    assert parsed["words"].to_list() == [[word.encode() for word in e["words"]] for e in examples]
    assert tf.io.decode_raw(parsed["exact"].values, tf.float64).numpy().ravel().tolist() == [
        e["exact"] for e in examples
    ]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_we_read_tensorflow_s_files(tf, tmp_path, compression):
    expected = [{"ids": list(range(-3, i * 50, 7)), "steps": [[0.5 * i, 1.0]] * (i % 4)} for i in range(200)]
    with tf.io.TFRecordWriter(str(tmp_path / "data"), (compression or "").upper()) as writer:
        for example in expected:
            message = tf.train.SequenceExample()
            message.context.feature["ids"].int64_list.value.extend(example["ids"])
            for step in example["steps"]:
                message.feature_lists.feature_list["steps"].feature.add().float_list.value.extend(step)
            writer.write(message.SerializeToString())
    assert plain(bm.read(tmp_path / "data")) == expected
