"""Ids equal the tokenizer's own, though most are looked up word by word."""

import json
import random

import pytest
import tokenizers
from tokenizers import pre_tokenizers, processors

from batchmill._converting.tokens import encoder

PARTS = [
    " ",
    " ",
    " ",
    "  ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    "\u00a0",
    "\u2003",
    "\u180e",
    "\x1c",
    "\x85",
    "the",
    "cat",
    "'s",
]
PARTS += ["'LL", "12345", "7", ".", "?!", "é", "e\u0301", "\u0301", "音符", "🎵", "<s>", "</s>"]
PARTS += ["'", "s", "_", ":", "(", "-", "\n    ", "\u0663", "<", ">"]
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
STEPS = {
    "GPT-2": [pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "SmolLM": [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)],
    "Llama 3": [pre_tokenizers.Split(tokenizers.Regex(encoder._KNOWN_PATTERNS[0]), "isolated"), BYTES],
    "Qwen": [pre_tokenizers.Split(tokenizers.Regex(encoder._KNOWN_PATTERNS[1]), "isolated"), BYTES],
    "joins words": [BYTES],
    "SentencePiece": [pre_tokenizers.Metaspace()],
}


def random_texts(seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(PARTS, k=rng.randrange(30))) for _ in range(3000)]


def trained(kind):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(STEPS[kind])
    if kind == "Qwen":
        tokenizer.normalizer = tokenizers.normalizers.NFC()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=2000, special_tokens=["<s>", "</s>"], show_progress=False)
    tokenizer.train_from_iterator(random_texts(0), trainer)
    return tokenizer


def jsonl(texts):
    return {"a.jsonl": "\n".join(json.dumps({"text": text}) for text in texts)}


@pytest.mark.parametrize("kind", STEPS)
def test_random_text_gets_the_tokenizers_own_ids(convert, monkeypatch, kind):
    monkeypatch.setattr(encoder, "_REMEMBERED_BYTES", 50_000)
    monkeypatch.setattr("batchmill._converting.pieces.PIECE_BYTES", 20_000)
    tokenizer, texts = trained(kind), random_texts(1)
    tokenizer.save("tokenizer.json")
    assert encoder.Encoder(tokenizer.to_str()).goes_by_words == (kind not in ("joins words", "SentencePiece"))
    rows = convert(jsonl(texts), "--tokenizer tokenizer.json --workers 1")
    assert [row["text"] for row in rows] == [each.ids for each in tokenizer.encode_batch(texts)]


def test_no_start_or_end_token_is_doubled_in_silence(convert):
    tokenizer = trained("GPT-2")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    tokenizer.save("tokenizer.json")
    cat, files = tokenizer.token_to_id("cat"), jsonl(["cat", "<s>cat</s>"])
    for options in ("", "--append </s>"):
        assert convert(files, f"--tokenizer tokenizer.json {options}") == [{"text": [0, cat, 1]}] * 2
    assert convert(files, "--tokenizer tokenizer.json --no-special-tokens") == [{"text": [cat]}, {"text": [0, cat, 1]}]
    assert convert(jsonl(["cat</s></s>"]), "--tokenizer tokenizer.json") == [{"text": [0, cat, 1, 1]}]
    assert "</s> comes twice in a row in 1 example" in convert.printed.err


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"])
def test_real_tokenizers_give_their_own_ids(convert, name):
    texts = [text.replace("</s>", "") for text in random_texts(2)]
    expected = tokenizers.Tokenizer.from_pretrained(name).encode_batch(texts)
    assert [row["text"] for row in convert(jsonl(texts), f"--tokenizer {name}")] == [each.ids for each in expected]
