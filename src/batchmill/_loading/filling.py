"""Making batches from a draw: laying them out, padding them, and having the source fill them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._columns.column import Array, Target
from .._errors import Error, Warnings, one_of
from .._kernels.codes import Ints
from .._planning.cutting.cutter import cropped
from .._planning.draw import Draw
from .._planning.policy import Form
from .._schema import element_shape, element_values, is_text, is_variable
from .._sources.fetched import Fetched, NoExamples, Unskipped, errors_in_order
from .._sources.gathering import FilesInMemory
from .._sources.source import Source
from .._threads import cached_property
from .arranging import Arrangement, bytes_before, element_bytes_of, gathering_of
from .extras import Extras
from .layout import Layout, layout_of
from .outputs import FeatureOutput, as_stored, output_of
from .run_transform import Batch, RunTransform
from .sizes import size_of
from .stats import SourceTokens, batch_counts, tokens_by_source
from .unlearned import CutWatcher

_SEGMENT_BYTES = 8  # for a packed token's segment id and position


@dataclass(frozen=True)
class BatchOptions:
    """The loader's options that shape a batch.

    Attributes:
        widens: Whether integers that PyTorch's losses refuse come as int64.
        counts_sources: Whether to say which source the tokens are from, as for a blend.
        keeps_shapes: Whether a skipped example's row stays, as filler.
    """

    pad: Any
    int_dtype: Any
    extras: tuple[str, ...]
    widens: bool
    counts_sources: bool
    run_transform: RunTransform | None = None
    keeps_shapes: bool = False
    warnings: Warnings = field(default_factory=Warnings)

    @property
    def marks_filler(self) -> bool:
        return bool({"index", "valid"} & set(self.extras))


@dataclass(frozen=True)
class Filled:
    """Batches, which take `size` bytes. Each has a row of `counts`, as `batch_counts` gives them."""

    batches: list[Batch]
    counts: list[list[int]]
    size: int
    source_tokens: SourceTokens | None
    skipped: list[Error]


class Batcher:
    """Makes batches of one source, once the options are checked against it. Any thread may call `fill`."""

    def __init__(self, source: Source, form: Form, options: BatchOptions) -> None:
        self.source = source
        self._form = form
        self._options = options
        for name in form.concatenated if source.schema else ():
            one_of("feature in concatenate", name, source.schema)
        for option, value in (("pad", options.pad), ("int_dtype", options.int_dtype)):
            if isinstance(value, Mapping) and source.schema:
                for name in value:
                    one_of(f"feature in {option}", name, source.schema)
        self._outputs = [  # for each variant
            {name: output_of(name, f, options.pad, options.int_dtype, options.widens) for name, f in schema.items()}
            for schema in source.schemas()
        ]
        extras = options.extras
        if options.run_transform and not form.marks_segments:  # Nothing else would tell it where the padding is.
            extras += ("valid",)
        self._extras = Extras(source, extras, form)
        self._packed = self._extras.segmented
        learning = options.run_transform.learning(source.schema) if options.run_transform else None
        self._has_packed_tokens = learning is not None and learning.tokens in self._packed
        if learning is not None and options.run_transform and options.run_transform.widens_tokens:
            for outputs in self._outputs:
                if learning.tokens in outputs:
                    outputs[learning.tokens] = as_stored(outputs[learning.tokens])
        self._element_bytes = [self._element_bytes_in(outputs) for outputs in self._outputs]
        self._cut_watcher = CutWatcher(source, list(form.limits), learning, options.warnings)

    def _element_bytes_in(self, outputs: dict[str, FeatureOutput]) -> dict[str, int]:
        """The size of one element of each feature in a batch, with what is added to it."""
        run_transform = self._options.run_transform
        sizes = {name: element_bytes_of(output) for name, output in outputs.items()}
        for name in sizes.keys() & self._packed:
            sizes[name] += _SEGMENT_BYTES
        if run_transform:
            for name in sizes.keys() & {run_transform.learning(outputs).tokens}:
                sizes[name] = element_bytes_of(outputs[name]) + run_transform.added_bytes
        return sizes

    def serves(self, source: Source, form: Form) -> bool:
        own = self._form
        is_packed_alike = form.packed == own.packed and form.marks_segments == own.marks_segments
        return source is self.source and is_packed_alike and form.limits.keys() == own.limits.keys()

    @cached_property
    def _files_in_memory(self) -> FilesInMemory:
        return FilesInMemory(self.source.file_sets())

    def arrange(self, draw: Draw) -> Arrangement:
        """The draw's batches must all have one schema."""
        outputs = self._outputs[draw.shapes.variants[0]]
        if self.source.is_computed or not len(draw.examples):
            return self._arrangement(draw, lambda name: self.source.lengths_of(name, draw.examples), [])
        fetched = self.source.fetch(draw.examples, None)
        string_bytes = [fetched.string_bytes(name) for name, output in outputs.items() if is_text(output.feature)]
        arrangement = self._arrangement(draw, fetched.lengths, string_bytes)
        for name, layout in arrangement.layouts.items():
            gathering = gathering_of(self._files_in_memory, fetched, draw, name, layout, outputs[name])
            if gathering is not None:
                arrangement.gatherings[name] = gathering
        return arrangement

    def _arrangement(self, draw: Draw, lengths: Callable[[str], Ints], string_bytes: list[Ints | int]) -> Arrangement:
        variant = draw.shapes.variants[0]
        outputs = self._outputs[variant]
        layouts = {
            name: layout_of(draw, name, each.feature, draw.takes(name, lengths)) for name, each in outputs.items()
        }
        sequences = draw.shapes.form.by or [name for name, output in outputs.items() if is_variable(output.feature)]
        return Arrangement(
            draw,
            layouts,
            batch_counts(draw, layouts, sequences),
            tokens_by_source(self.source, draw, layouts) if self._options.counts_sources else None,
            bytes_before(draw, layouts, self._element_bytes[variant], string_bytes),
            gatherings={},
        )

    def fill(self, arrangement: Arrangement, start: int, stop: int) -> Filled:
        """Those of its batches."""
        draw = arrangement.draw[start:stop]
        if self.source.is_computed and len(draw.examples):
            return self._fill_computed(draw)
        return self._fill(arrangement, range(start, stop), draw, _OnDemand(self.source, draw.examples), [])

    def _fill_computed(self, draw: Draw) -> Filled:
        """They are arranged anew, since only now are the examples' real lengths known."""
        fetched = self.source.fetch(draw.examples, draw.keys)
        skipped = errors_in_order(fetched)
        if skipped:
            fetched = Unskipped(fetched, len(draw.examples))
            draw = self._without_skipped(draw, fetched.is_kept)
        if draw.chances is not None:
            draw = self._cropped(draw, fetched, self._outputs[draw.shapes.variants[0]])
        return self._fill(self._arrangement(draw, fetched.lengths, []), range(len(draw)), draw, fetched, skipped)

    def _fill(self, whole: Arrangement, batches: range, draw: Draw, fetched: Fetched, skipped: list[Error]) -> Filled:
        """`draw` and `fetched` are of just those `batches`."""
        start = batches.start
        stop = batches.stop
        examples = slice(whole.draw.bounds[start], whole.draw.bounds[stop])
        size = whole.bytes_before[stop] - whole.bytes_before[start]
        layouts = {}
        flats = {}
        unfilled = {}
        for name, output in self._outputs[draw.shapes.variants[0]].items():
            layouts[name] = whole.layouts[name].part(start, stop, examples)
            target = layouts[name].padded(output.dtype, output.pad, element_shape(output.feature))
            flats[name] = target.out
            gathering = whole.gatherings.get(name)
            first_value = int(whole.layouts[name].edges[start]) * element_values(output.feature)
            if gathering is None or not gathering.fill(start, stop, target.out, first_value):
                unfilled[name] = target
        if unfilled:
            fetched.fill(unfilled)
        self._cut_watcher.check(draw, flats, layouts, fetched)
        if self.source.is_computed:  # No index told the size of their strings.
            size += sum(size_of(flat) for flat in flats.values() if flat.dtype.hasobject)
        source_tokens = whole.source_tokens and whole.source_tokens.part(examples)
        return Filled(self._batches(draw, flats, layouts), whole.counts[start:stop], size, source_tokens, skipped)

    def _without_skipped(self, draw: Draw, is_kept: Array) -> Draw:
        options = self._options
        kept = draw.reduced(is_kept, options.keeps_shapes).without_empty_rows()
        has_new_filler = (kept.counts < draw.counts) & (kept.counts < kept.shapes.rows)
        if has_new_filler.any() and not draw.shapes.form.packed and not options.marks_filler:
            options.warnings.give(
                "filler",
                "A skipped example leaves a filler row, since the batch must keep its shape or would be empty. Ask for "
                'the extra "index" or "valid" to tell such rows from real ones.',
            )
        return kept

    def _cropped(self, draw: Draw, fetched: Fetched, outputs: dict[str, FeatureOutput]) -> Draw:
        """For computed examples, whose real lengths are known only now."""
        form = draw.shapes.form
        first, *others = form.cut
        if first not in outputs:
            return draw
        lengths = fetched.lengths(first)
        for name in outputs.keys() & others:
            differs = fetched.lengths(name) != lengths
            if differs.any():
                raise Error(
                    f"{self.source.describe(int(draw.examples[differs.argmax()]))}: {first!r} and {name!r} have "
                    'the same bounds, so too_long="crop" cuts them alike, but their real lengths differ.'
                )
        return cropped(draw, lengths, form.limits[first])

    def _batches(self, draw: Draw, flats: dict[str, Array], layouts: dict[str, Layout]) -> list[Batch]:
        """Each feature's batches lie end to end in one of the `flats`."""
        run_transform = self._options.run_transform
        if run_transform and self._has_packed_tokens:
            arranged = run_transform.of_packed(flats, layouts)
            if arranged:
                return arranged
        columns = {name: layouts[name].split(flat) for name, flat in flats.items()}
        columns |= self._extras.columns(draw, layouts)
        batches: list[Batch] = [{} for _ in range(len(draw))]
        for name, arrays in columns.items():
            for batch, array in zip(batches, arrays, strict=True):
                batch[name] = array
        if run_transform:
            return [run_transform(batch, None) for batch in batches]
        return batches


class _OnDemand(Fetched):
    """Stored examples, which are looked up in their source only if something is asked of them."""

    def __init__(self, source: Source, examples: Ints) -> None:
        self._source = source
        self._examples = examples
        self.errors = {}

    @cached_property
    def _fetched(self) -> Fetched:
        return self._source.fetch(self._examples, None) if len(self._examples) else NoExamples()

    def lengths(self, name: str) -> Ints:
        return self._fetched.lengths(name)

    def fill(self, targets: Mapping[str, Target]) -> None:
        self._fetched.fill(targets)
