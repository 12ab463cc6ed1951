"""The files of a Hugging Face tokenizer, in a folder or on the Hub."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ..._errors import Error, require


def _path(name: str, file: str, is_offline: bool = False) -> str | None:
    """Where the file of the tokenizer `name` is on this machine, if it has one."""
    if name.endswith(".json") and file == "tokenizer.json":
        return name
    if name.endswith(".json") or os.path.isdir(name):
        path = os.path.join(name if os.path.isdir(name) else os.path.dirname(name), file)
        return path if os.path.exists(path) else None
    hub = require("huggingface_hub", "convert")
    try:
        return str(hub.hf_hub_download(name, file, local_files_only=is_offline))
    except hub.errors.EntryNotFoundError:
        return None


def _text(name: str, file: str, is_offline: bool = False) -> str | None:
    try:
        path = _path(name, file, is_offline)
        return None if path is None else Path(path).read_text("utf-8-sig")
    except Error:
        raise
    except Exception as error:  # The Hub's client has many.
        raise _unloadable(name, error) from error


def _unloadable(name: str, cause: object) -> Error:
    return Error(f"The tokenizer {name!r} cannot be loaded: {str(cause).strip().splitlines()[0]}")


def load_tokenizer(name: str, is_offline: bool = False) -> Any:
    """`name` is a model on the Hub, a folder, or a tokenizer.json."""
    library = require("tokenizers", "convert")
    if (definition := _text(name, "tokenizer.json", is_offline)) is None:
        raise _unloadable(name, "it has no tokenizer.json, or the Hub cannot be reached.")
    try:
        return library.Tokenizer.from_str(definition)
    except Exception as error:  # The library raises nothing narrower.
        raise _unloadable(name, error) from error


def _settings(name: str, file: str) -> dict[str, Any]:
    try:
        return dict(json.loads(_text(name, file) or "{}"))
    except (ValueError, TypeError) as error:
        raise _unloadable(name, f"{file} is not a JSON object ({error}).") from None


def load_chat_settings(name: str) -> tuple[dict[str, str], dict[str, str]]:
    """The model's templates by their names, and the special tokens that they may use, such as `eos_token`."""
    settings = _settings(name, "tokenizer_config.json")
    older = {} if "added_tokens_decoder" in settings else _settings(name, "special_tokens_map.json")
    tokens = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in (settings | older).items()
        if key.endswith("_token") and isinstance(value, (str, dict))
    }
    if default := _text(name, "chat_template.jinja"):
        for_tools = _text(name, "additional_chat_templates/tool_use.jinja")
        return {"default": default} | ({"tool_use": for_tools} if for_tools else {}), tokens
    stored = settings.get("chat_template") or []
    return {"default": stored} if isinstance(stored, str) else {
        each["name"]: each["template"] for each in stored
    }, tokens
