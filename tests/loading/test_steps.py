"""The same steps on any number of ranks, and finding one's way among them."""

import itertools
import json
import pickle

import pytest

import batchmill as bm

from support import plain
from support.formats import documents
from support.pieces import EXTRAS, pieces_in
from support.thresholds import lower_thresholds

DOCUMENTS = documents(400)
DATA = bm.from_arrays({"input_ids": DOCUMENTS})
POLICIES = {
    "fixed": bm.Fixed(3),
    "buckets": bm.Buckets(70),
    "cropping": bm.Buckets(40, max_length=20, shapes=[8, 20], too_long="crop"),
    "pack": bm.Pack(32, 2, too_long="split"),
    "chunk": bm.Chunk(33, 2, overlap=1),
}
SOURCES = {
    "dataset": lambda folder: DATA,
    "windows": lambda folder: bm.read(bm.write(folder / "data", DATA, shards=31), window=2),
    "generator": lambda folder: bm.from_generator(DATA.__iter__, buffer=150),
    "blend": lambda folder: bm.blend({"a": DATA[:40], "b": DATA[40:]}, weights={"a": 1, "b": 2}, tokens=8000),
}


def noisy(batch, rng):
    return batch | {"noise": rng.random()}


def ranks_of(source, policy, count, state=None, **options):
    extras = [*EXTRAS, *["source"] * ("Blend" in repr(source))]
    options = {
        "world_size": count,
        "batches_per_step": 12,
        "extras": extras,
        "transform": noisy,
        "threads": 0,
    } | options
    loaders = [bm.Loader(source, policy, rank=rank, **options) for rank in range(count)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def run(loaders, count=None):
    """Each step's number, counts and batches, over all ranks."""
    steps = []
    for parts in zip(*(list(itertools.islice(loader.steps(), count)) for loader in loaders), strict=True):
        (counts,) = {(part.number, part.tokens, part.examples) for part in parts}
        pieces = pieces_in(batches := [batch for part in parts for batch in part.batches])
        assert counts[1:] == (sum(len(tokens) for *_, tokens in pieces), len(pieces))
        steps.append((counts, plain(batches)))
    return steps


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("source", SOURCES)
def test_steps_are_the_same_on_any_world_size_and_across_a_resize(tmp_path, source, policy):
    data, policy = SOURCES[source](tmp_path), POLICIES[policy]
    expected = run(ranks_of(data, policy, 12, batches_per_step=None))
    assert [number for (number, _, _), _ in expected] == list(range(len(expected)))
    assert run(ranks_of(data, policy, 1, threads=2)) == run(ranks_of(data, policy, 4, prefetch=3000)) == expected
    seen, state = [], None
    for count, steps in ((3, 2), (12, 1), (1, 2), (4, None)):
        seen += run(loaders := ranks_of(data, policy, count, state), steps)
        (state,) = map(json.loads, {json.dumps(loader.state_dict()) for loader in loaders})
        assert source == "generator" or len(loaders[0]) == len(expected) * 12 // count
    assert seen == expected


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("source", SOURCES)
def test_seek_and_locate_find_any_step(tmp_path, monkeypatch, source, policy):
    lower_thresholds(monkeypatch)
    (loader,) = ranks_of(SOURCES[source](tmp_path), POLICIES[policy], 1)
    loader.set_epoch(2)
    steps = list(loader.steps())
    loader.set_epoch(2)
    for step in (steps[-1], steps[1], steps[len(steps) // 2]):
        assert loader.locate(step.number) == [
            {"source": origin, "index": index, "offset": offset, "length": len(tokens)}
            for origin, index, offset, tokens in pieces_in(step.batches)
        ]
        loader.seek(step.number)
        assert plain(next(pickle.loads(pickle.dumps(loader)).steps()).batches) == plain(step.batches)
    assert plain(next(loader.steps()).batches) == plain(step.batches)
    with pytest.raises(bm.Error, match="There is no step"):
        loader.locate(len(steps))
    if source in ("dataset", "windows"):
        tokens, room = sum(s.tokens for s in steps), sum(b["input_ids"].size for s in steps for b in s.batches)
        expected = (
            f"{len(steps)} steps of 12 batches: {tokens:,} tokens of input_ids, with {1 - tokens / room:.1%} padding"
        )
        assert expected in loader.summary()


def test_seeking_locating_and_the_summary_read_nothing(tmp_path):
    paths = bm.write(tmp_path / "data", DATA)
    loader = bm.Loader(bm.read(paths), bm.Buckets(30, min_length=2, too_long="truncate"))
    (tmp_path / paths[0]).unlink()
    loader.seek(70)
    assert (len(loader.locate(70)) > 0, loader.state_dict()["step"]) == (True, 70)
    lost = sum(len(d) if len(d) < 2 else max(0, len(d) - 30) for d in DOCUMENTS)
    assert f"Lost: {lost} tokens; 19 dropped as too short, 97 cut short." in loader.summary()


@pytest.mark.parametrize("source", SOURCES)
def test_a_state_from_inside_a_step_resumes_on_the_same_world_size(tmp_path, source):
    data, policy = SOURCES[source](tmp_path), POLICIES["pack"]
    expected = plain(ranks_of(data, policy, 3)[1])
    for taken in (1, 7):
        list(itertools.islice(loader := ranks_of(data, policy, 3)[1], taken))
        assert plain(ranks_of(data, policy, 3, loader.state_dict())[1]) == expected[taken:]
        with pytest.raises(bm.Error, match="inside step .* save between steps"):
            ranks_of(data, policy, 4, loader.state_dict())


def test_a_world_size_that_does_not_divide_is_told_which_do():
    with pytest.raises(bm.Error, match="These do: 1, 2, 3, 4, 6, 12."):
        ranks_of(DATA, bm.Fixed(1), 5)


def test_the_commands_take_the_new_policies(tmp_path, cli):
    (path,) = bm.write(tmp_path / "data", DATA)
    for options in (
        ["--chunk", 9, "--overlap", 1],
        ["--pack", 9, "--too-long", "split", "--max-segments", 3],
        ["--shapes", "8,64"],
        ["--budget", "input_ids=99"],
    ):
        given = [path, *options, "--batches-per-step", 2]
        summary, fed = (
            json.loads(cli("plan", *given, "--json").out)["summary"],
            json.loads(cli("feed", *given, "--json").out),
        )
        assert (2 * summary["steps"], summary["tokens"]) == (fed["batches"], fed["tokens"])
        assert "No token is lost." in cli("plan", *given).out
    pieces = bm.Loader(DATA, bm.Chunk(9, 8), seed=3).locate(5)
    lines = cli("plan", path, "--chunk", 9, "--seed", 3, "--step", 5).out.splitlines()[1:]
    assert [line.split()[:6] for line in lines] == [
        [*(str(piece[key]) for key in ("index", "offset", "length")), f"{path}:", "record", str(piece["index"])]
        for piece in pieces
    ]
    assert "--too-long does not go with --chunk" in cli("plan", path, "--chunk", 9, "--too-long", "drop", status=1).err
