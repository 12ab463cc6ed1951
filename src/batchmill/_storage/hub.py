"""Files on the Hugging Face Hub, whose API allows only some hundred requests in five minutes.

Its file system has an instance for each thread, and each lists a file's folder before it reads the file. Here all
threads share one, and bytes are asked for directly, which does not go through the API.
"""

from __future__ import annotations

import importlib
from typing import Any

from .._threads import ProcessLock
from .access import imported_fsspec

_filesystems: dict[str, Any] = {}
_lock = ProcessLock()


def is_on_hub(path: str) -> bool:
    return path.startswith("hf://")


def shared_filesystem(options: dict[str, Any]) -> Any:
    fsspec = imported_fsspec()
    kind = fsspec.get_filesystem_class("hf")
    key = fsspec.utils.tokenize(kind, importlib.import_module("huggingface_hub.constants").ENDPOINT, options)
    with _lock:
        if key not in _filesystems:
            _filesystems[key] = kind(skip_instance_cache=True, **options)
        return _filesystems[key]


def resolved(filesystem: Any, inner: str) -> Any:
    """The repository or bucket of a path, and the path in that. Only the first call for each asks the Hub."""
    try:
        return filesystem.resolve_path(inner)
    except FileNotFoundError:
        filesystem.invalidate_cache()  # It would never ask again, though the repository may be made later.
        raise


def is_inside_repository(filesystem: Any, inner: str) -> bool:
    place = resolved(filesystem, inner)
    return bool(place.path_in_repo if hasattr(place, "repo_id") else place.path)


def reply_for(filesystem: Any, place: Any, byte_range: str) -> Any:
    """To a request for some bytes of a file in a repository. `place` is as `resolved` gives it."""
    hub = importlib.import_module("huggingface_hub")
    url = hub.hf_hub_url(
        place.repo_id,
        place.path_in_repo,
        repo_type=place.repo_type,
        revision=place.revision,
        endpoint=filesystem.endpoint,
    )
    headers = {"Range": byte_range, **hub.utils.build_hf_headers(token=filesystem.token)}
    reply = hub.utils.http_backoff("GET", url, headers=headers, timeout=hub.constants.HF_HUB_DOWNLOAD_TIMEOUT)
    hub.utils.hf_raise_for_status(reply)
    return reply


def linked_tag(reply: Any) -> str | None:
    """The hash of the file, as the Hub states it when it sends a request on to where the bytes are."""
    tags = (each.headers.get("X-Linked-Etag") for each in (*reply.history, reply))
    return next(filter(None, tags), None)
