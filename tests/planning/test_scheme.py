import numpy as np
import pytest

import batchmill as bm

from support import REFERENCE, plain, reference

SCHEMES = reference("batching_schemes")


def fields(scheme, names):
    return {name: getattr(scheme, name) for name in names}


def test_schemes_are_tensor2tensor_s():
    for case in SCHEMES["batching_scheme"]:
        if "error" in case:
            with pytest.raises(bm.Error):
                bm.batching_scheme(**case["args"])
        else:
            assert fields(bm.batching_scheme(**case["args"]), case["result"]) == case["result"], case["args"]
    for case in SCHEMES["constant_batching_scheme"]:
        assert fields(bm.batching_scheme(**case["args"], constant=True), case["result"]) == case["result"]


def test_boundaries_are_tensor2tensor_s():
    for case in SCHEMES["bucket_boundaries"]:
        given = case["args"]
        arguments = (1, given["max_length"], given.get("min_length", 8), given.get("length_bucket_step", 1.1))
        if "error" in case or arguments[2] == 0:  # A boundary of 0 makes the original's scheme divide by zero.
            with pytest.raises(bm.Error, match=r"must be above 1|min_length_bucket"):
                bm.batching_scheme(*arguments)
        else:
            assert bm.batching_scheme(*arguments).boundaries == case["result"]


@pytest.mark.parametrize("case", SCHEMES["bucket_by_sequence_length"], ids=lambda case: str(case["boundaries"]))
def test_batches_leave_when_their_bucket_fills(tmp_path, case):
    dataset = bm.read(bm.write(tmp_path / "data", [{"x": [1] * n, "label": n} for n in case["lengths"]]))
    scheme = bm.batching_scheme(boundaries=case["boundaries"], batch_sizes=case["batch_sizes"])
    batches = bm.Loader(dataset, scheme, shuffle=False, extras=["index"])
    assert [{"example_indices": plain(b["index"]), "padded_length": b["x"].shape[1]} for b in batches] == case[
        "batches"
    ]


@pytest.mark.parametrize("case", reference("input_pipeline_eval")["cases"], ids=["keeping", "dropping"])
def test_the_evaluation_pipeline_gives_the_same_batches(case):
    scheme = bm.batching_scheme(**case["args"])
    assert fields(scheme, case["scheme"]) == case["scheme"]
    dataset = bm.read(REFERENCE / "t2t_files" / "algorithmic_reverse_binary40_test-dev-00000-of-00001")
    assert plain(bm.Loader(dataset, scheme, shuffle=False)) == case["batches"]


def test_an_example_s_length(tmp_path):
    for number, case in enumerate(case for case in SCHEMES["example_length"] if "result" in case):
        dataset = bm.read(bm.write(tmp_path / str(number), [{n: np.ones(s, int) for n, s in case["shapes"].items()}]))
        for least, batches in ((case["result"], 1), (case["result"] + 1, 0)):
            assert len(bm.Loader(dataset, bm.batching_scheme(999, min_length=least))) == batches


def test_padded_shapes(tmp_path):
    dataset = bm.read(bm.write(tmp_path / "data", [{"x": [1] * n, "y": [2] * n} for n in (1, 2, 9)]))
    scheme = bm.batching_scheme(boundaries=[5], batch_sizes=[2, 1], padded_shapes={"x": [12], "y": [None]})
    assert [(b["x"].shape, b["y"].shape) for b in bm.Loader(dataset, scheme, shuffle=False)] == [
        ((2, 12), (2, 2)),
        ((1, 12), (1, 9)),
    ]
    with pytest.raises(bm.Error, match="record 2 .*'x' has length 9, over the limit of 8"):
        bm.Loader(dataset, bm.batching_scheme(32, padded_shapes={"x": 8}))
