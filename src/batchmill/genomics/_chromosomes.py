"""Matching the names of chromosomes. UCSC writes chr1 and chrM, where Ensembl writes 1 and MT."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .._text import some_of


def _plain(name: str) -> str:
    short = name.lower().removeprefix("chr")
    return "m" if short == "mt" else short


class ChromosomeNames:
    """The chromosomes of one file. `aliases` pairs names that are the same chromosome, in either direction."""

    def __init__(self, names: Iterable[str], aliases: Mapping[str, str]) -> None:
        self._names = dict.fromkeys(names)
        self._aliases = aliases
        self._back = {alias: name for name, alias in aliases.items()}
        self._by_plain: dict[str, list[str]] = {}
        for name in self._names:
            self._by_plain.setdefault(_plain(name), []).append(name)

    def find(self, name: str, prefers_alias: bool = False) -> str | None:
        """What the file calls that chromosome, if it has it."""
        exact = [self._aliases.get(name), name] if prefers_alias else [name, self._back.get(name)]
        alike = self._by_plain.get(_plain(name), [])
        return next((each for each in exact if each in self._names), alike[0] if len(alike) == 1 else None)

    def lacks(self, name: str, where: str) -> str:
        return f"there is no chromosome {name!r} in {where}. It has {some_names(self._names)}"


def some_names(names: Iterable[str]) -> str:
    return some_of(map(repr, names), most=5)
