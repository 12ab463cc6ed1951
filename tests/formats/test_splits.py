"""Splits and configurations, in every format and command."""

import json
import random

import pyarrow as pa
import pytest

import batchmill as bm

from support import plain, writers
from support.formats import FORMATS


def records(folder, shards):
    for number, documents in enumerate(shards):
        bm.write(folder / f"s{number}", [{"input_ids": each} for each in documents])
    return bm.read


WRITERS = {name: make for name, make in FORMATS.items() if name != "tfds"} | {"tfrecord": records}


def ids(data):
    return [token for example in data for token in example["input_ids"].tolist()]


def table(path, value):
    return writers.parquet(path, pa.table({"input_ids": [[value]]}))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_has_splits_by_folder(tmp_path, name):
    for value, split in enumerate(["train", "dev"], 1):
        (tmp_path / split).mkdir()
        read = WRITERS[name](tmp_path / split, [[[value]], [[value + 10]]])
    (tmp_path / "README.md").write_text("words")
    assert ids(read(tmp_path / "train")) == ids(read(tmp_path, split="train")) == [1, 11]
    assert ids(read(tmp_path, split="validation")) == ids(read(tmp_path, split="dev")) == [2, 12]
    assert ids(read(tmp_path, split="all")) == ids(read([tmp_path / "dev", tmp_path / "train"])) == [2, 12, 1, 11]
    with pytest.raises(bm.Error, match="Unknown split .* 'test'"):
        read(tmp_path, split="test")
    with pytest.raises(bm.Error, match="Unknown split"):
        read(tmp_path / "dev", split="train")
    told, kind = (pytest.raises, bm.Error) if name.startswith(("arrow", "parquet")) else (pytest.warns, UserWarning)
    with told(kind, match="Choose one with split="):
        read(tmp_path)


@pytest.mark.parametrize(
    ("write", "ending"),
    [
        (writers.megatron, "_text_document"),
        (writers.datatrove, ".ds"),
        (writers.dolma, ".npy"),
        (lambda path, documents: bm.write(path, [{"input_ids": documents[0]}]), ""),
        (lambda path, documents: table(path, documents[0][0]), "_0.parquet"),
    ],
)
@pytest.mark.parametrize("held_out", ["wiki_eval", "Wiki-TEST"])
@pytest.mark.parametrize("pattern", ["", "/*"])
def test_splits_by_file_are_joined_only_with_a_warning(tmp_path, write, ending, held_out, pattern):
    training = "wiki_train" if held_out.islower() else "Wiki-Train"
    for value, name in enumerate([training, held_out], 1):
        write(tmp_path / f"{name}{ending}", [[value]])
    with pytest.warns(UserWarning, match="has the splits 'test', 'train', which are read as one") as said:
        assert sorted(ids(bm.read(f"{tmp_path}{pattern}"))) == [1, 2]
    assert len(said) == 1
    assert said[0].filename == __file__
    assert [ids(bm.read(f"{tmp_path}{pattern}", split=split)) for split in ("train", "test")] == [[1], [2]]


def test_files_that_are_named_are_taken_as_given(tmp_path):
    paths = [table(tmp_path / f"{name}.parquet", value) for value, name in enumerate(["train", "test", "labels"])]
    assert ids(bm.read(paths)) == ids(bm.read(f"{tmp_path}/{{train,test,labels}}.parquet")) == [0, 1, 2]
    with pytest.raises(bm.Error, match="Unknown split of .*test.parquet"):
        bm.read(paths, split="train")


def test_files_of_no_split_are_named(tmp_path):
    for value, name in enumerate(["holdout", "train"]):
        table(tmp_path / f"{name}.parquet", value)
    with pytest.warns(UserWarning, match="'train' and files of none"):
        assert ids(bm.read(tmp_path)) == [0, 1]
    with pytest.warns(UserWarning, match="1 file of no split, which are left out: holdout.parquet"):
        assert ids(bm.read(tmp_path, split="train")) == [1]


def test_a_split_that_is_spelled_out_keeps_its_released_meaning(tmp_path):
    for value, name in enumerate(["train", "train_hard"]):
        table(tmp_path / f"{name}.parquet", value)
    assert ids(bm.read(tmp_path, split="train_hard")) == [1]
    with pytest.warns(UserWarning, match="train_hard.parquet, which datasets would count as 'train'"):
        assert ids(bm.read(tmp_path, split="train")) == [0]


CARD = """---
license: other
configs:
- config_name: plain
  data_files:
  - split: train
    path: plain/a-*
  - split: hard
    path: [plain/b-0.parquet]
- config_name: hinted
  data_dir: hinted

tags: [text]
---
Words.
"""


@pytest.fixture
def repo(tmp_path):
    for value, name in enumerate(["plain/a-0", "plain/a-1", "plain/b-0", "hinted/train_0", "hinted/eval_0"]):
        table(tmp_path / "repo" / f"{name}.parquet", value)
    (tmp_path / "repo" / "README.md").write_text(CARD)
    return tmp_path / "repo"


def test_a_card_gives_configurations_and_their_splits(repo):
    chosen = [("plain", "train"), ("plain", "hard"), ("hinted", "train"), ("hinted", "test")]
    assert [ids(bm.read(repo, config=config, split=split)) for config, split in chosen] == [[0, 1], [2], [3], [4]]
    with pytest.warns(UserWarning, match="configurations 'hinted', 'plain', .* Choose one with config="):
        assert ids(bm.read(repo, split="train")) == [3, 0, 1]
    with pytest.raises(bm.Error, match="Did you mean 'plain'"):
        bm.read(repo, config="plane")
    with pytest.raises(bm.Error, match="no README.md that lists configurations"):
        bm.read(repo / "plain", config="plain")


def test_a_card_that_is_not_valid_is_named(repo):
    (repo / "README.md").write_text("---\nconfigs:\n- config_name: [\n---\n")
    with pytest.warns(UserWarning, match="README.md: its configs are not valid"):
        bm.read(repo, split="all")


def test_commands_name_their_own_options(repo, cli):
    said = cli("head", repo).err
    assert "Choose one with --split, or pass --split all" in said
    assert "Choose one with --config" in said
    assert "Choose one with --input-split" in cli("convert", repo, "--out", repo.parent / "joined" / "a").err
    done = cli("convert", repo, "--config", "plain", "--input-split", "hard", "--out", repo.parent / "out" / "a")
    assert (done.err, ids(bm.read(repo.parent / "out"))) == ("", [2])


def test_inspect_shows_the_account(repo, cli):
    (repo / "plain" / "b-1.parquet.part").write_text("half")
    shown = cli("inspect", repo, "--config", "plain", "--split", "train", "--json")
    account = {entry["path"].removeprefix(f"{repo}/"): entry for entry in json.loads(shown.out)["account"]}
    assert {name: entry["role"] for name, entry in account.items() if entry["role"] != "data"} == {
        "README.md": "companion",
        "plain/b-1.parquet.part": "unexplained",
    }
    assert [name for name, entry in account.items() if entry["is_read"]] == ["plain/a-0.parquet", "plain/a-1.parquet"]
    shown = cli("inspect", repo)
    assert (shown.err, "plain/a-0.parquet, plain/a-1.parquet" in shown.out) == ("", True)


@pytest.mark.parametrize("layout", ["{}.jsonl", "data/{}/a.jsonl", "{}.csv"])
def test_convert_takes_one_split_of_text_and_passes_over_what_describes_it(tmp_path, cli, layout):
    folder = tmp_path / "in"
    for split in ("train", "test"):
        path = folder / layout.format(split)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"text\n{split}\n" if layout.endswith("csv") else json.dumps({"text": split}))
    for name in ("README.md", "LICENSE", "dataset_info.json", "prepare.py"):
        (folder / name).write_text('{"text": "not data"}')
    assert "'test', 'train', which are read as one" in cli("convert", folder, "--out", tmp_path / "all" / "a").err
    assert cli("convert", folder, "--input-split", "test", "--out", tmp_path / "one" / "a").err == ""
    assert plain(bm.read(tmp_path / "one")) == [{"text": "test"}]


def random_paths(rng):
    """Each split has one spelling, as in a real folder."""
    spellings = [
        ["train", "training"],
        ["validation", "valid", "dev", "val"],
        ["test", "testing", "eval", "evaluation"],
    ]
    words = [rng.choice(own) for own in spellings if rng.random() < 0.8] + ["pretrain"] * (rng.random() < 0.3)
    layouts = [
        "{w}-{n}",
        "{w}{n}",
        "a_{w}.{n}",
        "x {w}_{n}",
        "{w}/{n}",
        "data/{w}-set/p{n}",
        "b/2{w}/test{n}",
        "{w}s{n}",
    ]
    layouts += ["data/{w}-0000{n}-of-00002", "{w}-0000{n}-of-00002", "c/{n}-{w}"]
    chosen = rng.sample(layouts, rng.choice([1, 1, 2]))
    return [f"{layout.format(w=w, n=n)}.parquet" for w in words or ["all"] for layout in chosen for n in range(2)]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:.* files? of no split")
def test_splits_are_those_of_datasets(tmp_path):
    from datasets.data_files import DataFilesDict, get_data_patterns

    for seed in range(150):
        folder = tmp_path / str(seed)
        values = {str(table(folder / path, n)): n for n, path in enumerate(random_paths(random.Random(seed)))}
        expected = DataFilesDict.from_patterns(get_data_patterns(str(folder)), base_path=str(folder))
        for split, paths in expected.items():
            assert sorted(ids(bm.read(folder, split=split))) == sorted({values[path] for path in paths}), (seed, split)


@pytest.mark.frameworks
def test_the_cache_of_load_dataset_has_the_splits_that_it_was_given(tmp_path):
    import datasets

    for value, split in enumerate(["train", "holdout"]):
        (tmp_path / f"{split}.jsonl").write_text(json.dumps({"input_ids": [value]}))
    files = {split: str(tmp_path / f"{split}.jsonl") for split in ("train", "holdout")}
    loaded = datasets.load_dataset("json", data_files=files, cache_dir=str(tmp_path / "cache"))
    loaded.map(lambda row: row)
    folder = loaded["train"].cache_files[0]["filename"].rpartition("/")[0]
    assert [ids(bm.read(folder, split=split)) for split in files] == [[0], [1]]
