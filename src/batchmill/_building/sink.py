"""Where a task writes its records: part files in the build's folder."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._columns.column import Block, UnfitValueError, block_length
from .._columns.conforming import conform
from .._columns.examples import Collector
from .._errors import Error, one_of
from .._formats.frames import RecordChunk
from .._formats.tfrecord.encoding import Payloads, payload_of
from .._formats.tfrecord.writer import ShardWriter
from .._schema import Feature, Schema, merge_schemas, schema_to_json
from .output import Output

PART_BYTES = 64 << 20


class Part(NamedTuple):
    """A finished file in the build's folder. `size` counts plain bytes."""

    name: str
    records: int
    size: int


@dataclass
class _Stream:
    """One output of one task."""

    collector: Collector
    payloads: Payloads = field(default_factory=Payloads)
    opaque: bool = False
    schema: dict[str, Feature] | None = None
    writer: ShardWriter | None = None
    parts: list[Part] = field(default_factory=list)
    records: int = 0


class Sink(ExitStack):
    """With `direct`, the one part of each output is a finished shard: compressed as asked, and indexed."""

    def __init__(self, folder: str, stem: str, outputs: dict[str, Output], direct: bool) -> None:
        super().__init__()
        self._folder, self._stem, self._outputs, self._direct = folder, stem, outputs, direct
        self._files: dict[str, int] = {}
        self.describe: Callable[[str, int], str] = lambda output, number: f"example {number:,}"
        self._streams = {name: self._stream(name, output) for name, output in outputs.items()}

    def _stream(self, name: str, output: Output) -> _Stream:
        return _Stream(Collector(output.features, lambda number: self.describe(name, number)))

    def add_example(self, output: str, example: Any) -> None:
        """Add a dict of values. `describe(output, n)` names the n-th in errors."""
        collector = self._streams[output].collector
        if collector.add(example):
            self._write_block(output, collector.flush())

    def add(self, output: str, record: Any) -> None:
        """Add a dict of values, bytes, or a protobuf message."""
        if (payload := payload_of(record)) is None:
            self.add_example(output, record)
        elif self._streams[output].payloads.add(payload):
            self._flush(output)

    def add_block(self, output: str, block: Block) -> None:
        block = dict(block)
        for name, feature in self._outputs[output].features.items():
            one_of("feature", name, block)
            try:
                block[name] = conform(block[name], feature)
            except UnfitValueError as error:
                where = self.describe(output, self._streams[output].records + error.position)
                raise error.at(where, name) from None
        if block_length(block):
            self._write_block(output, block)

    def _write_block(self, output: str, block: Block) -> None:
        try:
            chunk, schema = self._outputs[output].writer.encode(block)
        except UnfitValueError as error:
            where = self.describe(output, self._streams[output].records + error.position)
            raise error.at(where, next(iter(block))) from None
        self.add_chunk(output, chunk, schema)

    def add_chunk(self, output: str, chunk: RecordChunk, schema: Schema | None) -> None:
        """Add framed records, as the output's writer encodes them. Without a schema they may be of any kind."""
        stream = self._streams[output]
        try:
            if schema is not None:
                stream.schema = merge_schemas(stream.schema or schema, schema)
        except Error as error:
            where = self.describe(output, stream.records)
            raise Error(f"{where} {error}. Declare it with features= (--type).") from None
        stream.opaque |= schema is None
        self._writer(output).add(replace(chunk, record=stream.records))
        stream.records += len(chunk.crcs)
        if not self._direct and self._writer(output).size >= PART_BYTES:
            self._close_part(output)

    def _writer(self, output: str) -> ShardWriter:
        stream = self._streams[output]
        if stream.writer is None:
            path = f"{self._folder}/{self._stem}-{list(self._outputs).index(output)}-{len(stream.parts)}"
            if self._direct:
                stream.writer = ShardWriter(path, self._outputs[output].compression, f"{path}.index")
            else:
                stream.writer = ShardWriter(path, durable=False)  # Its CRCs are checked when it is read.
            self.enter_context(stream.writer)
        return stream.writer

    def _close_part(self, output: str) -> None:
        stream, writer = self._streams[output], self._writer(output)
        writer.finish()
        name = writer.path.removeprefix(f"{self._folder}/")
        stream.parts.append(Part(name, writer.records, writer.plain_size))
        self._files[name], stream.writer = writer.size, None

    def _flush(self, output: str) -> None:
        stream = self._streams[output]
        if stream.collector.rows:
            self._write_block(output, stream.collector.flush())
        if stream.payloads:
            self.add_chunk(output, stream.payloads.flush(), None)

    def finish(self) -> dict[str, Any]:
        """Close the parts, and say what they hold."""
        outputs = {}
        for output, stream in self._streams.items():
            self._flush(output)
            if stream.writer or self._direct:
                self._close_part(output)
            schema = None if stream.schema is None else schema_to_json(stream.schema)
            outputs[output] = {"parts": stream.parts, "schema": schema, "opaque": stream.opaque}
        return {"files": self._files, "outputs": outputs}
