"""Reading our own files with `features=`."""

import numpy as np
import pytest

import batchmill as bm


@pytest.mark.parametrize(
    ("written", "dtype"),
    [
        (np.array([1.0, 2.5]), "float32"),
        (np.array([1.0, 2.5]), "float64"),
        (np.array([1.0, 2.0]), "int16"),
        (np.array(["2020-01-01", "NaT"], "datetime64[D]"), "datetime64[s]"),
        (np.array([2**63 + 2048, 1], "uint64"), "float64"),
        (np.array([7, 1], "uint64"), "int8"),
        (np.array([7, 1], "int32"), "uint64"),
        (np.array([7, 1], "int32"), "float32"),
    ],
)
def test_another_dtype_converts_the_values(tmp_path, written, dtype):
    bm.write(tmp_path / "data", [{"x": written}])
    dataset = bm.read(tmp_path / "data", features={"x": bm.Feature(dtype, (2,))})
    for values in (dataset[0]["x"], next(iter(bm.Loader(dataset, bm.Fixed(1))))["x"][0]):
        np.testing.assert_array_equal(values, written.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("written", "feature", "message"),
    [
        ([-1], bm.Feature("uint64"), "-1 does not fit in uint64"),
        ([0.5], bm.Feature("int32"), "0.5 does not fit in int32"),
        ([0.5], bm.Feature("float32", raw=True), "was written as float64"),
        (b"x", bm.Feature("bytes", (), default=""), "The default of feature 'x' does not fit"),
    ],
)
def test_what_cannot_be_converted_is_an_error(tmp_path, written, feature, message):
    bm.write(tmp_path / "data", [{"x": written}])
    with pytest.raises(bm.Error, match=message):
        bm.read(tmp_path / "data", features={"x": feature})[0]


@pytest.mark.parametrize("dtype", [None, "datetime64"])
def test_a_dtype_must_be_whole(dtype):
    with pytest.raises(bm.Error, match="not a whole dtype"):
        bm.Feature(dtype)
