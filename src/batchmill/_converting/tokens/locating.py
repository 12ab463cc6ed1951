"""Where the files of a Hugging Face tokenizer are: in a folder, or at one commit on the Hub."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ..._errors import Error, require

DEFINITION = "tokenizer.json"
ESM_VOCABULARY = "vocab.txt"


def unloadable(name: str, cause: object) -> Error:
    return Error(f"The tokenizer {name!r} cannot be loaded: {' '.join(str(cause).split())}")


class TokenizerFiles:
    """`name` is a folder, a JSON file, or a model on the Hub with an optional `@REVISION`.

    `commit` is None for local files. `unreached` lists the files of which neither the Hub nor its cache could say
    whether they exist.
    """

    def __init__(self, name: str, is_offline: bool = False) -> None:
        self.name = name
        self.commit: str | None = None
        self.unreached: list[str] = []
        self._is_offline = is_offline
        self._repository, _, revision = name.partition("@")
        if os.path.isdir(name):
            self.definition_path = Path(name, DEFINITION)
            if not self.definition_path.exists() and self._is_esm():
                self.definition_path = Path(name, ESM_VOCABULARY)
        elif name.endswith(".json"):
            self.definition_path = Path(name)
        elif os.path.isabs(name) or name.startswith("."):
            raise unloadable(name, "there is no such folder.")
        else:
            try:
                self._download_definition(revision or None)
            except Error:
                raise
            except Exception as error:  # The Hub's client has many.
                raise unloadable(name, _hub_reason(error)) from error

    def _download_definition(self, revision: str | None) -> None:
        errors = require("huggingface_hub.errors", "convert")
        try:
            self._download_first(DEFINITION, revision)
        except errors.EntryNotFoundError:
            with suppress(errors.EntryNotFoundError):
                self._download_first(ESM_VOCABULARY, revision)
            if self.commit is None or not self._is_esm():
                raise

    def _download_first(self, file: str, revision: str | None) -> None:
        self.definition_path = self._download(file, revision)
        self.commit = self.definition_path.parent.name  # The cache has a folder for each commit.

    def _is_esm(self) -> bool:
        return self.settings("tokenizer_config.json").get("tokenizer_class") == "EsmTokenizer"

    @property
    def pinned_name(self) -> str:
        """A name for these very files, even if the branch moves on."""
        if self.commit is None:
            return self.name
        return f"{self._repository}@{self.commit}"

    def definition(self) -> str:
        if not self.definition_path.exists():
            raise unloadable(self.name, f"there is no file {self.definition_path}.")
        return self._read(self.definition_path)

    def text(self, file: str) -> str | None:
        path = self.definition_path.parent / file
        if not path.exists() and self.commit is not None:
            self._fetch(file)
        return self._read(path) if path.exists() else None

    def settings(self, file: str) -> dict[str, Any]:
        """The JSON object in a file, which is empty if there is no such file."""
        text = self.text(file)
        try:
            return dict(json.loads(text or "{}"))
        except (ValueError, TypeError) as error:
            raise unloadable(self.name, f"{file} is not a JSON object ({error}).") from None

    def _read(self, path: Path) -> str:
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise unloadable(self.name, f"{path.name}: {error}") from error

    def _download(self, file: str, revision: str | None) -> Path:
        hub = require("huggingface_hub", "convert")
        return Path(hub.hf_hub_download(self._repository, file, revision=revision, local_files_only=self._is_offline))

    def _fetch(self, file: str) -> None:
        """Put the file beside the definition, if the commit has it."""
        hub = require("huggingface_hub", "convert")
        errors = require("huggingface_hub.errors", "convert")
        if hub.try_to_load_from_cache(self._repository, file, revision=self.commit) is not None:
            return  # The cache also remembers which files a commit lacks.
        try:
            self._download(file, self.commit)
        except errors.EntryNotFoundError as error:
            if not _is_absent(error):
                self.unreached.append(file)
        except Exception as error:  # The Hub's client has many.
            raise unloadable(self.name, f"{file}: {_hub_reason(error)}") from error


def _is_absent(error: Exception) -> bool:
    """Whether the Hub said that there is no such file. The client takes a mirror's bare 404 for a lost connection."""
    response = getattr(error.__cause__ or error, "response", None)
    return response is not None and response.status_code == HTTPStatus.NOT_FOUND


def _hub_reason(error: Exception) -> str:
    errors = require("huggingface_hub.errors", "convert")
    log_in = 'log in with "hf auth login" or set HF_TOKEN'
    if isinstance(error, errors.GatedRepoError):
        return f"the model is gated. Ask for access on its page on the Hub, and {log_in}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"there is no such folder, and no such model on the Hub. If it is private, {log_in}."
    if isinstance(error, errors.RevisionNotFoundError):
        return "the model has no such branch, tag or commit."
    if isinstance(error, errors.LocalEntryNotFoundError):
        return f"it is not in the cache, and the Hub did not give it: {error.__cause__ or error}"
    if isinstance(error, errors.EntryNotFoundError):
        return f"it has no {DEFINITION}. Pass a folder that Transformers' save_pretrained wrote for it."
    return str(error)
