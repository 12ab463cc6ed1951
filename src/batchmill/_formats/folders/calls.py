"""The calls that messages about a folder show, for the user to copy."""

from __future__ import annotations

import fnmatch
import glob
import os

from ..._storage.storage import File
from ..request import TokenOptions

_MOST_LISTED = 3


def _paths(files: list[File], among: list[File]) -> str:
    """Python for the files' paths: a list or, if there are many, a glob that matches none of the others."""
    paths = [file.path for file in files]
    if len(paths) > _MOST_LISTED and len({os.path.dirname(path) for path in paths}) == 1:
        start = os.path.commonprefix(paths)  # noqa: RUF071 (it is of characters)
        end = os.path.commonprefix([path[len(start) :][::-1] for path in paths])[::-1]  # noqa: RUF071
        pattern = f"{start}*{end}"
        is_plain = glob.escape(start + end) == start + end
        if is_plain and fnmatch.filter([file.path for file in among], pattern) == paths:
            return repr(pattern)
    return repr(paths[0]) if len(paths) == 1 else repr(paths)


def _reading(paths: str, tokens: TokenOptions | None, more: str = "") -> str:
    if tokens is None:
        return f"bm.read({paths}{more})"
    options = {"dtype": tokens.dtype, "end": tokens.end, "begin": tokens.begin}
    options["header"] = None if tokens.has_header else False
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
    return f"bm.read_tokens({paths}{given}{more})"


def attaching(
    feature: str, data: list[File], attached: list[File], among: list[File], tokens: TokenOptions | None
) -> str | None:
    """The call that reads `data` with the `attached` files as that feature, if there is one."""
    own = _paths(data, among)
    other = _paths(attached, among)
    if len(data) != len(attached):
        return None
    if tokens is not None and feature == "loss_mask":
        return _reading(own, tokens, f", mask={other}")
    if tokens is not None and (tokens.end is not None or tokens.begin is not None):
        return None  # Labels do not have the tokens that part the documents.
    signed = None if tokens is None else TokenOptions(tokens.dtype and tokens.dtype.removeprefix("u"))
    return f"{_reading(own, tokens)}.with_columns({{{feature!r}: {_reading(other, signed)}}})"


def as_before(path: str, former: list[File], tokens: TokenOptions | None) -> str:
    """Advice for a state that does not load, since it was saved when `path` stood for the `former` files."""
    call = _reading(repr([file.path for file in former]), tokens)
    return f"batchmill 0.2.0 read {path} in another way. To resume a state from then, open it as {call}."
