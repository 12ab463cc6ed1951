"""Dividing the examples among the lanes, and planning a window of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..._columns.column import concatenated_ranges, offsets_of
from ..._kernels.codes import Ints
from ..._planning.cutting.choosing import cutter_for
from ..._planning.draw import BatchShapes
from ..._planning.keys import permutation
from ..._planning.plan import Plan
from ..._sources.census import census_of
from ..._sources.source import Source, Windows
from ..._sources.table_cache import cached_census
from ..._sources.views import View
from ..feed import FeedOptions
from ..in_parts import padded_to_longest, with_widths


@dataclass(frozen=True)
class Share:
    """A lane's examples, in its order. They are in a few files, or parts of files.

    The positions from `edges[f]` to `edges[f + 1]` hold the source's examples from `starts[f]` on, all of one file.
    """

    starts: Ints
    edges: Ints

    def __len__(self) -> int:
        return int(self.edges[-1])

    @property
    def files(self) -> int:
        return len(self.starts)

    def examples(self, start: int, stop: int) -> Ints:
        """Those at the positions from `start` to `stop`."""
        edges = self.edges.clip(start, stop)
        return concatenated_ranges(self.starts + edges[:-1] - self.edges[:-1], np.diff(edges))


class WindowPlanner:
    """Knows the whole source, so that the batches of all its windows are of one form."""

    def __init__(self, source: Source, windows: Windows, options: FeedOptions) -> None:
        self.source = source
        self.options = options
        self.census = cached_census(source).without(options.settings.concatenated)
        self.windows = windows
        self._one_lane = replace(options.settings, lanes=1)
        self.cutter = cutter_for(self.census, self._one_lane)

    def shares(self, key: int) -> list[Share]:
        """Each lane's, when the files are shuffled with this key. A key of 0 leaves them in order."""
        count = len(self.windows.file_edges) - 1
        files = permutation(count, key) if key else np.arange(count)
        edges = offsets_of(np.diff(self.windows.file_edges)[files])
        lanes = self.options.settings.lanes
        shares = []
        for lane in range(lanes):
            own_edges = edges.clip(edges[-1] * lane // lanes, edges[-1] * (lane + 1) // lanes)
            counts = np.diff(own_edges)
            own = np.flatnonzero(counts)
            skipped = own_edges[own] - edges[own]  # by an earlier lane
            shares.append(Share(self.windows.file_edges[files[own]] + skipped, offsets_of(counts[own])))
        return shares

    def plan(self, examples: Ints) -> Plan:
        """For one lane. It cuts the features that the whole source does, even if none of these examples is too long."""
        census = census_of(View(self.source, examples))
        if not self.cutter.names:
            return Plan.of(census, self._one_lane)
        return Plan.of(replace(census, alike=self.cutter.names), self._one_lane, always_cuts=True)

    def whole_plan(self) -> Plan:
        """As if all the files were in one window."""
        return Plan.of(self.census, self._one_lane)

    def batch_shapes(self, plan: Plan, leads: Ints, used: Ints) -> BatchShapes:
        """Like `Plan.batch_shapes`, but "the longest example of all" is that of the source, and not of the window."""
        widths = padded_to_longest(plan, self.census)
        return with_widths(plan.batch_shapes(leads, used), widths)
