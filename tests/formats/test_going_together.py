"""Sources of unlike storage in one run, and the advice for those that outgrow the cache."""

import re

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import batchmill as bm

from support import writers

RAW = {"input_ids": bm.Feature("int64", raw=True)}
DOCUMENTS = [np.full(1000, 70_000 + number) for number in range(8)]


def opener(form, folder):
    """Write a file of 8,000 bytes of tokens for each document, and return what opens them."""
    folder.mkdir()
    if form == "remote":
        for number, ids in enumerate(DOCUMENTS):
            with fsspec.open(f"memory://{folder}/{number}.arrow", "wb") as file:
                writers.arrow(file, pa.table({"input_ids": [ids]}))
        return lambda **options: bm.read(f"memory://{folder}", **options)
    if form == "gzip":
        prefix = folder / "data"
        bm.write(prefix, bm.from_arrays({"input_ids": DOCUMENTS}), shards=8, compression="gzip", features=RAW)
        return lambda **options: bm.read(prefix, **options)
    for number, ids in enumerate(DOCUMENTS):
        if form == "tar":
            writers.tar(folder / f"{number}.tar.gz", [(f"{number}.input_ids", ids.tobytes())], "w:gz")
        elif form == "parquet":
            writers.parquet(folder / f"{number}.parquet", pa.table({"input_ids": [ids]}))
        else:
            writers.arrow(folder / f"{number}.arrow", pa.table({"input_ids": [ids]}), compression="lz4")
    features = RAW if form == "tar" else None
    return lambda **options: bm.read(folder, columns=["input_ids"], features=features, **options)


def tokens_in(data):
    return {int(token) for batch in bm.Loader(data, bm.Chunk(100, 2)) for token in batch["input_ids"].flat}


def blended(**sources):
    return bm.blend(sources, weights=dict.fromkeys(sources, 1), tokens=20_000)


@pytest.mark.parametrize("form", ["tar", "gzip"])
@pytest.mark.parametrize("is_wide_first", [False, True])
def test_raw_tokens_blend_with_others_of_another_width(tmp_path, form, is_wide_first):
    wide = opener(form, tmp_path / "wide")()
    narrow_feature = {"input_ids": bm.Feature("uint16", raw=True)}
    narrow = bm.read(bm.write(tmp_path / "narrow", [{"input_ids": [65_535] * 900}], features=narrow_feature))
    sources = {"a": wide, "b": narrow} if is_wide_first else {"a": narrow, "b": wide}
    expected = {65_535, *range(70_000, 70_008)}
    assert tokens_in(blended(**sources)) == expected
    mixture = bm.mix(sources)
    assert tokens_in(blended(mixture=mixture)) == expected
    steps = list(bm.Loader(mixture, bm.Fixed(3), extras=["source"]))
    assert all(len(set(step["source"].tolist())) == 1 for step in steps)  # as released
    assert {int(token) for step in steps for token in step["input_ids"].flat} - {0} == expected


@pytest.mark.parametrize("form", ["parquet", "arrow", "tar", "gzip", "remote"])
def test_the_advice_for_a_small_cache_works(tmp_path, form, monkeypatch):
    read = opener(form, tmp_path / "in")
    expected = set(range(70_000, 70_008))
    monkeypatch.setenv(
        "BATCHMILL_CACHE_LIMIT", "110KB" if form == "tar" else "30KB"
    )  # A tar is padded to 20,480 bytes.
    with pytest.raises(bm.Error, match="a few files at a time with window="):
        tokens_in(read(stage=True))
    with pytest.raises(bm.Error, match="Choose a smaller window="):
        tokens_in(read(window=6))
    assert tokens_in(read(window=1)) == expected
    with pytest.raises(bm.Error, match="Read it without window=") as refusal:
        blended(a=read(window=1))
    assert ("stage=False" in str(refusal.value)) == (form == "remote")
    if form == "remote":
        with pytest.raises(bm.Error, match="Read it by range with stage=False"):
            tokens_in(blended(a=read(stage=True)))
        assert tokens_in(blended(a=read(stage=False))) == expected
    else:
        needed = re.search(r"takes ([\d,]+) bytes", str(refusal.value))[1]
        monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", needed.replace(",", ""))
        assert tokens_in(blended(a=read())) == expected


def test_a_column_that_is_decoded_twice_counts_once_in_the_cache(tmp_path, monkeypatch):
    path = writers.parquet(tmp_path / "a.parquet", pa.table({"ids": [*map(list, DOCUMENTS[:7]), [None]]}))
    monkeypatch.setenv("BATCHMILL_CACHE_LIMIT", "60KB")
    assert bm.read(path).lengths("ids").tolist() == [1000] * 7 + [1]
