"""What the cells of a column look like, and the type that follows from that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._columns.inferring import LARGEST_EXACT_FLOAT, whole_dtype
from .._errors import Error, warn
from .._text import counted
from .forms import ANY_LIST, Form, form_of, held_or_none, kind_of, python_cells
from .rows import ColumnType, Rows

_DTYPES = {bool: "bool", int: "int64", float: "float64"}


class Place(NamedTuple):
    """It sorts in the order of the inputs."""

    piece: int
    number: int
    text: str


@dataclass
class Evidence:
    """What the cells of one column look like. `extremes` are its least and greatest whole numbers, and where."""

    order: tuple[int, int]
    forms: Counter[Form] = field(default_factory=Counter)
    first: dict[Form, Place] = field(default_factory=dict)
    dtypes: dict[Form, set[str]] = field(default_factory=dict)
    has_inner_gaps: bool = False
    extremes: list[tuple[int, Place]] = field(default_factory=list)

    def add(self, cells: Any, rows: Rows, piece: int) -> None:
        def place(position: int) -> Place:
            return Place(piece, rows.numbers[position], rows.place(rows.numbers[position]))

        if isinstance(cells, list) or not self._add_arrow(cells, place):
            self.add_cells(cells if isinstance(cells, list) else python_cells(cells), place)

    def _note(self, form: Form, count: int, place: Place, dtypes: set[str]) -> None:
        self.forms[form] += count
        self.first[form] = min(place, self.first.get(form, place))
        self.dtypes.setdefault(form, set()).update(dtypes)

    def _widen(self, numbers: list[tuple[int, Place]]) -> None:
        known = self.extremes + numbers
        self.extremes = [min(known), max(known)] if known else []

    def add_cells(self, cells: list[Any], place: Callable[[int], Place]) -> None:
        if self._add_scalars(cells, place):
            return
        seen: dict[Form, tuple[int, set[type]]] = {}
        counts: Counter[Form] = Counter()
        least = greatest = (0, 0)
        for position, cell in enumerate(cells):
            if cell is not None:
                form, values, types = form_of(cell)
                counts[form] += 1
                seen.setdefault(form, (position, set()))[1].update(types)
                if int in types:
                    whole = values if len(types) == 1 else [value for value in values if type(value) is int]
                    least = min(least, (min(whole), position))
                    greatest = max(greatest, (max(whole), position))
        for form, (position, types) in seen.items():
            self._note(form, counts[form], place(position), {_DTYPES[each] for each in types & _DTYPES.keys()})
            self.has_inner_gaps |= type(None) in types
        self._widen([(number, place(position)) for number, position in (least, greatest) if number])

    def _add_scalars(self, cells: list[Any], place: Callable[[int], Place]) -> bool:
        """Return whether the cells are all texts, or all numbers of one type, which need no look at each."""
        types = set(map(type, cells))
        if types not in ({str}, {bool}, {int}, {float}):
            return False
        form, _, _ = form_of(cells[0])
        self._note(form, len(cells), place(0), {_DTYPES[each] for each in types & _DTYPES.keys()})
        if types == {int}:
            extremes = min(min(cells), 0), max(max(cells), 0)
            self._widen([(number, place(cells.index(number))) for number in extremes if number])
        return True

    def _add_arrow(self, cells: Any, place: Callable[[int], Place]) -> bool:
        """Return whether the cells could be judged all at once."""
        present = np.flatnonzero(cells.is_valid())
        held = held_or_none(cells.drop_null()) if len(present) else None
        if held is None:
            return not len(present)
        values = held.values
        feature = held.feature
        if feature.shape and not len(values):
            self._note(ANY_LIST, len(present), place(present[0]), set())
            return True
        if feature.shape and str(getattr(cells.type, "value_type", "")) == "null":  # Other files say what they hold.
            return False
        form = Form(kind_of(feature.dtype), (None, *feature.shape[1:]) if feature.shape else ())
        self._note(form, len(present), place(present[0]), {feature.dtype})
        self.has_inner_gaps |= values.dtype.hasobject and bool(feature.shape) and None in values
        if values.dtype.kind in "iu":
            offsets = held.column().offsets
            width = values.size // len(values)
            for at in (values.argmin(), values.argmax()):
                self._widen([(int(values.flat[at]), place(present[offsets.searchsorted(at // width, "right") - 1]))])
        return True

    def merge(self, other: Evidence) -> None:
        self.order = min(self.order, other.order)
        for form, count in other.forms.items():
            self._note(form, count, other.first[form], other.dtypes[form])
        self.has_inner_gaps |= other.has_inner_gaps
        self._widen(other.extremes)

    def is_plain(self, rows: int) -> bool:
        """Whether each of that many rows has a value, all of one form that a feature can hold."""
        forms = self.forms.keys() - {ANY_LIST}
        if len(forms) != 1 or self.forms.total() != rows or self.has_inner_gaps:
            return False
        form = forms.pop()
        return form.kind not in ("chat", "nested") and (bool(form.shape) or ANY_LIST not in self.forms)

    def decide(self, name: str, declared: str | None, rows: int) -> ColumnType:
        """The form that most cells have wins. The others make bad rows, unless they can be kept as text."""
        forms = sorted(self.forms.keys() - {ANY_LIST}, key=lambda form: (-self.forms[form], self.first[form]))
        gaps = rows - self.forms.total()
        if not forms:
            is_list = bool(self.forms)
            forms = [Form("number" if is_list and declared not in ("str", "bytes") else "text", (None,) * is_list)]
        form = forms[0]
        is_one_form = len(forms) == 1 and (bool(form.shape) or ANY_LIST not in self.forms)
        is_uniform = is_one_form and not gaps and not self.has_inner_gaps
        if declared in ("str", "bytes") and not (is_one_form and form.kind in ("text", "bytes")):
            return ColumnType(declared, takes_any_form=True)
        if declared:
            return ColumnType(declared, form.shape, is_uniform and form.kind == kind_of(declared), takes_any_form=True)
        if form.kind == "chat":
            raise Error(
                f"{self.first[form].text}: column {name!r}: a feature cannot hold a list of objects. It looks like a "
                f"chat: pass --chat {name} and a --tokenizer, or --type {name}=str to keep it as JSON text."
            )
        if form.kind == "nested":
            warn(
                f"{self.first[form].text}: column {name!r} fits no array, so it is kept as text: JSON, with any bytes "
                f"in base64. See --type {name}=str."
            )
            return ColumnType("str", takes_any_form=True)
        dtype = self._dtype(name, form, has_gaps=self.has_inner_gaps or bool(gaps and not form.shape))
        if gaps and (form.shape or form.kind in ("text", "bytes")) and self.forms:
            warn(
                f"{self.first.get(form, min(self.first.values())).text}: column {name!r} has a value here, but none in "
                f"{counted(gaps, 'other row')}, where it is left empty. --type {name}={dtype} accepts that."
            )
        return ColumnType(dtype, form.shape, is_uniform)

    def _dtype(self, name: str, form: Form, has_gaps: bool) -> str:
        if form.kind in ("text", "bytes"):
            return "str" if form.kind == "text" else "bytes"
        dtypes = [np.dtype(each) for each in self.dtypes.get(form) or ["int64"]]
        common = np.result_type(*dtypes)
        if form.kind == "time":
            return common.name
        numbers = [number for number, _ in self.extremes] or [0]
        if all(each.kind in "biu" for each in dtypes) and not has_gaps:
            if common.itemsize < 8:
                return common.name
            if whole := whole_dtype(min(numbers), max(numbers)):
                return "uint64" if common == np.uint64 else whole
            cause = "which does not fit in 64 bits beside the others"
        elif max(map(abs, numbers)) <= LARGEST_EXACT_FLOAT:
            return common.name if common.kind == "f" else "float64"
        else:
            cause = "which a float cannot hold, and others are missing or not whole"
        number, place = max(self.extremes, key=lambda extreme: abs(extreme[0]))
        raise Error(f"{place.text}: column {name!r} has {number!s:.60}, {cause}. Pass --type {name}=str.")
