"""Finding the characters that two tokenizer libraries may treat differently, as their versions of Unicode differ.

What gigatoken takes for a letter may be unassigned to the reference, whose tables for normalising are older still.
Such characters are too rare for a sample to find.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np

from ..._columns.column import offsets_of
from ..._errors import require

_FIRST_RECENT = 0x220  # All characters below it are in every version.
_NEWER_SCRIPTS = range(0x10000, 0x1F000)  # Some of their letters are composed of other letters.
_UNSEEN, _SETTLED, _RECENT = range(3)


class RecentCharacters:
    """Each character is judged when it first comes."""

    def __init__(self, is_normalised: bool) -> None:
        library = require("tokenizers", "convert")
        self._without_unassigned = library.normalizers.Replace(library.Regex(r"\p{Cn}"), "").normalize_str
        self._is_normalised = is_normalised
        self._verdicts = np.full(0x110000, _UNSEEN, np.uint8)

    def texts_with_any(self, texts: Sequence[str]) -> list[int]:
        """Their numbers, in order."""
        numbers = [number for number, text in enumerate(texts) if not text.isascii()]
        if not numbers:
            return []
        chosen = [texts[number] for number in numbers]
        all_codes = np.frombuffer("".join(chosen).encode("utf-32-le"), np.uint32)
        places = np.flatnonzero(all_codes >= _FIRST_RECENT)
        codes = all_codes[places]
        if (self._verdicts[codes] == _SETTLED).all():
            return []
        for code in set(codes[self._verdicts[codes] == _UNSEEN].tolist()):
            self._verdicts[code] = _RECENT if self._is_recent(chr(code)) else _SETTLED
        places = places[self._verdicts[codes] == _RECENT]
        owners = offsets_of(list(map(len, chosen))).searchsorted(places, "right") - 1
        return [numbers[owner] for owner in sorted(set(owners.tolist()))]

    def _is_recent(self, character: str) -> bool:
        if not self._without_unassigned(character):
            return True
        if not self._is_normalised or unicodedata.ucd_3_2_0.category(character) != "Cn":
            return False
        if unicodedata.category(character) in ("Cn", "Mn", "Mc"):
            return True
        return bool(unicodedata.decomposition(character)) or ord(character) in _NEWER_SCRIPTS
