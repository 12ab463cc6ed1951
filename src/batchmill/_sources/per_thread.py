"""`per_thread`: an object of which each thread gets its own copy."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from .._errors import Error
from .._threads import ProcessLock

T = TypeVar("T")


def per_thread(thing: T) -> T:
    """Stands for a copy of `thing` on each thread that uses it, as each worker of a `DataLoader` has one.

    A function given to `map` or `transform=` runs on several threads at once. So wrap whatever it uses that changes as
    it works, such as a tokenizer or processor of Transformers. A thread's copy is made when it first needs it, and has
    what you have set through the wrapper until then, such as added tokens.

    Args:
        thing: Any object that `copy.deepcopy` can copy.

    >>> from concurrent.futures import ThreadPoolExecutor
    >>> words = bm.per_thread(["ebb"])
    >>> with ThreadPoolExecutor(1) as thread:
    ...     thread.submit(lambda: words.append("flow")).result()
    >>> list(words)
    ['ebb']
    """
    if type(thing) is PerThread:
        return thing
    if _copy_of(thing) is thing and callable(thing):
        raise Error(
            f"per_thread() cannot copy {thing!r:.60}: a function or a class is the same on every thread. "
            "Wrap the object that it uses or makes, such as the tokenizer."
        )
    return cast(T, PerThread(thing))


def _copy_of(thing: T) -> T:
    try:
        return copy.deepcopy(thing)
    except Exception as error:  # Any object may refuse in its own way.
        raise Error(
            f"per_thread() cannot copy this {type(thing).__name__}: {error}. "
            "Make one inside your function, or keep one for each thread in a threading.local()."
        ) from error


class _Copies:
    """The thread that made this sets the `model` for the others, so that what it changes later is not lost on them."""

    def __init__(self, thing: Any) -> None:
        self.model = thing
        self._lock = ProcessLock()
        self._local = threading.local()
        self._local.is_maker = True

    def own(self) -> Any:
        if not hasattr(self._local, "copy"):
            with self._lock:
                self._local.copy = _copy_of(self.model)
                if hasattr(self._local, "is_maker"):
                    self.model = self._local.copy
        return self._local.copy


class PerThread:
    """Passes everything on to the calling thread's copy. Operators are looked up on the class, so they are listed."""

    __slots__ = ("_per_thread",)
    _per_thread: _Copies

    def __init__(self, thing: Any) -> None:
        object.__setattr__(self, "_per_thread", _Copies(thing))

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        """Transformers and TRL check a tokenizer with `isinstance`."""
        return type(self._per_thread.model)

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # The thing's own would give a copy without the wrapper.
            raise AttributeError(name)
        return getattr(self._per_thread.own(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._per_thread.own(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._per_thread.own(), name)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._per_thread.own()(*arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        return self._per_thread.own()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._per_thread.own()[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._per_thread.own()[key]

    def __contains__(self, value: Any) -> bool:
        return value in self._per_thread.own()

    def __iter__(self) -> Iterator[Any]:
        members: Iterator[Any] = iter(self._per_thread.own())
        return members

    def __len__(self) -> int:
        return len(self._per_thread.own())

    def __bool__(self) -> bool:
        return bool(self._per_thread.own())

    def __enter__(self) -> Any:
        return self._per_thread.own().__enter__()

    def __exit__(self, *exception: object) -> Any:
        return self._per_thread.own().__exit__(*exception)

    def __dir__(self) -> list[str]:
        return dir(self._per_thread.own())

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return PerThread, (self._per_thread.model,)

    def __repr__(self) -> str:
        return f"per_thread({self._per_thread.model!r})"
