import json

import numpy as np
import pytest

import batchmill as bm


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("plan") / "data"
    lengths = np.random.default_rng(0).integers(1, 90, (500, 2))
    bm.write(prefix, ({"a": np.ones(a, int), "b": np.ones(b, int)} for a, b in lengths), compression="gzip")
    return prefix


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        (
            "--max-tokens 512 --max-length 80 --too-long drop --min-length 9",
            bm.Buckets(512, min_length=9, max_length=80, too_long="drop"),
        ),
        ("--max-tokens 512 --shapes 4", bm.Buckets(512, shapes=4)),
        ("--pack 64 --batch-size 4 --too-long truncate", bm.Pack(64, 4, too_long="truncate")),
        ("--batch-size 16", bm.Fixed(16)),
    ],
)
def test_the_plan_is_what_the_loader_then_does(cli, prefix, cache, options, policy):
    report = json.loads(cli("plan", prefix, *options.split(), "--world-size", 2, "--remainder", "drop", "--json").out)
    assert not (cache / "staged").exists()
    chosen, *others = report["policies"]
    assert len(others) == 4
    loaders = [bm.Loader(bm.read(prefix), policy, rank=rank, world_size=2, remainder="drop") for rank in range(2)]
    batches = [batch for loader in loaders for batch in loader]
    assert chosen["steps"] == len(batches) / 2
    assert chosen["padding"] == pytest.approx(
        np.mean(np.concatenate([b[n].ravel() for b in batches for n in "ab"]) == 0)
    )
    assert set(map(tuple, chosen["shapes"])) == {(*b["a"].shape, b["b"].shape[1]) for b in batches}
    for reason in ("dropped_too_short", "dropped_too_long", "dropped_remainder", "truncated"):
        assert chosen[reason] == loaders[0].stats()[reason]


def test_the_table_and_the_picture(cli, prefix, tmp_path):
    shown = cli("plan", prefix, "--shapes", 4, "--plot", tmp_path / "plan.png").out
    longest = [max(map(len, example.values())) for example in bm.read(prefix)]
    assert f"the longest of a, b: length {min(longest)} to {max(longest)}, mean {np.mean(longest):.1f}" in shown
    assert "* Buckets(4096, shapes=4)" in shown
    assert "No example is dropped or cut short." in shown
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_chunks_are_compared_with_packed_rows_of_the_same_shape_that_lose_nothing(cli, tmp_path):
    bm.write(tmp_path / "data", [{"ids": np.ones(length, int)} for length in (5, 700, 30)])
    report = json.loads(cli("plan", tmp_path / "data", "--chunk", 16, "--batch-size", 4, "--json").out)
    (pack,) = (each for each in report["policies"] if each["policy"] == "Pack(16, rows=4)")
    assert pack["truncated"] == 0


def test_the_advice_for_a_long_example_names_the_flag(cli, prefix):
    assert 'Pass --too-long "split" to keep every token' in cli("plan", prefix, "--pack", 8, status=1).err
