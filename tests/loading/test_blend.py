import itertools
import json
import random
from collections import defaultdict

import numpy as np
import pytest

import batchmill as bm
from batchmill._planning.interleaving import Interleaver

from support import plain, writers
from support.pieces import EXTRAS, pieces_in

POLICIES = {
    "chunk": lambda n: bm.Chunk(16, n),
    "pack": lambda n: bm.Pack(16, n, too_long="split"),
    "fixed": lambda n: bm.Fixed(n),
    "buckets": lambda n: bm.Buckets(40 * n),
    "shapes": lambda n: bm.Buckets(20 * n, max_length=16, shapes=2, too_long="split"),
}


def source(first, count, longest):
    """Its tokens are distinct, and start at `first`."""
    lengths = np.random.default_rng(first).integers(1, longest + 1, count)
    return bm.from_arrays({"input_ids": np.split(first + np.arange(lengths.sum()), lengths.cumsum()[:-1])})


SMALL = {"a": source(1000, 30, 30), "b": source(2000, 50, 4), "c": source(3000, 9, 12)}


@pytest.mark.parametrize("policy", [bm.Chunk(512, 2), bm.Pack(512, 2, too_long="split"), bm.Buckets(1024)])
def test_shares_hold_in_every_stretch_of_every_stage(policy):
    sources = {"long": source(1, 300, 600), "short": source(2, 9000, 20), "middle": source(3, 900, 100)}
    stages = [(0, {"long": 6, "short": 3, "middle": 1}), (2_000_000, {"long": 1, "middle": 4})]
    loader = bm.Loader(
        bm.blend(sources, weights=stages, tokens=4e6), policy, batches_per_step=4, extras=["source", "length"]
    )
    text, tokens = loader.summary(), []
    for batch in loader:
        real = batch["source"] >= 0
        tokens.append(np.bincount(batch["source"][real], batch["input_ids_length"][real], 3))
    assert len(tokens) == len(loader)
    totals = np.cumsum(tokens, axis=0)
    assert totals[-1].sum() == pytest.approx(4e6, rel=0.01)
    assert [loader.stats()[f"tokens/{name}"] for name in sources] == totals[-1].tolist()
    for start, shares in (
        (0, [0.6, 0.3, 0.1]),
        (0.9e6, [0.6, 0.3, 0.1]),
        (2.1e6, [0.2, 0, 0.8]),
        (2.9e6, [0.2, 0, 0.8]),
    ):
        first, last = totals[totals.sum(axis=1).searchsorted([start, start + 1e6])]
        assert (last - first) / (last - first).sum() == pytest.approx(shares, abs=0.005)
    rows = [line.split() for line in text.splitlines()[4:]]
    assert [row[:2] for row in rows] == [
        ["0", "long"],
        ["0", "short"],
        ["0", "middle"],
        ["2,000,000", "long"],
        ["2,000,000", "middle"],
    ]
    told = int(rows[1][2].replace(",", ""))
    assert told == pytest.approx(totals[-1][1], rel=0.005)
    assert float(rows[1][4]) == pytest.approx(told / sources["short"].lengths("input_ids").sum(), abs=0.01)
    assert f"{loader.stats()['padding']:.1%} padding" in text or isinstance(policy, bm.Buckets)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(6))
def test_no_token_is_repeated_or_skipped_within_a_pass_whatever_changes(policy, seed):
    rng, streams, state = random.Random(seed), defaultdict(list), None
    for _ in range(8):
        names = rng.sample(list(SMALL), rng.randint(1, 3))
        stages = [(start, {name: rng.choice([1, 2, 5]) for name in names}) for start in (0, rng.randint(1, 9000))]
        run, ranks = (
            bm.blend({n: SMALL[n] for n in names}, weights=stages, tokens=rng.randint(10**6, 10**7)),
            rng.randint(1, 3),
        )
        options = {
            "world_size": ranks,
            "extras": [*EXTRAS, "source"],
            "batches_per_step": rng.choice([None, 6]),
            "threads": 0,
        }
        own, steps = POLICIES[policy](rng.randint(1, 3)), rng.randint(0, 12)
        loaders = [bm.Loader(run, own, rank=rank, **options) for rank in range(ranks)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        for parts in zip(*(list(itertools.islice(loader.steps(), steps)) for loader in loaders), strict=True):
            batches = [batch for part in parts for batch in part.batches]
            for origin, index, offset, tokens in pieces_in(batches):
                assert SMALL[names[origin]][index]["input_ids"][offset:][: len(tokens)].tolist() == tokens
                streams[names[origin]] += tokens
            groups = {"buckets": [[batch] for batch in batches], "shapes": [batches]}.get(policy, [])
            assert all(len({piece[0] for piece in pieces_in(group)}) == 1 for group in groups)
        state = json.loads(json.dumps(loaders[-1].state_dict()))
    for name, stream in streams.items():
        size = SMALL[name].lengths("input_ids").sum()
        passes = [tuple(stream[start : start + size]) for start in range(0, len(stream), size)]
        assert all(len(set(each)) == len(each) for each in passes)
        assert name == "c" or len(set(passes)) == len(passes)


def loader_of(sources=SMALL, weights=None, tokens=3200, policy=None, max_passes=None, **options):
    run = bm.blend(sources, weights=weights or dict.fromkeys(sources, 1), tokens=tokens, max_passes=max_passes)
    return bm.Loader(run, policy or bm.Chunk(16, 2), **options)


def test_the_order_in_which_sources_are_given_only_numbers_them():
    forward, backward = (list(loader_of(each, extras=["source"])) for each in (SMALL, dict(reversed(SMALL.items()))))
    assert plain(b["input_ids"] for b in forward) == plain(b["input_ids"] for b in backward)
    assert all(
        np.array_equal(np.where(b["source"] < 0, -1, 2 - b["source"]), f["source"])
        for f, b in zip(forward, backward, strict=True)
    )


def test_a_finished_run_can_be_made_longer_and_new_weights_do_not_catch_up():
    expected = plain(loader_of(tokens=6400))
    done = plain(first := loader_of())
    same, longer, reweighted = (
        loader_of(),
        loader_of(tokens=6400),
        loader_of(weights={"a": 1, "b": 0, "c": 3}, tokens=6400),
    )
    for loader in (same, longer, reweighted):
        loader.load_state_dict(first.state_dict())
    assert (first.epoch, list(same), len(longer)) == (1, [], len(expected))
    assert done + plain(longer) == expected
    assert len(reweighted) - len(done) == len(list(reweighted))
    assert [reweighted.stats()[f"tokens/{name}"] for name in "abc"] == pytest.approx([800, 0, 2400], abs=40)


def test_a_tiny_weight_is_honoured_in_a_run_of_any_length():
    loader = loader_of(weights={"a": 1, "b": 0.0001, "c": 0}, tokens=10**13, policy=bm.Chunk(16, 10_000))
    for step in (0, len(loader) - 3):
        tokens = sum(p["length"] for n in range(3) for p in loader.locate(step + n) if p["source"] == 1)
        assert 16 < tokens <= 64


def test_dealing_is_as_even_as_its_tree_is_deep():
    weights = np.random.default_rng(0).random(37) ** 8 * (np.arange(37) % 9 > 0)
    dealer, first = Interleaver(weights.tolist()), (1 << 45) - 500
    sources, numbers = dealer.whose(first + np.arange(20_000))
    before, after = dealer.counts(first), dealer.counts(first + 20_000)
    assert all(numbers[sources == n].tolist() == list(range(before[n], after[n])) for n in range(37))
    assert (abs(after - before - 20_000 * weights / weights.sum()) <= 6 * (weights > 0)).all()


def test_formats_and_widths_may_differ_but_tokenizers_warn(tmp_path):
    narrow, wide = (
        bm.read(writers.datatrove(tmp_path / "a.ds", [[65_535] * 16])),
        bm.from_arrays({"input_ids": np.full((1, 16), -7, "i4")}),
    )
    (batch,) = loader_of({"a": narrow, "b": wide}, tokens=32)
    assert (sorted(batch["input_ids"][:, 0]), batch["input_ids"].dtype) == ([-7, 65_535], "int32")
    writers.datatrove(tmp_path / "b.ds", [[1]]).with_suffix(".ds.metadata").write_text("other|2")
    with pytest.warns(UserWarning, match="'a' with some/tokenizer, 'b' with other"):
        loader_of({"a": narrow, "b": bm.read(tmp_path / "b.ds")})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": 1, "b": -1, "c": 1}}, "'b' needs a weight"),
        ({"weights": {"a": 1, "b": float("nan"), "c": 1}}, "'b' needs a weight"),
        ({"weights": {"a": 1, "b": 1}}, "'c' has no weight"),
        ({"weights": {"a": 1, "b": 1, "cc": 1}}, "Unknown source in weights 'cc'"),
        ({"weights": dict.fromkeys("abc", 0)}, "All weights are 0"),
        ({"weights": {"a": 1e-7, "b": 1, "c": 1}}, "'a' would get none"),
        ({"weights": [(0, {"a": 1, "b": 1}), (9999, {"c": 1})]}, "'c' would get none"),
        ({"weights": [(5, {"a": 1})]}, "start at token 0"),
        ({"weights": [(0, {"a": 1}), (9, {"b": 1}), (9, {"c": 1})]}, "in order"),
        ({"max_passes": 10}, "'c' would need 20.250 passes"),
        ({"sources": SMALL | {"d": bm.from_arrays({"x": [[1]]})}}, "Source 'd' has the features"),
        ({"sources": SMALL | {"d": bm.from_arrays({"input_ids": [[], []]})}}, "'d' has a weight, but no tokens"),
        ({"policy": bm.Pack(16, 2)}, "Source 'a': row .* over the limit"),
    ],
)
def test_what_is_wrong_is_refused_at_once(options, message):
    with pytest.raises(bm.Error, match=message):
        loader_of(**options)


def test_one_whole_pass_is_within_max_passes():
    tokens = int(SMALL["a"].lengths("input_ids").sum())
    assert len(loader_of({"a": SMALL["a"]}, tokens=tokens, policy=bm.Chunk(16, 7), max_passes=1)) == tokens // (16 * 7)


def test_other_data_under_a_name_and_other_cuts_are_refused():
    next(iter(first := loader_of(policy=bm.Chunk(16, 6))))
    for loader, message in (
        (loader_of(SMALL | {"b": SMALL["c"]}), "Source 'b' is other data"),
        (loader_of(policy=bm.Chunk(17, 2)), "Source 'a' is in the middle of a pass"),
    ):
        with pytest.raises(bm.Error, match=message):
            loader.load_state_dict(first.state_dict())


def test_the_commands_take_a_blend(tmp_path, cli):
    given = ["--tokens", "1e4", "--chunk", 16, "--weight", "a=3", "--weight", "b=1", "--stage", "5e3:b=1"]
    given += [f"--source={name}={bm.write(tmp_path / name, SMALL[name])[0]}" for name in "ab"]
    summary = json.loads(cli("plan", *given, "--plot", tmp_path / "shares.png", "--json").out)["summary"]
    assert [share["share"] for share in summary["shares"]] == pytest.approx([0.75, 0.25, 1], abs=0.01)
    assert (tmp_path / "shares.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(cli("feed", *given, "--json").out)["tokens/a"] == pytest.approx(3750, abs=32)
    assert {piece["name"] for piece in json.loads(cli("plan", *given, "--step", 70, "--json").out)} == {"b"}
