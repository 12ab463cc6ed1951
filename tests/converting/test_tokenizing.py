"""Ids equal those of the tokenizers library, whichever engine gives them."""

import json
import random
import sys
from functools import cache
from pathlib import Path

import gigatoken
import pytest
import tokenizers
from tokenizers import pre_tokenizers, processors

import batchmill as bm
from batchmill._converting.tokens import encoder, fast, reference, words

from support import plain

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
    "Llama 3": [pre_tokenizers.Split(tokenizers.Regex(words._KNOWN_PATTERNS[0]), "isolated"), BYTES],
    "Qwen": [pre_tokenizers.Split(tokenizers.Regex(words._KNOWN_PATTERNS[1]), "isolated"), BYTES],
    "joins words": [BYTES],
    "SentencePiece": [pre_tokenizers.Metaspace()],
}


def random_texts(seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(PARTS, k=rng.randrange(30))) for _ in range(3000)]


def trained(kind, has_all_bytes=False):
    """gigatoken takes only a vocabulary that has all bytes."""
    return tokenizers.Tokenizer.from_str(_definition(kind, has_all_bytes))


@cache
def _definition(kind, has_all_bytes):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    steps = STEPS[kind]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps) if len(steps) > 1 else steps[0]
    if kind == "Qwen":
        tokenizer.normalizer = tokenizers.normalizers.NFC()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=2000, special_tokens=["<s>", "</s>"], show_progress=False)
    if has_all_bytes:
        trainer.initial_alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(random_texts(0), trainer)
    return tokenizer.to_str()


def jsonl(texts):
    return {"a.jsonl": "\n".join(json.dumps({"text": text}) for text in texts)}


def engine_of(tokenizer):
    return type(encoder.encoder_of(tokenizer.to_str()).engine).__name__


def ids_of(tokenizer, texts):
    return [each.ids for each in tokenizer.encode_batch(texts)]


def converted(convert, texts, options="--workers 1"):
    return [row["text"] for row in convert(jsonl(texts), f"--tokenizer tokenizer.json {options}")]


ENGINES = [
    *((kind, True, "Gigatoken") for kind in ("GPT-2", "Llama 3", "Qwen")),
    *((kind, False, "WordTable") for kind in ("GPT-2", "SmolLM", "Llama 3", "Qwen")),
    *((kind, False, "Reference") for kind in ("joins words", "SentencePiece")),
]


@pytest.mark.parametrize(("kind", "has_all_bytes", "engine"), ENGINES)
def test_random_text_gets_the_tokenizers_own_ids(convert, monkeypatch, kind, has_all_bytes, engine):
    monkeypatch.setattr(words, "_REMEMBERED_BYTES", 50_000)
    monkeypatch.setattr("batchmill._converting.pieces.PIECE_BYTES", 20_000)
    tokenizer = trained(kind, has_all_bytes)
    tokenizer.save("tokenizer.json")
    assert converted(convert, random_texts(1)) == ids_of(tokenizer, random_texts(1))
    assert engine_of(tokenizer) == engine
    assert "fast way" not in convert.printed.err


@pytest.mark.parametrize(("kind", "has_all_bytes", "engine"), ENGINES)
def test_a_span_gets_the_tokens_that_overlap_it(kind, has_all_bytes, engine):
    tokenizer = trained(kind, has_all_bytes)
    rng = random.Random(3)
    texts = [text for text in random_texts(3)[:500] if len(text) > 3]
    edges = [sorted(rng.sample(range(len(text) + 1), 4)) for text in texts]
    spans = [[(a, b), (c, d)] for a, b, c, d in edges]
    ids, found = encoder.encoder_of(tokenizer.to_str()).encode_with_spans(texts, spans, by_reference=False)
    assert [own.tolist() for own in ids.examples()] == ids_of(tokenizer, texts)
    for text, own_spans, own_found in zip(texts, spans, found, strict=True):
        offsets = tokenizer.encode(text).offsets
        for (start, stop), tokens in zip(own_spans, own_found, strict=True):
            overlapping = [number for number, (a, b) in enumerate(offsets) if a < stop and b > start]
            assert list(range(*tokens)) == overlapping


@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word", "normalized"])
@pytest.mark.parametrize("kind", ["GPT-2", "Qwen"])
def test_the_flags_of_an_added_token_are_followed(convert, kind, flag):
    tokenizer = trained(kind, has_all_bytes=True)
    tokenizer.add_tokens([tokenizers.AddedToken(word, **{"normalized": False, flag: True}) for word in ("cat", "é")])
    tokenizer.save("tokenizer.json")
    assert converted(convert, random_texts(4)) == ids_of(tokenizer, random_texts(4))
    assert "fast way" not in convert.printed.err


def test_characters_that_are_new_to_unicode_get_the_references_ids(convert):
    """gigatoken 0.10 takes U+A7CE for a letter, and sorts the mark U+1AC1. tokenizers 0.23 does neither."""
    tokenizer = trained("Qwen", has_all_bytes=True)
    tokenizer.save("tokenizer.json")
    texts = random_texts(5)
    texts[1000] = "the\ua7ce's cat"
    texts[2000] = "e\u1ac1\u0323"
    assert converted(convert, texts) == ids_of(tokenizer, texts)
    assert engine_of(tokenizer) == "Gigatoken"


def test_gigatoken_is_loaded_anew_when_memory_has_grown(convert, monkeypatch):
    tokenizer = trained("GPT-2", has_all_bytes=True)
    tokenizer.save("tokenizer.json")
    loads = []
    load = gigatoken.Tokenizer.from_json
    monkeypatch.setattr(gigatoken.Tokenizer, "from_json", lambda text: loads.append(1) or load(text))
    monkeypatch.setattr("batchmill._converting.pieces.PIECE_BYTES", 20_000)
    monkeypatch.setattr(fast, "_FEWEST_CHARACTERS_PER_LOAD", 10_000)
    for growth, reloads in ((1 << 40, False), (-1 << 40, True)):
        monkeypatch.setattr(fast, "_MOST_GROWTH_BYTES", growth)
        monkeypatch.setattr(encoder, "_last_encoder", None)
        loads.clear()
        assert converted(convert, random_texts(6), "--workers 2") == ids_of(tokenizer, random_texts(6))
        assert (len(loads) > 1) == reloads


def test_without_gigatoken_the_ids_are_the_same(convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    monkeypatch.setattr(encoder, "_last_encoder", None)
    tokenizer = trained("GPT-2", has_all_bytes=True)
    tokenizer.save("tokenizer.json")
    assert converted(convert, random_texts(7)) == ids_of(tokenizer, random_texts(7))
    assert engine_of(tokenizer) == "WordTable"


@pytest.fixture
def faulty(convert, monkeypatch):
    """A tokenizer for which gigatoken is made to misread "dog", and texts of many pieces.

    Only the last pieces have that word so often that a sample finds it. The first has it once.
    """
    tokenizer = trained("GPT-2", has_all_bytes=True)
    tokenizer.save("tokenizer.json")
    encode = fast.Gigatoken.encode
    with_spans = fast.Gigatoken.encode_with_spans
    monkeypatch.setattr(
        fast.Gigatoken, "encode", lambda self, texts: encode(self, [text.replace("dog", "cat") for text in texts])
    )
    monkeypatch.setattr(
        fast.Gigatoken,
        "encode_with_spans",
        lambda self, text, spans: with_spans(self, text.replace("dog", "cat"), spans),
    )
    monkeypatch.setattr("batchmill._converting.pieces.PIECE_BYTES", 20_000)
    return tokenizer, ["a dog", *(f"the {n}" for n in range(1500)), *(f"the dog {n}" for n in range(600))]


@pytest.mark.parametrize("options", ["--workers 1", "--workers 2"])
def test_after_a_difference_the_whole_job_takes_the_reference(convert, faulty, options):
    tokenizer, texts = faulty
    assert converted(convert, texts[:1500], options)[0] == tokenizer.encode("a cat").ids  # The sample misses it.
    assert converted(convert, texts, options) == ids_of(tokenizer, texts)
    assert convert.printed.err.count("gave other ids than the tokenizers library for 'the dog") == 1


def test_a_difference_is_found_in_chats_and_in_stored_text(convert, faulty):
    tokenizer, texts = faulty
    bm.write("stored/data", [{"text": text} for text in texts[-100:]])
    rows = convert({"stored/data": None}, "--tokenizer tokenizer.json")
    assert [row["text"] for row in rows] == ids_of(tokenizer, texts[-100:])
    assert "gave other ids" in convert.printed.err

    Path("chat.jinja").write_text(
        "{% for m in messages %}{% if m.role == 'user' %}<s>{{ m.content }}<s>"
        "{% else %}{% generation %}{{ m.content }}</s>{% endgeneration %}{% endif %}{% endfor %}"
    )
    chats = [[{"role": "user", "content": "?"}, {"role": "assistant", "content": text}] for text in texts]
    lines = "\n".join(json.dumps({"messages": chat}) for chat in chats)
    rows = convert({"c.jsonl": lines}, "--tokenizer tokenizer.json --chat messages --template chat.jinja --workers 1")
    assert [row["input_ids"] for row in rows] == ids_of(tokenizer, [f"<s>?<s>{text}</s>" for text in texts])
    assert "gave other ids" in convert.printed.err


def test_a_resumed_job_keeps_the_references_parts_and_none_of_the_fast_engines(cli, faulty, monkeypatch):
    tokenizer, texts = faulty
    Path("a.jsonl").write_text(jsonl(texts)["a.jsonl"])
    command = ["convert", "a.jsonl", "--out", "out/data", "--tokenizer", "tokenizer.json", "--workers", "1"]
    encode = reference.Reference.encode
    done = []

    def encode_until_stopped(self, own):
        if is_stopped and len(done) > 500:
            raise bm.Error("stopped")
        done.extend(own)
        return encode(self, own)

    monkeypatch.setattr(reference.Reference, "encode", encode_until_stopped)
    is_stopped = True
    assert "stopped" in cli(*command, status=1).err
    is_stopped = False
    assert "gave other ids" in cli(*command).err
    assert done == texts  # Each was tokenised by the reference, and only once.
    assert [row["text"] for row in plain(bm.read("out"))] == ids_of(tokenizer, texts)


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


REAL = {
    "openai-community/gpt2": "Gigatoken",
    "FacebookAI/roberta-base": "Gigatoken",
    "facebook/bart-large-cnn": "Gigatoken",
    "openai/whisper-tiny": "Gigatoken",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "WordTable",
    "google-t5/t5-small": "Reference",
    "google-bert/bert-base-uncased": "Reference",
}
OTHER_SCRIPTS = ["Привет", "مرحبا", "שָׁלוֹם", "नमस्ते", "สวัสดี", "한국어", "\u1112\u1161\u11ab", "ǅ", "İ", "ß", "\u017f"]
OTHER_SCRIPTS += ["\U0001f469\u200d\U0001f4bb", "\ufeff", "\u200b", "\u3000", "\u2028", "\0", "\x04", "½", "²", "Ⅷ"]


def awkward_texts(special_tokens):
    """With any character at all, and long runs. Full stops keep special tokens from the edges, where none is added."""
    rng = random.Random(2)
    texts = []
    for _ in range(3000):
        parts = rng.choices(PARTS + OTHER_SCRIPTS + special_tokens, k=rng.randrange(30))
        parts.append(chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)])))
        parts.append(rng.choice([" ", "\n", "\t ", "\u0301", "7", "a", "="]) * rng.choice([0, 2, 31, 64, 300]))
        rng.shuffle(parts)
        texts.append(f".{''.join(parts)}.")
    return texts


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", REAL)
def test_real_tokenizers_give_their_own_ids_for_awkward_text(convert, name):
    tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    tokenizer.save("as-it-stands.json")
    special = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    texts = awkward_texts(special[:5] + special[-2:])
    rows = convert(jsonl(texts), "--tokenizer as-it-stands.json --workers 1")
    assert [row["text"] for row in rows] == ids_of(tokenizer, texts)
    assert engine_of(tokenizer) == REAL[name]
    assert "fast way" not in convert.printed.err
