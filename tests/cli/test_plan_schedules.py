"""`plan` on a run that changes, against the batches that a loader then gives."""

import json

import numpy as np
import pytest

import batchmill as bm

LENGTHS = np.random.default_rng(0).integers(1, 200, 300)
SCHEDULE = (
    "--chunk 16 --batch-size 2 --then 1e4:batches-per-step=4 --then 4e4:pack=64,too-long=split --skip-steps 3,10-19"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each token is its source's number, its example's position and its own offset."""
    folder = tmp_path_factory.mktemp("run")
    for source, name in enumerate(["web", "code"], 1):
        examples = ({"input_ids": source * 10**6 + index * 1000 + np.arange(n)} for index, n in enumerate(LENGTHS))
        bm.write(folder / name, examples)
    return folder


def blend_options(folder):
    sources = ["--source", f"web={folder}/web", "--source", f"code={folder}/code"]
    return [*sources, "--weight", "web=1", "--weight", "code=3", "--tokens", "8e4", "--pool", "1e4"]


def scheduled_steps(folder):
    sources = {name: bm.read(folder / name) for name in ("web", "code")}
    run = bm.blend(sources, weights={"web": 1, "code": 3}, tokens=80_000, pool=10_000)
    policies = [(0, bm.Chunk(16, 2)), (40_000, bm.Pack(64, 2, too_long="split"))]
    skipped = [3, *range(10, 20)]
    return list(bm.Loader(run, policies, batches_per_step=[(0, 1), (10_000, 4)], skip_steps=skipped).steps())


def test_the_summary_covers_the_whole_schedule(cli, folder):
    summary = json.loads(cli("plan", *blend_options(folder), *SCHEDULE.split(), "--json").out)["summary"]
    steps = scheduled_steps(folder)
    assert summary["steps"] == len(steps)
    first_steps = {}
    for step in steps:
        first_steps.setdefault((len(step.batches), step.batches[0]["input_ids"].shape[1]), step.number)
    assert list(first_steps) == [(1, 16), (4, 16), (4, 64)]
    assert [stage["first_step"] for stage in summary["stages"]] == list(first_steps.values())


def test_find_names_the_steps_that_hold_the_tokens(cli, folder):
    found = json.loads(cli("plan", *blend_options(folder), *SCHEDULE.split(), "--find", "code:7", "--json").out)
    listed = [(piece["step"], piece["offset"] + n) for piece in found for n in range(piece["length"])]
    delivered = []
    for step in scheduled_steps(folder):
        tokens = np.concatenate([batch["input_ids"].ravel() for batch in step.batches])
        delivered += [(step.number, token % 1000) for token in tokens[tokens // 1000 == 2007].tolist()]
    assert len(delivered) > LENGTHS[7]
    assert sorted(listed) == sorted(delivered)
    assert all(f"{folder}/code" in piece["where"] for piece in found)


def test_find_in_a_dataset_goes_by_the_epoch(cli, folder):
    loader = bm.Loader(bm.read(folder / "web"), bm.Fixed(2), extras=["index"])
    loader.set_epoch(1)
    (step,) = [number for number, batch in enumerate(loader) if 7 in batch["index"]]
    options = [folder / "web", "--batch-size", 2, "--find", 7, "--epoch", 1]
    heading, row = cli("plan", *options).out.splitlines()
    assert heading.split() == ["step", "offset", "length", "where"]
    assert row.split()[:3] == [str(step), "0", str(LENGTHS[7])]
    assert cli("plan", *options, "--skip-steps", step).out.startswith("No step holds")


def test_the_picture_has_the_rows_and_steps_of_each_stage(cli, folder, monkeypatch):
    figures = []
    monkeypatch.setattr("batchmill._cli.plotting._save", lambda figure, path: figures.append(figure))
    cli("plan", *blend_options(folder), *SCHEDULE.split(), "--plot", "run.png")
    shares, rows, steps = figures[0].axes
    assert [patch.get_label() for patch in shares.patches] == ["web", "code"]
    assert rows.patches[0].get_data().values.tolist() == [16, 16, 64]
    assert steps.patches[0].get_data().values == pytest.approx([32, 128, 512], rel=0.1)


def test_feed_follows_the_schedule(cli, folder):
    report = json.loads(cli("feed", *blend_options(folder), *SCHEDULE.split(), "--json").out)
    assert report["batches"] == sum(len(step.batches) for step in scheduled_steps(folder))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--then 1e4", "--then takes TOKEN:OPTION=VALUE"),
        ("--then 1e4:seed=3", "option for --then"),
        ("--then 10,000:chunk=8", "one whole number"),
        ("--then 1e4:chunk=long", "chunk in --then"),
        ("--then 1e4:max-segments=2", "From token 10,000: --max-segments does not go with --chunk"),
        ("--then 1e4:batches-per-step=0", "batches_per_step"),
        ("--skip-steps 9-3", "--skip-steps takes"),
        ("--find 7", "--find web:7"),
        ("--find books:7", "books"),
        ("--find web:300", "no example 300"),
        ("--find web:3 --step 2", "only one of"),
    ],
)
def test_bad_options_are_named(cli, folder, options, message):
    assert message in cli("plan", *blend_options(folder), "--chunk", 16, *options.split(), status=1).err
