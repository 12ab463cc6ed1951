"""Ids equal those of Transformers' AutoTokenizer, or a warning says why they may not."""

import json
import random
import shutil
from pathlib import Path

import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

from batchmill._converting.tokens.classes import CLASSES

pytestmark = pytest.mark.frameworks

SPECIAL = ["<pad>", "</s>", "<unk>", "<s>", "[UNK]", "<|startoftranscript|>", "<|notimestamps|>"]
PARTS = [" ", " ", "  ", "\n", "the", "Cat", "'s", "123", "7", ".", "é", "e\u0301", "音符", "<new>", "<more>"]
PARTS += ["<s>", "</s>", "<mask>", "[MASK]", "<|endoftext|>", "<extra_id_1>", "<PAD>"]
KINDS = {
    "BPE": (models.BPE, trainers.BpeTrainer),
    "WordPiece": (models.WordPiece, trainers.WordPieceTrainer),
    "Unigram": (models.Unigram, trainers.UnigramTrainer),
}
FLAGS = {"special": True, "lstrip": False, "rstrip": False, "normalized": False, "single_word": False}


def random_texts(seed, count=150):
    """No special token is at an edge or comes twice, since `convert` would not repeat it, or would warn of that."""
    rng = random.Random(seed)
    return [rng.choice(["a", " a"]) + "".join(rng.sample(PARTS, rng.randrange(12))) + "b" for _ in range(count)]


@pytest.fixture
def model(convert):
    """Writes the folder "model", whose tokenizer.json has rules that no class has, and returns that tokenizer."""

    def write(settings, kind="BPE", **other_files):
        make_model, make_trainer = KINDS[kind]
        tokenizer = tokenizers.Tokenizer(make_model())
        texts = [text.replace("<new>", "><").replace("<more>", "new more") for text in random_texts(0)]
        byte_level = pre_tokenizers.ByteLevel(use_regex=False)
        texts += [text.replace(" ", "▁") for text in texts] + [byte_level.pre_tokenize_str(t)[0][0] for t in texts]
        tokenizer.train_from_iterator(texts, make_trainer(vocab_size=300, special_tokens=SPECIAL, show_progress=False))
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.post_processor = processors.TemplateProcessing("<pad> $A", special_tokens=[("<pad>", 0)])
        Path("model").mkdir(exist_ok=True)
        tokenizer.save("model/tokenizer.json")
        size = str(tokenizer.get_vocab_size())
        for name, content in (other_files | {"tokenizer_config": settings}).items():
            text = json.dumps(content).replace('"NEXT ID":', f'"{size}":').replace('"NEXT ID"', size)
            Path(f"model/{name}.json").write_text(text)
        return tokenizer

    return write


def converted(convert, name):
    lines = "\n".join(json.dumps({"text": text}) for text in random_texts(1))
    return [row["text"] for row in convert({"a.jsonl": lines}, f"--tokenizer {name} --workers 1")]


def in_transformers(name):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name)(random_texts(1)).input_ids


def check(convert, name="model"):
    assert converted(convert, name) == in_transformers(name)
    assert "warning" not in convert.printed.err.lower()


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"add_prefix_space": True, "legacy": True, "do_lower_case": False, "add_eos_token": True},
        {"add_prefix_space": False, "strip_accents": False, "tokenize_chinese_chars": False, "add_bos_token": True},
    ],
    ids=["defaults", "some settings", "other settings"],
)
def test_each_known_class_gives_the_ids_of_transformers(convert, model, name, settings):
    kind = CLASSES[name]({"extra_special_tokens": []}).model["type"]
    written = model(settings | {"tokenizer_class": name}, kind)
    check(convert)
    if kind == "BPE":
        assert in_transformers("model") != [each.ids for each in written.encode_batch(random_texts(1))]


@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "LlamaTokenizerFast", "Qwen2Tokenizer"])
@pytest.mark.parametrize(
    ("settings", "other_files"),
    [
        ({"added_tokens_decoder": {"NEXT ID": FLAGS | {"content": "<new>", "lstrip": True}}}, {}),
        (
            {
                "added_tokens_decoder": {1: FLAGS | {"content": "</s>", "rstrip": True}},
                "eos_token": "</s>",
            },
            {},
        ),
        ({"pad_token": "<new>", "eos_token": "<more>"}, {}),
        ({"eos_token": FLAGS | {"__type": "AddedToken", "content": "<new>", "rstrip": True}}, {}),
        ({"additional_special_tokens": ["<more>"], "image_token": "<new>"}, {}),
        ({"extra_special_tokens": {"image_token": "<new>"}}, {}),
        ({}, {"special_tokens_map": {"sep_token": "<new>", "additional_special_tokens": ["<more>"]}}),
        ({}, {"added_tokens": {"<new>": "NEXT ID"}}),
    ],
)
def test_tokens_that_other_files_add_get_the_ids_of_transformers(convert, model, name, settings, other_files):
    written = model(settings | {"tokenizer_class": name}, **other_files)
    check(convert)
    assert in_transformers("model") != [each.ids for each in written.encode_batch(random_texts(1))]


@pytest.mark.parametrize(
    ("declared", "model_type"),
    [(None, "gpt2"), (None, "llama"), ("GPT2Tokenizer", "granite"), ("GPT2Tokenizer", "llama")]
    + [("LlamaTokenizer", each) for each in ("llama", "mistral", "phi3", "qwen2")],
)
def test_the_type_of_model_can_decide_the_class(convert, model, declared, model_type):
    model({"tokenizer_class": declared}, config={"model_type": model_type})
    check(convert)


def test_a_byte_level_file_is_not_rebuilt_as_llama(convert, model):
    written = model({"tokenizer_class": "LlamaTokenizerFast"})
    written.pre_tokenizer = pre_tokenizers.ByteLevel()
    written.save("model/tokenizer.json")
    check(convert)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tokenizer_class": "CodeLlamaTokenizer"}, "CodeLlamaTokenizer"),
        ({"tokenizer_class": "T5Tokenizer"}, "expects Unigram"),
        ({"split_special_tokens": True}, "split_special_tokens"),
        ({"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "own code"),
        ({"added_tokens_decoder": {"900": FLAGS | {"content": "<far>"}}}, "'<far>' the id 900"),
    ],
)
def test_a_doubt_is_one_warning_and_a_copy_settles_it(convert, model, settings, cause):
    written = model(settings)
    converted(convert, "model")
    said = " ".join(convert.printed.err.split())
    assert cause in said
    assert said.count("may differ from Transformers") == 1
    shutil.copy("model/tokenizer.json", "model/final.json")
    assert converted(convert, "model/final.json") == [each.ids for each in written.encode_batch(random_texts(1))]
    assert "Transformers" not in convert.printed.err


def test_a_copy_of_what_transformers_saves_has_the_ids_of_an_unknown_class(convert, model):
    import transformers

    model({"tokenizer_class": "CodeLlamaTokenizer"})
    transformers.AutoTokenizer.from_pretrained("model").save_pretrained("saved")
    shutil.copy("saved/tokenizer.json", "saved/final.json")
    assert converted(convert, "saved/final.json") == in_transformers("model")


@pytest.mark.network
@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "google/flan-t5-small",
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_real_tokenizers_give_the_ids_of_transformers_with_no_warning(convert, name):
    check(convert, name)
