"""Views: some of a dataset's examples, all of them several times, or each without its last step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._columns.column import Array, Target, constant, narrowed
from .._digest import digest, digest_of_bytes
from .._files.fileset import FileSet
from .._kernels.codes import Ints
from .._schema import Feature, Schema
from .._threads import cached_property
from .dataset import Dataset


class View(Dataset):
    """The examples of `base` at `positions`, or else all of them `times` over."""

    def __init__(self, base: Dataset, positions: Ints | None, times: int = 1) -> None:
        self._base, self._positions, self._times, self._schema = base, positions, times, base._schema

    def __len__(self) -> int:
        return len(self._base) * self._times if self._positions is None else len(self._positions)

    def _resolve(self, examples: Ints) -> Ints:
        return examples % len(self._base) if self._positions is None else self._positions.take(examples)

    def _own(self, values: Array) -> Array:
        if values.strides == (0,) and len(values):
            return constant(values[0], len(self))
        return np.tile(values, self._times) if self._positions is None else values[self._positions]

    def _lengths(self, name: str) -> Array:
        return self._own(self._base._lengths(name))

    def _lengths_of(self, name: str, feature: Feature, examples: Ints) -> Ints:
        return self._base._lengths_of(name, feature, self._resolve(examples))

    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        self._base._fill(self._resolve(examples), targets)

    def _fingerprint(self, thorough: bool = False) -> str:
        chosen = None if self._positions is None else digest_of_bytes(self._positions.data)
        return digest([self._base._fingerprint(thorough), self._times, chosen])

    def _files(self) -> list[FileSet]:
        return self._base._files()

    def _describe(self, example: int) -> str:
        return self._base._describe(int(self._resolve(np.array([example]))[0]))

    def _damage(self) -> dict[str, int]:
        return self._base._damage()

    def _in_epoch(self, epoch: int) -> Dataset:
        base = self._base._in_epoch(epoch)
        return self if base is self._base else View(base, self._positions, self._times)

    def _bounds(self, name: str) -> tuple[Array, Array]:
        low, high = self._base._bounds(name)
        return (own := self._own(low)), (own if high is low else self._own(high))

    @cached_property
    def _own_origins(self) -> Array | None:
        origins = self._base._origins()
        return None if origins is None else self._own(origins)

    def _origins(self) -> Array | None:
        return self._own_origins

    def _schemas(self) -> list[Schema]:
        return self._base._schemas()


class Trimmed(Dataset):
    """`base` without the last step of one feature.

    Sources fill only as many steps as they are asked for, so reporting a shorter length is all it takes.
    """

    def __init__(self, base: Dataset, name: str) -> None:
        self._base, self._name = base, name
        self._schema = {**base.schema, name: replace(base.schema[name], shape=(None, *base.schema[name].shape[1:]))}
        self._shorter = narrowed(np.maximum(base._lengths(name), 1) - 1)

    def __len__(self) -> int:
        return len(self._base)

    def _lengths(self, name: str) -> Array:
        return self._shorter if name == self._name else self._base._lengths(name)

    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        self._base._fill(examples, targets)

    def _fingerprint(self, thorough: bool = False) -> str:
        return f"{self._base._fingerprint(thorough)}-{self._name}"

    def _files(self) -> list[FileSet]:
        return self._base._files()

    def _describe(self, example: int) -> str:
        return self._base._describe(example)
