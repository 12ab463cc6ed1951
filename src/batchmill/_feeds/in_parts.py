"""What generators and windows have in common: an epoch is planned in parts, a buffer or a window at a time.

No plan covers all the data. So a place is marked by its count of steps, and holds only under the same settings.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._digest import digest
from .._errors import Error
from .._planning.buckets import Buckets
from .._planning.census import Census
from .._planning.draw import BatchShapes
from .._planning.plan import Plan
from .._planning.policy import Settings
from .marks import CountMark, Mark, expected, settings_digest


def digest_in_parts(settings: Settings, part_size: int) -> str:
    """Stands for the settings in marks. It refuses those that need all the data at once."""
    if isinstance(settings.policy, Buckets) and isinstance(settings.policy.shapes, int):
        raise Error(
            "shapes= needs one plan for all the data, which a generator or window= does not allow. List the "
            "padded lengths instead, or use Pack."
        )
    return digest([settings_digest(settings), part_size])


def padded_to_longest(plan: Plan, census: Census) -> dict[str, int]:
    """The features that `Buckets(shapes=)` does not batch by, each with the padded length of its longest in `census`.

    A part's own plan pads them to the longest in that part, which would make new shapes in each.
    """
    if not isinstance(plan.settings.policy, Buckets):
        return {}
    form = plan.form
    batched_by = set(form.by)
    if form.cut and form.cut[0] in form.widths:  # What is cut alike is padded alike.
        batched_by.update(form.cut)
    widths = {}
    for name in form.widths:
        if name not in batched_by:
            multiples = -(-census.greatest(name) // form.multiple)
            widths[name] = multiples * form.multiple
    return widths


def with_widths(shapes: BatchShapes, widths: dict[str, int]) -> BatchShapes:
    """With these features padded to one length in every batch."""
    fixed = {name: np.full(len(shapes), width) for name, width in widths.items()}
    return replace(shapes, widths=shapes.widths | fixed)


def checked_mark(mark: Mark | None, settings: str) -> CountMark:
    """The mark, if it was made under these `settings`. Without one, that of an epoch's start."""
    if mark is None:
        return CountMark(settings)
    own = expected(mark, CountMark)
    if own.settings != settings:
        raise Error(
            "The state was saved with another policy, batches_per_step (by default the world size), remainder, buffer "
            "or window. In the middle of an epoch, a generator or a dataset read with window= resumes only with the "
            "same ones."
        )
    return own
