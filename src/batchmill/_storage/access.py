"""How remote storage is reached: the user's `storage_options`, on top of fsspec's own configuration.

A public function says `with Access(storage_options).applied()`, and every path that it touches is reached that way. A
`File` remembers the access that it was found with, so a dataset can be read later, or beside one with other keys.
"""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from .._errors import Error

StorageOptions: TypeAlias = Mapping[str, Any] | None

_SECRET_NAME = re.compile("key|secret|token|pass|auth|credential|cookie|connection_string", re.IGNORECASE)
_SHORTEST_SECRET = 4  # Hiding shorter values would only garble a message.


def imported_fsspec() -> Any:
    """It takes a while to import, which `import batchmill` and `--help` need not wait for."""
    return importlib.import_module("fsspec")


def configuration() -> dict[str, Any]:
    """fsspec's settings for each protocol, which a program may have changed since it started."""
    return dict(imported_fsspec().config.conf)


def configure(settings: dict[str, Any]) -> None:
    imported_fsspec().config.conf.update(settings)


class Access:
    """It shows none of its values. Sent to another process, it takes the sender's fsspec configuration along."""

    def __init__(self, options: StorageOptions = None, carried: dict[str, Any] | None = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise Error(f"storage_options= takes a dict of fsspec's options, not a {type(options).__name__}.")
        self._options = dict(options or {})
        self._carried = carried or {}

    def __reduce__(self) -> tuple[type[Access], tuple[Any, ...]]:
        return Access, (self._options, configuration() | self._carried)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def options_for(self, url: str) -> dict[str, Any]:
        """The arguments for the file system that serves `url`."""
        protocols = imported_fsspec().get_filesystem_class(url.partition("://")[0].split("::")[0]).protocol
        settings = configuration() | self._carried
        options = dict[str, Any]()
        for protocol in [protocols] if isinstance(protocols, str) else protocols:
            options |= settings.get(protocol, {})
        return options | self._options

    def hide_secrets(self, text: str) -> str:
        """A backend's message may quote what it was given."""
        for secret in _secrets_in([self._options, self._carried, configuration()], is_secret=False):
            text = text.replace(secret, "...")
        return text


def _secrets_in(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in(item, is_secret or _SECRET_NAME.search(str(name)) is not None)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _secrets_in(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield from (word for word in value.split() if len(word) >= _SHORTEST_SECRET)


_DEFAULT = Access()
_current: contextvars.ContextVar[Access] = contextvars.ContextVar("access", default=_DEFAULT)


def current_access() -> Access:
    return _current.get()
