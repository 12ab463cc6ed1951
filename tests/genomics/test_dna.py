from itertools import product

import numpy as np
import pytest

import batchmill as bm
from batchmill.genomics import DNAEncoder, LogPoisson, RSquared, one_hot, reverse_complement, shift

from support import plain, reference


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_ids_are_tensor2tensor_s(size):
    facts, encoder = reference("dna_encoder")[f"chunk_size_{size}"], DNAEncoder(size, order="ACTG")
    assert encoder.vocab_size == facts["vocab_size"]
    assert [encoder.decode([i]).ljust(size, "0") for i in range(2, encoder.vocab_size)] == facts["tokens_from_id_2"]
    for case in facts["cases"]:
        rows = np.array([[letter == column for column in "ACTG"] for letter in case["text"]], bool).reshape(-1, 4)
        for dna in (case["text"], case["text"].lower().encode(), rows, rows.astype("f2")):
            assert plain(encoder.encode(dna)) == case["ids"]
        assert (encoder.decode(case["ids"]), plain(encoder.decode_one_hot([*case["ids"], 1, 0]))) == (
            case["decoded"],
            plain(rows),
        )
    for case in facts["decode_cases"]:
        if "error" in case or min(case["ids"]) < 0:
            with pytest.raises(bm.Error, match="outside the vocabulary"):
                encoder.decode(case["ids"])
        else:
            assert encoder.decode(case["ids"]) == case["result"]
    for text in (case["text"] for case in facts["odd_inputs"] if case["text"] != "acgt"):
        with pytest.raises(bm.Error, match=r"at position \d is not a base"):
            encoder.encode(text)


def test_any_chunk_size():
    tokens = sorted("".join(letters) for n in range(1, 6) for letters in product("ACGNT", repeat=n))
    assert [int(DNAEncoder(5).encode(token)[0]) for token in tokens[::7]] == list(range(2, len(tokens) + 2, 7))
    assert DNAEncoder(26).decode(DNAEncoder(26).encode("T" * 26 + "GATtacaRy")) == "T" * 26 + "GATTACANN"


def test_metrics_follow_the_reference_formulas():
    for case in reference("metrics")["cases"]:
        z, y = np.array(case["predictions"]), np.array(case["targets"])
        if z.shape != y.shape:
            with pytest.raises(bm.Error, match="do not match in shape"):
                LogPoisson().update(z, y)
            continue
        for name, weights in (("weights_all", None), ("weights_nonzero", y != 0)):
            (metric := LogPoisson()).update(z, y, weights)
            assert metric.result() == pytest.approx(case[name]["log_poisson_sum"] / case[name]["weight_sum"], rel=1e-5)
        if (z > 0).all() and y.std():  # The original takes predictions as they are, and here they are logs.
            (metric := RSquared()).update(np.log(z), y)
            assert metric.result() == pytest.approx(case["weights_all"]["r_squared"], rel=1e-5)


def test_r_squared_accumulates_ignores_missing_bins_and_is_one_for_a_perfect_model():
    rng = np.random.default_rng(0)
    y, z, weights = (
        rng.poisson(2, (6, 9, 1, 3)) + np.arange(6).reshape(6, 1, 1, 1),
        rng.normal(size=(6, 9, 1, 3)),
        rng.integers(0, 3, (6, 9)),
    )
    noisy, perfect = RSquared(), RSquared()
    for rows in (slice(0, 1), slice(1, 6)):
        noisy.update(z[rows], np.where(weights[rows, :, None, None], y[rows], np.nan), weights[rows])
        perfect.update(np.log(y[rows] + 1e-30), y[rows], weights[rows])
    counted_y, counted_z = (x.reshape(54, 3).repeat(weights.ravel(), 0) for x in (y, z))
    assert noisy.result() == pytest.approx(1 - np.mean((counted_y - np.exp(counted_z)) ** 2) / counted_y.var())
    assert perfect.result() == pytest.approx(1)


def bases(text):
    return ["ACGTN".index(letter) for letter in text]


BATCH = {
    "sequence": np.uint8([bases("AACGN")]),
    "target": np.float16([[[1, 2, 3], [4, 5, 6]]]),
    "umap": np.array([[True, False]]),
}


def test_reverse_complement_swaps_bins_and_strands_and_twice_is_the_identity():
    flip, rng = reverse_complement([2, 1, 0], probability=1), np.random.default_rng(0)
    once = flip(BATCH, rng)
    assert plain(once) == {
        "sequence": [bases("NCGTT")],
        "target": [[[6, 5, 4], [3, 2, 1]]],
        "umap": [[False, True]],
        "reversed": [True],
    }
    assert plain(flip(once, rng)) == plain(BATCH) | {"reversed": [False]}
    with pytest.raises(bm.Error, match="partners must name each other"):
        reverse_complement([1, 2, 0])
    with pytest.raises(bm.Error, match=r"put one_hot\(\) last"):
        flip(one_hot()(BATCH, rng), rng)


def test_one_hot_in_either_axis_order():
    expected = np.array([[[1, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]], "f4")
    np.testing.assert_array_equal(one_hot()(BATCH, None)["sequence"], expected, strict=True)
    np.testing.assert_array_equal(
        one_hot(channels_first=True)(BATCH, None)["sequence"], expected.transpose(0, 2, 1), strict=True
    )


def test_shifts_move_only_the_dna_and_a_resumed_run_sees_the_same():
    def loader():
        return bm.Loader(bm.from_arrays(BATCH).repeat(60), bm.Fixed(6), transform=[shift(2), reverse_complement(None)])

    first, resumed = loader(), loader()
    running = iter(first)
    next(running)
    resumed.load_state_dict(first.state_dict())
    batches = list(running)
    assert plain(batches) == plain(resumed)
    rows = [
        row
        for b in batches
        for row in zip(b["shift"], b["reversed"], plain(b["sequence"]), plain(b["target"]), strict=True)
    ]
    moved = {-2: "CGNNN", -1: "ACGNN", 0: "AACGN", 1: "NAACG", 2: "NNAAC"}
    assert {by for by, *_ in rows} == moved.keys()
    assert 15 < len(forward := [row for row in rows if not row[1]]) < 39
    assert all((dna, [target]) == (bases(moved[by]), plain(BATCH["target"])) for by, _, dna, target in forward)


RAGGED = bm.from_arrays({"sequence": [bases("CCG"), bases("AAAAT")], "target": [[[1, 2]], [[3, 4], [5, 6]]]})


@pytest.mark.parametrize("extra", ["valid", "length"])
def test_padding_stays_where_it_is(extra):
    flip = reverse_complement([1, 0], probability=1)
    (batch,) = bm.Loader(RAGGED, bm.Fixed(2), shuffle=False, extras=[extra], transform=flip)
    assert plain(batch["sequence"]) == [[*bases("CGG"), 0, 0], bases("ATTTT")]
    assert plain(batch["target"]) == [[[2, 1], [0, 0]], [[6, 5], [4, 3]]]
    shifted = bm.Loader(RAGGED, bm.Fixed(2), shuffle=False, extras=[extra], transform=shift(1)).epochs(30)
    assert {tuple(each["sequence"][0]) for each in shifted} == {(*bases(dna), 0, 0) for dna in ("CGN", "CCG", "NCC")}


def test_packed_examples_are_reversed_one_by_one():
    (batch,) = bm.Loader(RAGGED, bm.Pack(9, 1), transform=reverse_complement(None, probability=1))
    assert plain(batch["sequence"]) == [[*bases("ATTTTCGG"), 0]]


def test_what_cannot_be_known_gets_a_warning_and_named_targets_swap_their_strands():
    with pytest.warns(UserWarning, match="take its padding for data"):
        bm.Loader(RAGGED, bm.Fixed(2), transform=reverse_complement(None))
    batch, rng = {"sequence": BATCH["sequence"], "rna": BATCH["target"]}, np.random.default_rng(0)
    with pytest.warns(UserWarning, match="leaves 'rna' as it is"):
        reverse_complement([2, 1, 0])(batch, rng)
    assert plain(reverse_complement([2, 1, 0], probability=1, binned="rna")(batch, rng)["rna"]) == [
        [[6, 5, 4], [3, 2, 1]]
    ]
