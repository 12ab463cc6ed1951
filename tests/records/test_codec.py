"""The codec against the protobuf runtime."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchmill as bm

from support import plain, protos, wire

INT64 = st.integers(-(2**63), 2**63 - 1)


@pytest.mark.parametrize("seed", range(4))
def test_every_valid_encoding_reads_as_the_runtime_reads_it(tmp_path, seed):
    rng = random.Random(seed)
    records = [wire.record(rng) for _ in range(300)]
    dataset = bm.read(protos.write(tmp_path / "records", records))
    for example, record in zip(dataset, records, strict=True):
        wire.check_reads_as(example, protos.SequenceExample.FromString(record))


@settings(max_examples=40)
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "ints": st.lists(INT64 | st.integers(0, 70_000), max_size=40),
                "floats": st.lists(st.floats(width=32, allow_nan=False), max_size=5),
                "größe": st.lists(st.binary(max_size=200), max_size=3),
            }
        ),
        max_size=6,
    )
)
def test_the_runtime_reads_what_is_written(tmp_path, examples):
    paths = bm.write(tmp_path / "data", examples, features={"floats": bm.Feature("float32")}, overwrite=True)
    assert protos.parsed(*paths) == examples
    assert plain(bm.read(paths)) == examples


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool"])
def test_narrowing_holds_the_whole_range_and_refuses_one_more_at_any_position(tmp_path, dtype):
    least, most = (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    rng = random.Random(0)
    rows = [[min(most, rng.getrandbits(rng.choice([1, 7, 14, 21]))) for _ in range(n)] for n in range(60)]
    rows += [[*[1] * n, edge, *[0] * 20] for n in range(10) for edge in (least, most)]
    wrong = [[*[1] * n, v, *[0] * 20] for n in (0, 5, 8, 17) for v in (least - 1, most + 1) if dtype != "int64"]
    path = protos.write(tmp_path / "data", [protos.example(x=row) for row in rows + wrong])
    dataset = bm.read(path, features={"x": bm.Feature(dtype)})
    assert [example["x"].tolist() for example in dataset[: len(rows)]] == rows
    for number in range(len(rows), len(dataset)):
        with pytest.raises(bm.Error, match=rf"record {number} \(byte [\d,]+\): feature 'x'.* not fit in {dtype}"):
            dataset[number]


def test_frames_match_the_reference_crc_at_every_length_and_alignment(tmp_path):
    rng = random.Random(0)
    records = [rng.randbytes(size) for size in (*range(300), *range(300, 9000, 97), 3 << 20)]
    bm.write_records(tmp_path / "records", records)
    assert (tmp_path / "records").read_bytes() == protos.framed(records)
    assert list(bm.read_records(tmp_path / "records")) == records


def test_feature_lists_read_as_steps_by_width_or_flat_with_their_widths(tmp_path):
    records = [
        protos.sequence_example({"even": [7]}, {"even": [[1, 2], [3, 4]], "ragged": [[1.0], [], [2.0, 3.0]]}),
        protos.sequence_example({}, {"even": [[5, 6]]}),
    ]
    dataset = bm.read(protos.write(tmp_path / "data", records))
    assert plain(next(iter(bm.Loader(dataset, bm.Fixed(2), shuffle=False, pad=-1)))) == {
        "even": [[7], [-1]],
        "even_steps": [[[1, 2], [3, 4]], [[5, 6], [-1, -1]]],
        "ragged": [[1, 2, 3], [-1, -1, -1]],
        "ragged_widths": [[1, 0, 2], [-1, -1, -1]],
    }
