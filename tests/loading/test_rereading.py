"""The warning for a loader that reads long TFRecords many times over. Any other warning fails a test."""

import re
import shlex

import numpy as np
import pytest

import batchmill as bm

from support import plain

LONG = [{"ids": np.arange(n, n + 1000 + n)} for n in range(20)]
CUTTING = [bm.Chunk(50, 2), bm.Pack(50, 2, too_long="split"), bm.Pack(50, 2, too_long="crop")]


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr("batchmill._loading.rereading._LEAST_TOKENS", 15_000)
    monkeypatch.setattr("batchmill._loading.rereading._SAMPLED_EXAMPLES", 10)


@pytest.mark.parametrize("policy", CUTTING, ids=repr)
@pytest.mark.parametrize("more", [{}, {"label": 1}], ids=["ids", "and a label"])
def test_the_command_that_it_gives_settles_it(tmp_path, large, cli, policy, more):
    data = bm.read(bm.write(tmp_path / "my web", [example | more for example in LONG], shards=2))
    if more and isinstance(policy, bm.Chunk):
        data = bm.read(tmp_path / "my web", columns=["ids"])
    with pytest.warns(UserWarning, match="about 2[01] tokens for each") as caught:
        loader = bm.Loader(data, policy)
    assert [warning.filename for warning in caught] == [__file__]
    _, *arguments, _ = shlex.split(re.search('Run "(.*)"', str(caught[0].message))[1])
    cli(*arguments, tmp_path / "flat")
    assert plain(bm.Loader(bm.read(tmp_path / "flat"), policy)) == plain(loader)


def test_a_blend_names_the_source_that_is_at_fault(tmp_path, large):
    flat = bm.read(bm.write(tmp_path / "flat", LONG, format="megatron"))
    records = bm.read(bm.write(tmp_path / "records", LONG))
    with pytest.warns(UserWarning, match=r"convert \S*/records --to megatron"):
        bm.Loader(bm.blend({"a": flat, "b": records}, weights={"a": 1, "b": 1}, tokens=5000), bm.Chunk(50, 2))


def test_small_data_gives_no_warning(tmp_path):
    data = bm.read(bm.write(tmp_path / "web", LONG))
    assert all(len(bm.Loader(data, policy)) for policy in CUTTING)


@pytest.mark.parametrize("policy", [bm.Chunk(512, 2), bm.Pack(2048, 2, too_long="split"), bm.Fixed(2)], ids=repr)
def test_nor_do_records_that_are_cut_little_or_not_at_all(tmp_path, large, policy):
    assert len(bm.Loader(bm.read(bm.write(tmp_path / "web", LONG)), policy))
