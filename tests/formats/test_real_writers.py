"""Files from each format's own writer: live where it installs cleanly, and from the corpus where not."""

import shutil

import numpy as np
import pytest

import batchmill as bm

from support import plain, writers


def ids(dataset):
    return [row["input_ids"] for row in plain(dataset)]


def test_megatron_dolma_and_datatrove(corpus, tmp_path):
    folder = corpus / "formats"
    assert ids(bm.read(folder / "megatron")) == [[1, 2], [3, 4, 5], [6], [1, 2], [70000], [1, 2]]
    assert ids(bm.read_tokens(folder / "dolma")) == [[5, 6, 0], [70000, 0]]
    dataset = bm.read(folder / "datatrove")
    again = writers.datatrove(tmp_path / "a.ds", ids(dataset), masks=[row["loss_mask"] for row in dataset])
    for ending in ("", ".index", ".loss"):
        assert (
            next(folder.glob(f"datatrove/*.ds{ending}")).read_bytes()
            == (tmp_path / f"{again.name}{ending}").read_bytes()
        )


@pytest.mark.parametrize("name", ["plain", "zstd"])
def test_mds(corpus, name):
    dataset = bm.read(corpus / "formats" / "mds" / name, columns=["fix", "id", "text", "tokens"])
    assert dataset.lengths("tokens").tolist() == [3, 300]
    assert (dataset[1]["tokens"].tolist(), dataset.schema["fix"]) == (list(range(300)), bm.Feature("uint8", (2,)))


def test_verify_checks_the_hashes_of_mds(corpus, tmp_path, cli):
    folder = shutil.copytree(corpus / "formats" / "mds" / "plain", tmp_path / "set", copy_function=shutil.copyfile)
    cli("verify", folder)
    (shard,) = folder.glob("*.mds")
    shard.write_bytes(shard.read_bytes()[:-1] + b"\1")
    assert "its sha1 is not" in cli("verify", folder, status=1).out


def test_tfds_is_typed_only_when_asked(corpus):
    folder = corpus / "formats" / "tfds"
    assert bm.read(folder)[0]["text"].tolist() == [b"t0"]
    dataset = bm.read(folder, split="train")
    assert dict(bm.read(folder, format="tfds").schema) == dict(dataset.schema)
    example = plain(dataset[1])
    assert {name: example[name] for name in ("by", "ids", "label", "meta/ok", "steps/o", "text", "u", "z/shape")} == {
        "by": [1, 1],
        "ids": [0, 1, 2, 3],
        "label": 1,
        "meta/ok": True,
        "steps/o": [[1, 2], [1, 2]],
        "text": "t3",
        "u": 2**64 - 1,
        "z/shape": [2, 3],
    }
    with pytest.raises(bm.Error, match="Unknown split .*'dev'"):
        bm.read(folder, split="dev")


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_a_folder_that_datasets_saved(tmp_path):
    import datasets

    columns = {"input_ids": [[i] * (i % 5) for i in range(2500)], "text": [str(i) for i in range(2500)]}
    train = datasets.Dataset.from_dict(columns).shuffle(seed=1)
    splits = datasets.DatasetDict(train=train, test=train.select([1]), none=train.select([]))
    splits.save_to_disk(tmp_path, num_shards={"train": 3})
    datasets.load_from_disk(tmp_path / "train").map(lambda row: {"text": "changed"})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    for split, expected in splits.items():
        assert plain(bm.read(tmp_path, split=split)) == plain(bm.read(tmp_path / split)) == expected.to_list()
    with pytest.raises(bm.Error, match="'train', 'test', 'none'"):
        bm.read(tmp_path)
    train.to_parquet(tmp_path / "a.parquet")
    assert plain(bm.read(tmp_path / "a.parquet")) == train.to_list()


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_tars_that_webdataset_wrote(tmp_path):
    import webdataset

    with webdataset.ShardWriter(f"{tmp_path}/s-%03d.tar", maxcount=4, verbose=0) as writer:
        for i in range(10):
            writer.write({"__key__": "k" * 30 * i + "a", "txt": "é" * i, "cls": i, "json": {"seconds": i / 2}})
    assert plain(bm.read(tmp_path / "s-{000..002}.tar", columns=["key", "txt", "cls", "json.seconds"])) == [
        {"key": "k" * 30 * i + "a", "txt": "é" * i, "cls": i, "json.seconds": i / 2} for i in range(10)
    ]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("words", [5, 70_000])
def test_tokens_that_datatrove_wrote(tmp_path, words):
    import tokenizers
    from datatrove.data import Document
    from datatrove.pipeline.tokens import DocumentTokenizer
    from datatrove.pipeline.tokens.megatron_tokenizer import MegatronDocumentTokenizer

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(words)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(path := str(tmp_path / "tokenizer.json"))
    rows = [np.random.default_rng(i).integers(1, words, i).tolist() for i in range(9)]
    for rank in range(2):
        texts = [Document(" ".join(f"w{token}" for token in row), str(i)) for i, row in enumerate(rows)]
        options = {"tokenizer_name_or_path": path, "eos_token": "w0"}
        DocumentTokenizer(str(tmp_path / "ds"), shuffle_documents=False, **options).run(texts, rank, 2)
        MegatronDocumentTokenizer(str(tmp_path / "megatron"), **options).run(texts, rank, 2)
    assert ids(bm.read(tmp_path / "ds")) == ids(bm.read(tmp_path / "megatron")) == [[*row, 0] for row in rows] * 2
