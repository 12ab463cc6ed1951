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


class PartFile(NamedTuple):
    """A finished file in the build's folder. `size` counts plain bytes."""

    name: str
    records: int
    size: int


@dataclass
class _OpenOutput:
    """What one task has written to one output so far. It is `opaque` if some records came as bytes, with no schema."""

    collector: Collector
    payloads: Payloads = field(default_factory=Payloads)
    opaque: bool = False
    schema: dict[str, Feature] | None = None
    writer: ShardWriter | None = None
    parts: list[PartFile] = field(default_factory=list)
    records: int = 0


class Sink(ExitStack):
    """With `direct`, the one part of each output is a finished shard: compressed as asked, and indexed."""

    def __init__(self, folder: str, stem: str, outputs: dict[str, Output], direct: bool) -> None:
        super().__init__()
        self._folder = folder
        self._stem = stem
        self._outputs = outputs
        self._direct = direct
        self._files: dict[str, int] = {}
        self.describe: Callable[[str, int], str] = lambda output, number: f"example {number:,}"
        self._open = {name: self._opened(name, output) for name, output in outputs.items()}

    def _opened(self, name: str, output: Output) -> _OpenOutput:
        return _OpenOutput(Collector(output.features, lambda number: self.describe(name, number)))

    def add_example(self, output: str, example: Any) -> None:
        """Add a dict of values. `describe(output, n)` names the n-th in errors."""
        collector = self._open[output].collector
        if collector.add(example):
            self._write_block(output, collector.flush())

    def add(self, output: str, record: Any) -> None:
        """Add a dict of values, bytes, or a protobuf message."""
        if (payload := payload_of(record)) is None:
            self.add_example(output, record)
        elif self._open[output].payloads.add(payload):
            self._flush(output)

    def add_block(self, output: str, block: Block) -> None:
        block = dict(block)
        for name, feature in self._outputs[output].features.items():
            one_of("feature", name, block)
            try:
                block[name] = conform(block[name], feature)
            except UnfitValueError as error:
                where = self.describe(output, self._open[output].records + error.position)
                raise error.at(where, name) from None
        if block_length(block):
            self._write_block(output, block)

    def _write_block(self, output: str, block: Block) -> None:
        try:
            chunk, schema = self._outputs[output].writer.encode(block)
        except UnfitValueError as error:
            where = self.describe(output, self._open[output].records + error.position)
            raise error.at(where, next(iter(block))) from None
        self.add_chunk(output, chunk, schema)

    def add_chunk(self, output: str, chunk: RecordChunk, schema: Schema | None) -> None:
        """Add framed records, as the output's writer encodes them. Without a schema they may be of any kind."""
        state = self._open[output]
        try:
            if schema is not None:
                state.schema = merge_schemas(state.schema or schema, schema)
        except Error as error:
            where = self.describe(output, state.records)
            raise Error(f"{where} {error}. Declare it with features= (--type).") from None
        state.opaque |= schema is None
        self._writer(output).add(replace(chunk, record=state.records))
        state.records += len(chunk.crcs)
        if not self._direct and self._writer(output).size >= PART_BYTES:
            self._close_part(output)

    def _writer(self, output: str) -> ShardWriter:
        state = self._open[output]
        if state.writer is None:
            path = f"{self._folder}/{self._stem}-{list(self._outputs).index(output)}-{len(state.parts)}"
            if self._direct:
                state.writer = ShardWriter(path, self._outputs[output].compression, f"{path}.index")
            else:
                state.writer = ShardWriter(path, durable=False)  # Its CRCs are checked when it is read.
            self.enter_context(state.writer)
        return state.writer

    def _close_part(self, output: str) -> None:
        state = self._open[output]
        writer = self._writer(output)
        writer.finish()
        name = writer.path.removeprefix(f"{self._folder}/")
        state.parts.append(PartFile(name, writer.records, writer.plain_size))
        self._files[name] = writer.size
        state.writer = None

    def _flush(self, output: str) -> None:
        state = self._open[output]
        if state.collector.rows:
            self._write_block(output, state.collector.flush())
        if state.payloads:
            self.add_chunk(output, state.payloads.flush(), None)

    def finish(self) -> dict[str, Any]:
        """Close the parts, and say what they hold."""
        outputs = {}
        for output, state in self._open.items():
            self._flush(output)
            if state.writer or self._direct:
                self._close_part(output)
            schema = None if state.schema is None else schema_to_json(state.schema)
            outputs[output] = {"parts": state.parts, "schema": schema, "opaque": state.opaque}
        return {"files": self._files, "outputs": outputs}
