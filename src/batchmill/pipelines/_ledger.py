"""The running account of which stage is at work, and of what went into and came out of each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Account:
    """One stage's totals. `dropped` counts its discarded items by reason."""

    items_in: int = 0
    items_out: int = 0
    seconds: float = 0.0
    dropped: dict[str, int] = field(default_factory=dict)


class Ledger:
    """Stages are named by their path through nested graphs. After an exception, `path` still says where it was."""

    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self.path: list[str] = []
        self.drops = 0
        self.last_drop: tuple[str, str] | None = None  # the stage and the reason

    @property
    def stage(self) -> str:
        return "/".join(filter(None, self.path))

    @contextmanager
    def inside(self, name: str, is_composite: bool) -> Iterator[Account]:
        self.path.append(name)
        yield Account() if is_composite else self.accounts.setdefault(self.stage, Account())
        self.path.pop()

    def drop(self, reason: str, count: int = 1, is_cause: bool = True) -> None:
        if count and self.stage in self.accounts:
            dropped = self.accounts[self.stage].dropped
            dropped[reason] = dropped.get(reason, 0) + count
            self.drops += 1
            if is_cause or self.last_drop is None:
                self.last_drop = self.stage, reason

    @contextmanager
    def open(self) -> Iterator[None]:
        """Have stages that run in this block write here."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


def current() -> Ledger:
    """The ledger of the run in progress, or a scrap one if a stage was called directly."""
    return _current.get() or Ledger()
