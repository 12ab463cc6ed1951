"""A Hugging Face tokenizer and its chat templates, loaded from their files."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from ..._errors import Error, require, warn
from .auto_tokenizer import assemble, token_settings
from .esm import esm_tokenizer
from .locating import DEFINITION, ESM_VOCABULARY, TokenizerFiles, unloadable


def digest_of(definition: str) -> str:
    return hashlib.sha256(definition.encode()).hexdigest()


def _as_written(files: TokenizerFiles) -> Any:
    library = require("tokenizers", "convert")
    definition = files.definition()
    try:
        if files.definition_path.name == ESM_VOCABULARY:
            return esm_tokenizer(files)
        return library.Tokenizer.from_str(definition)
    except Error:
        raise
    except Exception as error:  # The library raises nothing narrower.
        raise unloadable(files.name, error) from error


def _as_in_transformers(files: TokenizerFiles) -> tuple[Any, list[str]]:
    """The tokenizer, and the reasons why its ids may not be those of Transformers."""
    written = _as_written(files)
    if files.definition_path.name != DEFINITION:
        return written, []
    try:
        return assemble(written, files)
    except Error:
        raise
    except Exception as error:  # A setting of the wrong type fails here or in the library.
        raise unloadable(files.name, f"the settings beside {DEFINITION} do not fit it ({error!r}).") from error


def _warn_of_unreached(files: TokenizerFiles) -> None:
    if files.unreached:
        warn(
            f"The Hub could not be asked whether {files.name!r} has {', '.join(files.unreached)}, so its ids may "
            "differ from Transformers'. Convert once with the Hub in reach, or give --tokenizer a folder."
        )


def load_for_encoding(files: TokenizerFiles) -> Any:
    """The tokenizer, with a warning if its ids may not be those of Transformers."""
    tokenizer, doubts = _as_in_transformers(files)
    _warn_of_unreached(files)
    if doubts:
        warn(
            f"The ids of {files.name!r} may differ from Transformers': {'; '.join(doubts)}. Transformers' "
            f"save_pretrained writes a {DEFINITION} with its own rules. To use that file or this one as it stands, "
            "copy it to another name in its folder, and give that to --tokenizer."
        )
    return tokenizer


def load_recorded(recorded: Mapping[str, Any]) -> Any:
    """The very tokenizer that a manifest records, or None if its files have changed. Nothing is fetched."""
    name = recorded["name"]
    if "revision" in recorded:
        name = f"{name.partition('@')[0]}@{recorded['revision']}"
    files = TokenizerFiles(name, is_offline=True)
    written = _as_written(files)
    if digest_of(written.to_str()) == recorded["sha256"]:
        return written
    assembled, _ = _as_in_transformers(files)
    return assembled if digest_of(assembled.to_str()) == recorded["sha256"] else None


def load_chat_settings(name: str) -> tuple[dict[str, str], dict[str, str]]:
    """The model's templates by their names, and the special tokens that they may use, such as `eos_token`."""
    files = TokenizerFiles(name)
    settings = token_settings(files)
    tokens = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in settings.items()
        if key.endswith("_token") and isinstance(value, (str, dict))
    }
    files.unreached.clear()  # Loading the tokenizer has warned of those files.
    default = files.text("chat_template.jinja")
    _warn_of_unreached(files)
    if default:
        for_tools = files.text("additional_chat_templates/tool_use.jinja")
        return {"default": default} | ({"tool_use": for_tools} if for_tools else {}), tokens
    stored = settings.get("chat_template") or []
    if isinstance(stored, str):
        return {"default": stored}, tokens
    return {each["name"]: each["template"] for each in stored}, tokens
