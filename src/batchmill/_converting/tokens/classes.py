"""The rules of Transformers' tokenizer classes.

From version 5, such a class takes only the vocabulary from tokenizer.json, and cuts text by rules of its own. Each
function here gives those rules for the settings in tokenizer_config.json, in the notation of tokenizer.json.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Rules:
    model: Json  # all but the vocabulary
    pre_tokenizer: Json
    default_tokens: dict[str, str]
    normalizer: Json | None = None
    keeps_character_map: bool = False  # The normalizer is the file's SentencePiece table, if it has one.
    resets_special_tokens: bool = False  # They lose flags such as `lstrip`.
    around: tuple[list[str], list[str]] | None = None  # what goes before and after a text, unless the file decides


_BYTE_PAIRS: Json = {
    "type": "BPE",
    "dropout": None,
    "unk_token": None,
    "continuing_subword_prefix": "",
    "end_of_word_suffix": "",
    "fuse_unk": False,
    "byte_fallback": False,
    "ignore_merges": False,
}
_CHARACTER_PAIRS = _BYTE_PAIRS | {
    "continuing_subword_prefix": None,
    "end_of_word_suffix": None,
    "fuse_unk": True,
    "byte_fallback": True,
}
_NFC = {"type": "NFC"}
_END_OF_TEXT = "<|endoftext|>"
_ROBERTA_TOKENS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "sep_token": "</s>",
    "cls_token": "<s>",
    "unk_token": "<unk>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
}
_QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN_PATTERN_WITH_MARKS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _steps(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(steps)}


def _byte_level(settings: Json, use_regex: bool = True) -> Json:
    add_prefix_space = bool(settings.get("add_prefix_space"))
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def _metaspace(prepend_scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": split}


def _unknown_token(settings: Json, default: str) -> str:
    token = settings.get("unk_token", default)
    return str(token["content"] if isinstance(token, dict) else token)


def _gpt2(settings: Json) -> Rules:
    tokens = dict.fromkeys(["bos_token", "eos_token", "unk_token"], _END_OF_TEXT)
    return Rules(_BYTE_PAIRS, _byte_level(settings), tokens)


def _gpt_neox(settings: Json) -> Rules:
    rules = _gpt2(settings)
    tokens = rules.default_tokens | {"pad_token": "<|padding|>"}
    return replace(rules, normalizer=_NFC, default_tokens=tokens, around=([], []))


def _whisper(settings: Json) -> Rules:
    return replace(_gpt2(settings), around=(["<|startoftranscript|>", "<|notimestamps|>"], ["eos_token"]))


def _roberta(settings: Json) -> Rules:
    return Rules(_BYTE_PAIRS, _byte_level(settings), _ROBERTA_TOKENS, around=(["cls_token"], ["sep_token"]))


def _qwen3_5(settings: Json, pattern: str = _QWEN_PATTERN_WITH_MARKS) -> Rules:
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    tokens = dict.fromkeys(["eos_token", "unk_token", "pad_token"], _END_OF_TEXT)
    return Rules(_BYTE_PAIRS, _steps(split, _byte_level(settings, use_regex=False)), tokens, _NFC)


def _qwen2(settings: Json) -> Rules:
    return replace(_qwen3_5(settings, _QWEN_PATTERN), resets_special_tokens=True)


def _cohere(settings: Json) -> Rules:
    tokens = {
        "bos_token": "<BOS_TOKEN>",
        "eos_token": "<|END_OF_TURN_TOKEN|>",
        "unk_token": "<UNK>",
        "sep_token": "<SEP>",
        "pad_token": "<PAD>",
        "cls_token": "<CLS>",
        "mask_token": "<MASK_TOKEN>",
    }
    digits = {"type": "Digits", "individual_digits": True}
    return Rules(_BYTE_PAIRS, _steps(digits, _byte_level(settings)), tokens, _NFC)


def _llama(settings: Json) -> Rules:
    if settings.get("add_prefix_space") is False:
        prepend_scheme = "never"
    elif settings.get("legacy"):
        prepend_scheme = "always"  # also after each special token
    else:
        prepend_scheme = "first"
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return Rules(_CHARACTER_PAIRS, _metaspace(prepend_scheme, split=False), tokens)


def _gemma(settings: Json) -> Rules:
    return Rules(
        model=_CHARACTER_PAIRS | {"unk_token": _unknown_token(settings, "<unk>")},
        pre_tokenizer={"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False},
        default_tokens={f"{kind}_token": f"<{kind}>" for kind in ("bos", "eos", "unk", "pad", "mask")},
        normalizer={"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    )


def _bert(settings: Json) -> Rules:
    return Rules(
        model={
            "type": "WordPiece",
            "unk_token": _unknown_token(settings, "[UNK]"),
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        pre_tokenizer={"type": "BertPreTokenizer"},
        default_tokens={f"{kind}_token": f"[{kind.upper()}]" for kind in ("unk", "sep", "pad", "cls", "mask")},
        normalizer={
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        around=(["cls_token"], ["sep_token"]),
    )


def _mpnet(settings: Json) -> Rules:
    return replace(_bert(settings), default_tokens=_ROBERTA_TOKENS | {"unk_token": "[UNK]"})


def _t5(settings: Json) -> Rules:
    sentinels = {f"extra_{number}_token": f"<extra_id_{number}>" for number in range(settings.get("extra_ids", 100))}
    if settings["extra_special_tokens"]:
        sentinels = {}
    return Rules(
        model={"type": "Unigram", "unk_id": 2, "byte_fallback": False},
        pre_tokenizer=_steps({"type": "WhitespaceSplit"}, _metaspace("always", split=True)),
        default_tokens={"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"} | sentinels,
        keeps_character_map=True,
        around=([], ["eos_token"]),
    )


def _xlm_roberta(settings: Json) -> Rules:
    prepend_scheme = "always" if settings.get("add_prefix_space", True) else "never"
    return Rules(
        model={"type": "Unigram", "unk_id": 3, "byte_fallback": False},
        pre_tokenizer=_steps({"type": "WhitespaceSplit"}, _metaspace(prepend_scheme, split=True)),
        default_tokens=_ROBERTA_TOKENS,
        keeps_character_map=True,
        around=(["bos_token"], ["eos_token"]),
    )


CLASSES: dict[str, Callable[[Json], Rules]] = {
    "BartTokenizer": _roberta,
    "BertTokenizer": _bert,
    "CodeGenTokenizer": _gpt2,
    "CohereTokenizer": _cohere,
    "DistilBertTokenizer": _bert,
    "ElectraTokenizer": _bert,
    "GemmaTokenizer": _gemma,
    "GPT2Tokenizer": _gpt2,
    "GPTNeoXTokenizer": _gpt_neox,
    "LlamaTokenizer": _llama,
    "MPNetTokenizer": _mpnet,
    "Qwen2Tokenizer": _qwen2,
    "Qwen3_5Tokenizer": _qwen3_5,
    "RobertaTokenizer": _roberta,
    "T5Tokenizer": _t5,
    "WhisperTokenizer": _whisper,
    "XLMRobertaTokenizer": _xlm_roberta,
}
