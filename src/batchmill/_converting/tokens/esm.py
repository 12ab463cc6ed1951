"""The tokenizer of ESM's models of proteins, which comes as a vocab.txt and has no tokenizer.json."""

from __future__ import annotations

import re
from typing import Any

from ..._errors import require
from .auto_tokenizer import token_settings
from .locating import TokenizerFiles

_SPECIAL_TOKENS = {f"{name}_token": f"<{name}>" for name in ("unk", "cls", "pad", "mask", "eos")}


def esm_tokenizer(files: TokenizerFiles) -> Any:
    """As Transformers' `EsmTokenizer`: the longest token wins, and a run of unknown letters is one token."""
    library = require("tokenizers", "convert")
    settings: dict[str, Any] = _SPECIAL_TOKENS | token_settings(files)
    special = {key: _content(settings[key]) for key in _SPECIAL_TOKENS if settings[key]}
    tokens = [line.strip() for line in files.definition().splitlines()]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = library.Tokenizer(library.models.WordLevel(vocabulary, special["unk_token"]))
    longest_first = sorted(filter(None, tokens), key=len, reverse=True)
    any_token = library.Regex("|".join(map(re.escape, longest_first)))
    steps = [library.pre_tokenizers.WhitespaceSplit(), library.pre_tokenizers.Split(any_token, "isolated")]
    tokenizer.pre_tokenizer = library.pre_tokenizers.Sequence(steps)
    added = {number: token for token, number in files.settings("added_tokens.json").items()}
    added |= {int(number): _content(token) for number, token in settings.get("added_tokens_decoder", {}).items()}
    tokenizer.add_tokens([added[number] for number in sorted(added)])
    tokenizer.add_special_tokens(list(special.values()))
    template = [special["cls_token"], "$A"]
    if "eos_token" in special:
        template.append(special["eos_token"])
    numbered = [(token, tokenizer.token_to_id(token)) for token in template if token != "$A"]
    tokenizer.post_processor = library.processors.TemplateProcessing(single=template, special_tokens=numbered)
    return tokenizer


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])
