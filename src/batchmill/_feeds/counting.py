"""What follows from a feed's draws: the tokens in its steps, where they are from, and the sums of an epoch.

Tokens are the elements of the feature that the policy counts, or examples if there are only scalars.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from .._columns.column import offsets_of
from .._kernels.codes import Ints, Table
from .._planning.draw import Draw
from .._planning.measuring import LOSSES
from .._schema import Feature
from .._sources.source import Source
from .._threads import Stop, check_stop
from .feed import NO_LANES, Course, Feed, StepRange
from .summary import Contents, Summary

_BATCHES_AT_ONCE = 512


def tokens_of(source: Source, draw: Draw) -> Ints:
    """Of each example or piece in a draw. Those of a mapped dataset are its bounds."""
    counted = draw.shapes.form.counted
    if counted is None:
        return np.ones_like(draw.examples)
    return draw.takes(counted, lambda name: source.lengths_of(name, draw.examples))


def step_totals(step_range: StepRange, steps: range) -> Table:
    """A row for each of these steps, with its tokens and its examples over all lanes."""
    draw = step_range.draw(steps, range(step_range.lanes))
    examples_before = draw.bounds[:: step_range.lanes]
    tokens_before = offsets_of(tokens_of(step_range.source, draw))[examples_before]
    return np.stack([np.diff(tokens_before), np.diff(examples_before)], axis=1)


def range_with(course: Course, step: int) -> StepRange | None:
    """None if that step is not delivered. Only a generator has to read for this."""
    with closing(course.ranges(step, NO_LANES, Stop())) as ranges:
        found = next(ranges, None)
    return found if found and step in found.steps else None


def pieces_in(step_range: StepRange, step: int) -> list[dict[str, int]]:
    """Each example, or piece of one, that a step holds over all lanes."""
    draw = step_range.draw(range(step, step + 1), range(step_range.lanes))
    origins = step_range.source.origins()
    columns = {
        "source": np.zeros_like(draw.examples) if origins is None else origins[draw.examples],
        "index": draw.indexes,
        "offset": draw.offsets,
        "length": tokens_of(step_range.source, draw),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def pieces_at(course: Course, step: int) -> list[dict[str, int]]:
    """As `pieces_in` gives them. A step that is not delivered has none."""
    step_range = range_with(course, step)
    return [] if step_range is None else pieces_in(step_range, step)


def _draws(step_range: StepRange, steps: range) -> Iterator[tuple[int, Draw]]:
    """All the batches of these steps, some at a time, with the number of the first step in each draw."""
    steps_at_once = max(1, _BATCHES_AT_ONCE // step_range.lanes)
    for first in steps[::steps_at_once]:
        check_stop()
        yield first, step_range.draw(range(first, min(steps.stop, first + steps_at_once)), range(step_range.lanes))


def pieces_of(course: Course, example: int) -> list[dict[str, int]]:
    """Each piece of an example in the course, in the order of the steps and then of their offsets."""
    found: list[tuple[int, int, int]] = []
    for wanted in course.steps_to_search(example):
        with closing(course.ranges(wanted.start, NO_LANES, Stop())) as ranges:
            for step_range in ranges:
                steps = range(max(wanted.start, step_range.steps.start), min(wanted.stop, step_range.steps.stop))
                found += _pieces_among(step_range, steps, example)
                if step_range.steps.stop >= wanted.stop:
                    break
    return [{"step": step, "offset": offset, "length": length} for step, offset, length in sorted(found)]


def _pieces_among(step_range: StepRange, steps: range, example: int) -> Iterator[tuple[int, int, int]]:
    """The step, offset and length of each."""
    for first, draw in _draws(step_range, steps):
        places = np.flatnonzero(draw.examples == example)
        if len(places):
            batches = draw.bounds.searchsorted(places, "right") - 1
            own_steps = first + batches // step_range.lanes
            lengths = tokens_of(step_range.source, draw)[places]
            yield from zip(own_steps.tolist(), draw.offsets[places].tolist(), lengths.tolist(), strict=True)


def contents_of(ranges: Iterable[StepRange]) -> Contents:
    """By drawing every batch."""
    tokens = 0
    positions = 0
    for step_range in ranges:
        for _, draw in _draws(step_range, step_range.steps):
            counted = draw.shapes.form.counted
            feature = step_range.source.schema[counted] if counted else Feature("int64", ())
            own_tokens = tokens_of(step_range.source, draw)
            _, widths = draw.place(counted, feature, own_tokens)
            tokens += int(own_tokens.sum())
            positions += int(widths @ draw.shapes.rows)
    return Contents(tokens, positions)


def counts_of(feed: Feed, course: Course) -> dict[str, int]:
    """All that an epoch leaves out, by reason: what the policy does, and the damage that was passed over."""
    preview = feed.preview()
    provenance = preview.source.provenance() if preview else []
    losses = course.losses()
    return {
        **{reason: losses[reason] for reason in LOSSES},
        "damaged_records": sum(each.damaged_records for each in provenance),
        "damaged_bytes": sum(each.damaged_bytes for each in provenance),
    }


def summary_of(feed: Feed, course: Course, lanes: int) -> Summary | None:
    """From the course's first step on. None if its steps are not known ahead."""
    preview = feed.preview()
    if preview is None or course.end is None:
        return None
    contents = course.contents() or contents_of(course.ranges(course.first_step, NO_LANES, Stop()))
    return Summary(
        steps=course.end - course.first_step,
        batches_per_step=course.spans(lanes)[0].lanes,
        feature=preview.form.counted,
        tokens=contents.tokens,
        positions=contents.positions,
        counts=counts_of(feed, course),
        shares=contents.shares,
        stages=contents.stages,
        unfinished=contents.unfinished,
    )
