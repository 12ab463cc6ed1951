"""Files that lie beside the data: what is no example, what is named, and attaching masks and labels."""

import json
import re
import struct

import numpy as np
import pyarrow as pa
import pytest

import batchmill as bm

from support import DATA, plain, writers
from support.formats import FORMATS, documents, in_shards

POLICIES = [bm.Fixed(3), bm.Buckets(80), bm.Pack(40, 2), bm.Pack(9, 2, too_long="split"), bm.Chunk(16, 2)]
POLICIES += [bm.Buckets(20, max_length=8, too_long="crop")]


def ids(data, name="input_ids"):
    return [example[name].tolist() for example in data]


def called(message):
    """The result of the call that a message shows."""
    return eval(re.search(r"bm\.read.*\)", str(message))[0], {"bm": bm})


@pytest.mark.parametrize("name", FORMATS)
def test_a_clean_folder_gives_no_warning(tmp_path, name):
    written = documents(20)
    read = FORMATS[name](tmp_path, in_shards(written))
    for side in ("README.md", "LICENSE", "meta.pkl", "logo.png", "run.sh", "job.log", "_SUCCESS", ".gitattributes"):
        (tmp_path / side).write_text("sixteen letters.")
    assert ids(read(tmp_path)) == written


@pytest.mark.parametrize("name", ["megatron", "datatrove", "tokens", "parquet", "webdataset", "mds", "tfds"])
def test_a_file_that_cannot_be_placed_is_named(tmp_path, name):
    written = documents(20)
    read = FORMATS[name](tmp_path, in_shards(written))
    (tmp_path / "more.zip").write_text("sixteen letters.")
    with pytest.warns(UserWarning, match="cannot place, and leaves out: more.zip"):
        assert ids(read(tmp_path)) == written


def test_data_in_a_subfolder_is_named_and_unrelated_subfolders_are_not_joined(tmp_path):
    for value, name in enumerate(["a", "b/more"]):
        (tmp_path / name).mkdir(parents=True)
        writers.dolma(tmp_path / name / "s.npy", [[value]])
    with pytest.raises(bm.Error, match=r"only in its subfolders a, b\. .* the glob .*/\*\*"):
        bm.read(tmp_path)
    assert ids(bm.read(f"{tmp_path}/**")) == [[0], [1]]
    writers.dolma(tmp_path / "b" / "s.npy", [[2]])
    with pytest.warns(UserWarning, match="has more such files in more, which are left out"):
        assert ids(bm.read(tmp_path / "b")) == [[2]]


def test_mds_parts_read_by_their_parent_or_a_glob_and_once_if_they_are_merged(tmp_path):
    for part in range(2):
        writers.mds(tmp_path / f"part{part}", [[{"n": part}]], {"n": "int"})
    assert bm.read(tmp_path).column("n").tolist() == bm.read(f"{tmp_path}/part*").column("n").tolist() == [0, 1]
    shards = [json.loads((tmp_path / f"part{part}" / "index.json").read_text())["shards"][0] for part in range(2)]
    for part, shard in enumerate(shards):
        shard["raw_data"]["basename"] = f"part{part}/shard.00000.mds"
    (tmp_path / "index.json").write_text(json.dumps({"shards": shards}))
    assert bm.read(tmp_path).column("n").tolist() == bm.read(f"{tmp_path}/**").column("n").tolist() == [0, 1]


def test_the_parts_of_a_merged_file_are_not_read_again(tmp_path):
    for name, own in {"web_0": [[1, 2]], "web_1": [[3]], "web": [[3], [1, 2]], "code": [[4]], "code_2": [[5]]}.items():
        writers.megatron(tmp_path / f"{name}_text_document", own)
    assert sorted(ids(bm.read(tmp_path))) == [[1, 2], [3], [4], [5]]


def test_a_merged_file_of_another_name_is_named(tmp_path):
    for name, own in {"a": [[1, 2]], "b": [[3]], "both": [[1, 2], [3]]}.items():
        writers.megatron(tmp_path / name, own)
    with pytest.warns(UserWarning, match="both.bin seems to be the other files end to end"):
        bm.read(tmp_path)


@pytest.mark.parametrize("folder", ["", "train"])
def test_a_log_of_downloads_is_no_data(tmp_path, folder):
    writers.parquet(tmp_path / folder / "00000.parquet", pa.table({"status": ["success", "failed"]}))
    writers.tar(tmp_path / folder / "00000.tar", [("0.jpg", b"picture")])
    assert plain(bm.read(tmp_path)) == [{"key": "0", "jpg": b"picture"}]
    assert len(bm.read(tmp_path, format="parquet")) == 2


def olmo(folder, parts, dtype=bool):
    """A token is learned if it is odd."""
    for number, own in enumerate(parts):
        writers.dolma(folder / f"token_ids_part_{number:04}.npy", own, "uint32")
        mask = [[token % 2 for token in document] for document in own]
        (folder / f"labels_mask_part_{number:04}.npy").write_bytes(writers.flat(mask, dtype))


@pytest.mark.parametrize("parts", [1, 5])
@pytest.mark.parametrize("pattern", ["", "/*.npy"])
def test_the_message_about_a_mask_shows_the_call_that_attaches_it(tmp_path, parts, pattern):
    written = documents(20)
    olmo(tmp_path, [written[part * 20 // parts : (part + 1) * 20 // parts] for part in range(parts)])
    with pytest.warns(UserWarning, match="That is 'loss_mask' for the tokens") as said:
        assert ids(bm.read_tokens(f"{tmp_path}{pattern}", dtype="uint32")) == written
    for data in (called(said[0].message), bm.read_tokens(tmp_path, mask=tmp_path)):
        assert ids(data) == written
        assert ids(data, "loss_mask") == [[token % 2 for token in document] for document in written]


def test_the_message_about_labels_shows_the_call_that_attaches_them(tmp_path):
    for part in range(4):
        writers.megatron(tmp_path / f"chat{part}_text_document", [[part, 9]], "int32")
        writers.megatron(tmp_path / f"chat{part}_text_label_document", [[-100, part]], "int32")
    with pytest.warns(UserWarning, match="That is 'labels' for the tokens") as said:
        assert len(bm.read(tmp_path)) == 4
    assert plain(called(said[0].message)) == [{"input_ids": [n, 9], "labels": [-100, n]} for n in range(4)]


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("way", ["mask", "wide mask", "window", "dataset", "list", "mapped"])
def test_attached_features_stay_with_their_tokens_under_every_policy(tmp_path, storage_mode, policy, way):
    written = documents(30)
    olmo(tmp_path, in_shards(written), "uint32" if way == "wide mask" else bool)
    masks = [np.array(document, int) % 2 for document in written]
    tokens = bm.read_tokens(f"{tmp_path}/token*.npy")
    if way in ("mask", "wide mask", "window"):
        data = bm.read_tokens(f"{tmp_path}/token*", mask=f"{tmp_path}/labels*", window=2 if way == "window" else None)
    elif way == "mapped":
        made = tokens.map(lambda example, rng: {"x": example["input_ids"] % 2}, lengths={"x": list(map(len, masks))})
        data = tokens.with_columns({"loss_mask": made})
    else:
        data = tokens.with_columns({"loss_mask": masks if way == "list" else bm.from_arrays({"x": masks})})
    data = data.with_columns({"number": np.arange(30)})
    if way == "mapped" and (isinstance(policy, bm.Chunk) or getattr(policy, "too_long", "") == "split"):
        with pytest.raises(bm.Error, match="exact length"):
            bm.Loader(data, policy)
        return
    seen = 0
    for batch in bm.Loader(data, policy, extras=["index"]):
        assert plain(batch["loss_mask"] * 1) == plain(batch["input_ids"] % 2)
        assert plain(batch["number"]) == plain(np.maximum(0, batch["index"]))
        seen += np.count_nonzero(batch["input_ids"])
    assert seen == sum(min(len(each), 8 if getattr(policy, "too_long", "") == "crop" else 99) for each in written)


def test_masks_follow_the_documents_that_an_end_token_makes_and_the_chosen_split(tmp_path):
    for split, tokens in {"train": [5, 9, 6, 7, 9], "val": [8, 9]}.items():
        np.array(tokens, "u2").tofile(tmp_path / f"{split}.bin")
        np.save(tmp_path / f"{split}_mask.npy", np.array(tokens) > 5)
    data = bm.read_tokens(tmp_path, dtype="uint16", end=9, mask=tmp_path, split="train")
    assert ids(data, "loss_mask") == [[False, True], [True, True, True]]


def test_what_does_not_fit_cannot_be_attached(tmp_path):
    tokens = writers.dolma(tmp_path / "a.npy", [[1, 2], [3]])
    for values, message in {b"\1\0": "is not the mask of a.npy", b"\1\0\x9c": "values other than 0 and 1"}.items():
        (tmp_path / "m").write_bytes(values)
        with pytest.raises(bm.Error, match=message):
            bm.read_tokens(tokens, mask=tmp_path / "m")
    data = bm.read(tokens)
    with pytest.raises(bm.Error, match="'x' has 3 entries, but the dataset has 2"):
        data.with_columns({"x": [1, 2, 3]})
    with pytest.raises(bm.Error, match="'x' needs one feature"):
        data.with_columns({"x": data.with_columns({"y": [1, 2]})})


def test_a_state_tells_attached_columns_apart():
    data = bm.from_arrays({"x": range(4)})
    state = bm.Loader(data.with_columns({"y": [1, 2, 3, 4]}), bm.Fixed(2)).state_dict()
    with pytest.raises(bm.Error, match="other data"):
        bm.Loader(data.with_columns({"y": [4, 3, 2, 1]}), bm.Fixed(2)).load_state_dict(state)


def automodel(folder):
    return writers.llmc(folder / "a.bin", [9, 1, 2, 9, 3, 4], magic=278895051)


def test_automodels_header_is_not_tokens(tmp_path):
    assert ids(bm.read(automodel(tmp_path))) == [[9, 1, 2, 9, 3, 4]]
    assert ids(bm.read_tokens(tmp_path, begin=9)) == [[9, 1, 2], [9, 3, 4]]


@pytest.mark.parametrize("case", ["merged", "header"])
def test_a_released_state_of_a_corrected_reading_resumes_through_the_call_in_the_error(tmp_path, case):
    saved = json.loads((DATA / "v2" / "corrected_readings.json").read_text())[case]
    if case == "merged":
        for name, own in {"web_0": [[1, 2]], "web_1": [[3]], "web": [[1, 2], [3]]}.items():
            writers.megatron(tmp_path / f"{name}_text_document", own)
        data = bm.read(tmp_path)
    else:
        data = bm.read_tokens(automodel(tmp_path), dtype="uint16")
    policy = bm.Chunk(2, 1) if case == "merged" else bm.Chunk(100, 1)
    with pytest.raises(bm.Error, match="To resume a state from then") as refused:
        bm.Loader(data, policy).load_state_dict(saved["state"])
    loader = bm.Loader(called(refused.value), policy)
    loader.load_state_dict(saved["state"])
    assert [int(batch["input_ids"].sum()) for batch in loader] == saved["rest"]


@pytest.mark.parametrize(
    ("code", "dtype", "values"),
    [
        (6, "float64", [0.5, 6]),
        (6, "float32", [0.5, 6]),
        (6, "uint16", [5, 60_000]),
        (7, "float32", [0, 0.5]),
        (7, "uint32", [0, 150_000]),
        (7, "float64", [0.5, 6]),
        (8, "uint64", [5, 6]),
    ],
)
@pytest.mark.parametrize("last", [[], [0]])
def test_megatrons_dtype_codes_as_other_writers_use_them(tmp_path, code, dtype, values, last):
    writers.megatron(tmp_path / "a", [values, last], dtype, fairseq_code=code)
    index = (tmp_path / "a.idx").read_bytes()
    (tmp_path / "a.idx").write_bytes(index[:26] + struct.pack("<Q", 0) + index[26:])
    data = bm.read(tmp_path / "a")
    assert (data.schema["input_ids"].dtype, ids(data)) == (dtype, [values, last])


@pytest.mark.frameworks
def test_fine_tuning_from_olmos_files_learns_only_what_the_mask_allows(tmp_path):
    import torch
    import transformers

    written = [np.random.default_rng(n).integers(1, 32, 5 + n).tolist() for n in range(8)]
    olmo(tmp_path, [written[:4], written[4:]])
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2))
    alone = []
    for document in map(torch.tensor, written):
        losses = torch.nn.functional.cross_entropy(model(document[None]).logits[0, :-1], document[1:], reduction="none")
        alone += losses[document[1:] % 2 == 1].tolist()
    data = bm.read_tokens(tmp_path, mask=f"{tmp_path}/labels_mask*")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    losses = []
    for batch in bm.torch.Loader(data, bm.Pack(40, 4), transform=bm.transforms.hugging_face()).epochs(10):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[0] == pytest.approx(np.mean(alone), rel=1e-5)
    assert losses[-1] < losses[0] / 2
