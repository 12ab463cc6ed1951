"""Records of any kind, as bytes or as protobuf messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ..._errors import Error, place, warn
from ..._storage import storage
from ..._storage.access import Access, StorageOptions
from ..._storage.paths import Listing, Paths
from ..._storage.storage import PathLike
from ..folders.account import account_of
from ..folders.archives import RECORD_FILES
from ..request import Request
from .encoding import Payloads, payload_of
from .finding import find_dataset
from .stream import RecordFile, read_chunks
from .writer import ShardWriter, checked_compression


def read_records(paths: Paths, *, proto: Any = None, storage_options: StorageOptions = None) -> Iterator[Any]:
    """Yield each record of some TFRecord files in order, whatever it holds, with its CRCs checked.

    The files are streamed, and neither indexed nor cached.

    Args:
        paths: As for `read`.
        proto: A protobuf message class to parse the records as. Without one they are `bytes`.
        storage_options: For fsspec, if the paths are URLs.

    >>> _ = bm.write_records("notes.tfrecord", [b"do", b"re"])
    >>> list(bm.read_records("notes.tfrecord"))
    [b'do', b're']
    """
    with Access(storage_options).applied():
        account = account_of(Listing(paths), RECORD_FILES, Request(flags={}))
        files, _ = find_dataset(account.listing)
    for message in account.warnings:
        warn(message, stacklevel=2)
    if proto is not None and not hasattr(proto, "FromString"):
        raise Error(f"proto= must be a protobuf message class, not {proto!r:.80}.")
    return _records(files, proto)


def _records(files: list[RecordFile], proto: Any) -> Iterator[Any]:
    for file in files:
        for chunk in read_chunks(file):
            if proto is None:
                yield from chunk.payloads()
                continue
            for i, payload in enumerate(chunk.payloads()):
                try:
                    message = proto.FromString(payload)
                except Exception as error:
                    where = place(file.path, chunk.record + i, chunk.byte + int(chunk.offsets[i]))
                    raise Error(f"{where}: not a {proto.__name__} ({error}).") from error
                yield message


def write_records(
    path: PathLike,
    records: Iterable[Any],
    *,
    compression: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> int:
    """Write records of any kind to one TFRecord file, whole or not at all, and return their number.

    Args:
        path: The file, or a URL.
        records: Bytes, or protobuf messages.
        compression: "gzip" or "zlib".
        overwrite: Replace a file that is there.
        storage_options: For fsspec, if the path is a URL.

    >>> bm.write_records("notes.tfrecord.gz", [b"do", b"re"], compression="gzip")
    2
    """
    with Access(storage_options).applied():
        return _write_records(storage.locate(path), records, checked_compression(compression), overwrite)


def _write_records(path: str, records: Iterable[Any], compression: str | None, overwrite: bool) -> int:
    def refuse_overwriting() -> None:
        if not overwrite and storage.stat(path):
            raise Error(f"{path} exists. Pass overwrite=True to replace it.")

    refuse_overwriting()
    with ShardWriter(path, compression) as writer:
        pending = Payloads()
        for number, record in enumerate(records):
            if (payload := payload_of(record)) is None:
                raise Error(f"Record {number:,} is {record!r:.60}, not bytes or a protobuf message.")
            if pending.add(payload):
                writer.add(pending.flush())
        writer.add(pending.flush())
        refuse_overwriting()
        writer.finish()
    return writer.records
