"""The tokenizer that Transformers' `AutoTokenizer` would make of tokenizer.json and the settings beside it."""

from __future__ import annotations

import json
from typing import Any

from ..._errors import require
from .classes import CLASSES, Rules
from .encoder import added_around
from .locating import DEFINITION, TokenizerFiles
from .model_types import PLAIN, class_name

# A special token that is new to the vocabulary gets the next id, so their order matters.
_USUAL_TOKENS = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"]
_FLAGS = ["single_word", "lstrip", "rstrip", "normalized", "special"]
_EMPTY_MODEL = {"type": "BPE", "vocab": {}, "merges": []}
_NOT_FOLLOWED = [
    "split_special_tokens",
    "sanitize_control_tokens",
    "fix_mistral_regex",
    "fast_tokenizer_files",
    "language",
    "task",
    "predict_timestamps",
]


def token_settings(files: TokenizerFiles) -> dict[str, Any]:
    """tokenizer_config.json, with the older special_tokens_map.json where Transformers would read it.

    `extra_special_tokens` becomes the list of all special tokens that have no key of their own.
    """
    settings = files.settings("tokenizer_config.json")
    older = {}
    if "added_tokens_decoder" not in settings:
        older = files.settings("special_tokens_map.json")
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
    extra = extra or older.get("extra_special_tokens") or older.get("additional_special_tokens") or []
    if isinstance(extra, dict):
        return settings | older | extra | {"extra_special_tokens": []}
    return settings | older | {"extra_special_tokens": extra}


def assemble(written: Any, files: TokenizerFiles) -> tuple[Any, list[str]]:
    """The tokenizer, and the reasons why its ids may still differ. `written` is tokenizer.json, and may be changed."""
    definition = json.loads(written.to_str())
    settings = token_settings(files)
    numbered = _numbered_tokens(definition, settings, files)
    doubts = [f"tokenizer_config.json sets {key}, which is not followed" for key in _NOT_FOLLOWED if settings.get(key)]
    own_code = settings.get("auto_map") or {}
    if isinstance(own_code, list) or "AutoTokenizer" in own_code:
        doubts.append("the model brings its own code for tokenising, which is not run")

    name = class_name(files.name, settings, files.settings("config.json"), definition)
    rules = None
    if name in CLASSES:
        rules = CLASSES[name](settings)
    elif name != PLAIN:
        doubts.append(f"the rules of {name} are not known here")
    if rules and rules.model["type"] != definition["model"]["type"]:
        doubts.append(f"{name} expects {rules.model['type']}, but {DEFINITION} has {definition['model']['type']}")
        rules = None

    tokenizer = written
    if rules:
        tokenizer = _rebuilt(written, definition, rules)
        settings = rules.default_tokens | settings
    if definition["padding"]:
        settings.setdefault("pad_token", definition["padding"]["pad_token"])
    tokenizer.add_tokens([_added_token(numbered[number]) for number in sorted(numbered)])
    _add_special_tokens(tokenizer, settings, rules)
    if rules and rules.around is not None:
        _set_around(tokenizer, rules.around, settings)

    for number, token in sorted(numbered.items()):
        found = tokenizer.token_to_id(token["content"])
        if found != number:
            doubts.append(f"its files give {token['content']!r} the id {number}, but it gets {found}")
            break
    return tokenizer, doubts


def _numbered_tokens(definition: dict[str, Any], settings: dict[str, Any], files: TokenizerFiles) -> dict[int, Any]:
    """The added tokens, by the ids that the files claim for them."""
    if "added_tokens_decoder" in settings:
        return {int(number): token for number, token in settings["added_tokens_decoder"].items()}
    special = {token.content for token in _special_tokens(settings)}
    numbered = {
        number: {"content": content, "special": content in special, "normalized": content not in special}
        for content, number in files.settings("added_tokens.json").items()
    }
    return numbered | {token["id"]: token for token in definition["added_tokens"]}


def _added_token(token: str | dict[str, Any], is_special: bool = False) -> Any:
    library = require("tokenizers", "convert")
    if isinstance(token, str):
        return library.AddedToken(token, special=is_special)
    flags = {flag: token[flag] for flag in _FLAGS if flag in token}
    if is_special:
        flags["special"] = True
    return library.AddedToken(token["content"], **flags)


def _special_tokens(settings: dict[str, Any]) -> list[Any]:
    other_keys = [key for key in settings if key.endswith("_token") and key not in _USUAL_TOKENS]
    values = [settings.get(key) for key in _USUAL_TOKENS + other_keys] + settings["extra_special_tokens"]
    return [_added_token(value, is_special=True) for value in values if value and isinstance(value, (str, dict))]


def _add_special_tokens(tokenizer: Any, settings: dict[str, Any], rules: Rules | None) -> None:
    special = _special_tokens(settings)
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_tokens([token for token in special if token.content not in present])
    if rules and rules.resets_special_tokens:
        tokenizer.add_tokens([_added_token(token.content, is_special=True) for token in special])


def _rebuilt(written: Any, definition: dict[str, Any], rules: Rules) -> Any:
    """The file's vocabulary under the rules of a class, with no added tokens yet."""
    normalizer = rules.normalizer
    if rules.keeps_character_map:
        own = definition["normalizer"] or {}
        steps = own.get("normalizers", [own])
        normalizer = next((step for step in steps if step.get("type") == "Precompiled"), None)
    model = definition["model"] | rules.model
    changed = {key: value for key, value in rules.model.items() if value != definition["model"].get(key)}
    # Loading a vocabulary is slow, so it is shared unless a setting really changes. An empty affix is no change.
    keeps_model = all(value == "" and definition["model"].get(key) is None for key, value in changed.items())
    changes: dict[str, Any] = {
        "model": _EMPTY_MODEL if keeps_model else model,
        "normalizer": normalizer,
        "pre_tokenizer": rules.pre_tokenizer,
        "added_tokens": [],
    }
    tokenizer = require("tokenizers", "convert").Tokenizer.from_str(json.dumps(definition | changes))
    if keeps_model:
        tokenizer.model = written.model
        for key, value in changed.items():
            setattr(tokenizer.model, key, value)
    return tokenizer


def _set_around(tokenizer: Any, around: tuple[list[str], list[str]], settings: dict[str, Any]) -> None:
    """Make the tokenizer put these tokens before and after a text. Each is a key of `settings`, or the token itself."""
    sides = []
    for side, keys in zip(("start", "end"), around, strict=True):
        tokens = [_added_token(settings.get(key, key)).content for key in keys]
        sides.append({"id": side, "tokens": tokens, "ids": [tokenizer.token_to_id(token) for token in tokens]})
    if list(added_around(tokenizer)) != [side["ids"] for side in sides]:
        processors = require("tokenizers", "convert").processors
        tokenizer.post_processor = processors.TemplateProcessing(single="start $A end", special_tokens=sides)
