"""Noticing that a policy's cuts have left nothing to learn, as when a chat is truncated before its answer."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .._columns.column import Array, offsets_of
from .._errors import Warnings
from .._planning.draw import Draw
from .._sources.fetched import Fetched
from .._sources.source import Source
from .layout import Layout
from .learning import Learning

_TOPIC = "nothing to learn"


class CutWatcher:
    """Looks at what is learned of the features that a policy limits, if they have labels or masks."""

    def __init__(self, source: Source, limited: list[str], chosen: Learning | None, warnings: Warnings) -> None:
        """`chosen` is the rule of the loader's layout, which may name labels that have no usual name."""
        self._source = source
        self._warnings = warnings
        rules = [Learning.of(name, None, source.schema) for name in limited]
        companions = {name for rule in rules for name in rule.features - {rule.tokens}}
        rules = [chosen] if chosen else [rule for rule in rules if rule.tokens not in companions]
        self._rules = [rule for rule in rules if rule.tokens in limited and len(rule.features) > 1]

    def check(self, draw: Draw, flats: Mapping[str, Array], layouts: Mapping[str, Layout], fetched: Fetched) -> None:
        for rule in self._rules:
            if self._warnings.has_given(_TOPIC) or not rule.can_read(flats, layouts):
                continue
            layout = layouts[rule.tokens]
            whole = fetched.lengths(rule.tokens)
            is_cut = (layout.takes < whole) & (layout.takes > 1)  # Of a lone token, no mask decides anything.
            if is_cut.any():
                self._check_counts(draw, is_cut, rule.counts(flats, layout))

    def _check_counts(self, draw: Draw, is_cut: Array, learned: Array) -> None:
        if draw.lengths is not None:  # No token is lost, so a piece with nothing to learn matters only if all are so.
            batch_learns = np.diff(offsets_of(learned)[draw.bounds]) > 0
            is_wasted = is_cut & ~batch_learns.repeat(draw.counts)
            problem = "it was cut, and its whole batch has nothing to learn, so a mean loss over that is NaN"
            remedy = "Raise the length or the rows, or pack whole examples"
        else:
            is_wasted = is_cut & (learned == 0)
            problem = "it is too long, and what was kept of it has nothing to learn"
            remedy = 'Raise the length, or pass too_long="drop"'
        if is_wasted.any():
            example = self._source.describe(int(draw.examples[is_wasted.argmax()]))
            self._warnings.give(_TOPIC, f"{example}: {problem}. That may be so for others too. {remedy}.")
