"""A plan: the steps of every epoch, or of the rest of one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .._errors import Error, one_of
from .._kernels.codes import Ints
from .._schema import Schema, element_shape, fixed_length
from .._threads import cached_property
from .cells import Cells, make_cells
from .census import Census
from .cutting import Chunker, Cropper, Cutter, Splitter, alike
from .draw import BY_EXAMPLES, Draw, Outlines
from .policies import Chunk
from .policy import Form, Policy
from .steps import Steps, cut

Shapes = list[dict[str, tuple[int, ...]]]

T = TypeVar("T")

_UNEVEN = 32  # If the longest example is this many times the mean, it says little about most batches.


@dataclass(frozen=True)
class Settings:
    """What decides a plan, apart from the data. A step has a batch for each of its `lanes`."""

    policy: Policy
    lanes: int = 1
    remainder: str = "keep"

    def __post_init__(self) -> None:
        one_of("remainder", self.remainder, ("keep", "drop", "pad"))


def cutter_for(
    census: Census, settings: Settings, open_ended: bool = False, has_begun: bool = False, always: bool = False
) -> Cutter | None:
    """None if nothing is to be cut. Where nothing is too long, that is so unless one is `always` wanted."""
    policy = settings.policy
    way = "chunk" if isinstance(policy, Chunk) else getattr(policy, "too_long", None)
    what = "Chunk" if way == "chunk" else f'too_long="{way}"'
    if way in ("chunk", "split") and census.inexact:
        raise Error(f"{what} needs every example's exact length, but {census.inexact}.")
    if way not in ("chunk", "split", "crop") or not (limits := policy._limits(census)):
        return None
    if isinstance(policy, Chunk):
        multiple = policy.rows * settings.lanes if open_ended else None
        return Chunker(census, alike(census, list(limits), what), policy.length, policy.overlap, multiple, has_begun)
    if not always and all(census.greatest(name) <= limit for name, limit in limits.items()):
        return None
    if len(set(limits.values())) > 1:
        raise Error(f"{what} cuts features alike, so they need one limit, and not {limits}.")
    return (Splitter if way == "split" else Cropper)(census, alike(census, list(limits), what), min(limits.values()))


@dataclass(frozen=True)
class Plan:
    """The steps that take each cell's members from its cursor on. Those are examples, or the items of a `cutter`.

    If it is `open_ended`, more examples are to come, so those that do not fill a step are left for later.
    """

    whole: Census
    cutter: Cutter | None
    settings: Settings
    cells: Cells
    cursors: Ints
    open_ended: bool = False

    @staticmethod
    def of(
        whole: Census, settings: Settings, open_ended: bool = False, has_begun: bool = False, always_cuts: bool = False
    ) -> Plan:
        cutter = cutter_for(whole, settings, open_ended, has_begun, always_cuts)
        census = cutter.census if cutter else whole
        cells = make_cells(census, settings.policy._grouping(census).reduced(census))
        return Plan(whole, cutter, settings, cells, np.zeros(len(cells), np.int64), open_ended)

    @property
    def census(self) -> Census:
        """Of the cells' members."""
        return self.cutter.census if self.cutter else self.whole

    def pieces(self, draw: Draw, key: int, whole: Census | None = None) -> Draw:
        """A draw of the cells' members as one of examples, or of pieces of them."""
        if self.whole.is_computed:
            draw = replace(draw, tags=draw.tags | {"key": np.full(len(draw.examples), key)})
        return self.cutter.pieces(draw, whole or self.whole, key) if self.cutter else draw

    def rest(self, cells: Cells, cursors: Ints) -> Plan:
        unchanged = cells is self.cells and np.array_equal(cursors, self.cursors)
        return self if unchanged else replace(self, cells=cells, cursors=cursors)

    @cached_property
    def form(self) -> Form:
        form = self.settings.policy._form(self.census, self.cells)
        always_full, cut = (
            form.always_full or self.settings.remainder != "keep",
            self.cutter.names if self.cutter else (),
        )
        form = replace(form, always_full=always_full, by=tuple(self.cells.maxima) or cut, cut=cut)
        form = replace(form, counted=self.settings.policy._counted(self.whole))
        # What is cut alike is limited and padded alike, also if the policy does not batch by it.
        return replace(form, limits=_as_the_first(form.limits, cut), widths=_as_the_first(form.widths, cut))

    @cached_property
    def steps(self) -> Steps:
        return cut(self.form, self.cells, self.cursors, self.settings.lanes)

    @cached_property
    def short(self) -> NDArray[np.bool_]:
        """Which series have fewer rows than they could. Each of those is a single step."""
        return self.steps.used < self.form.rows[self.steps.lead] * self.settings.lanes

    @cached_property
    def omitted_steps(self) -> Ints:
        """The short steps, if they are not to be delivered."""
        return self.steps.firsts[:-1][self.short & (self.open_ended or self.settings.remainder == "drop")]

    @cached_property
    def segments(self) -> int:
        """The most examples in one row."""
        if not self.form.fills_rows:
            return 1
        return self.form.most_segments or int(np.diff(self.steps.templates.edges).max(initial=1))

    def __len__(self) -> int:
        return len(self.steps) - len(self.omitted_steps)

    def outlines(self, leads: Ints, used: Ints) -> Outlines:
        """Of batches whose steps start in these cells, and that have examples in `used` rows."""
        form, segments = self.form, np.full(len(leads), self.segments)
        widths = {name: by_cell[leads] for name, by_cell in form.widths.items()}
        return Outlines(form, form.rows_for(form.rows[leads], used), self.cells.variants[leads], segments, widths)

    def widest(self, leads: Ints) -> dict[str, Ints]:
        """About the most elements that a row of such batches has, by feature.

        A feature with a few far longer examples is left out, since they would make every batch seem huge.
        """
        widest = {}
        for name, feature in self.census.schema.items():
            if (by_cell := self.form.widths.get(name, self.cells.maxima.get(name))) is not None:
                widest[name] = by_cell[leads]
            elif (length := fixed_length(feature)) is not None:
                widest[name] = np.full(len(leads), length * self.segments)
            else:
                lengths, counts = self.census.histogram(((name, 1),))
                if self.census.greatest(name) <= _UNEVEN * (1 + int(lengths @ counts) // max(1, self.census.count)):
                    widest[name] = np.full(len(leads), self.census.greatest(name))
        return widest

    def shapes(self, schemas: list[Schema]) -> Shapes | None:
        """The shapes that features can have in a batch, if they are known in advance."""
        found: Shapes = [{} for _ in range(len(self.cells))]
        for variant, schema in enumerate(schemas):
            cells = np.flatnonzero(self.cells.variants == variant)
            outlines = self.outlines(cells, self.form.rows[cells])
            for name, feature in schema.items():
                widths = outlines.widths_of(name, feature)
                is_by_segments = isinstance(self.cutter, Chunker) and name not in self.form.cut
                if is_by_segments or (widths == BY_EXAMPLES).any() or (self.short.any() and not self.form.always_full):
                    return None
                for cell, shape in zip(cells, outlines.shapes_of(name, feature, widths), strict=True):
                    found[cell][name] = shape + element_shape(feature)
        return list({str(shapes): shapes for shapes in found}.values())


def _as_the_first(by_name: dict[str, T], names: tuple[str, ...]) -> dict[str, T]:
    return by_name | dict.fromkeys(names, by_name[names[0]]) if names and names[0] in by_name else by_name
