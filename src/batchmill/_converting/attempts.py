"""Converting by two shortcuts, and starting again without one that turns out not to hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .._building.job import Task
from .._building.sink import Sink
from .._errors import warn
from .guessing import TypesInDoubtError
from .recipe import Recipe
from .tokens.encoder import IdsDifferError

T = TypeVar("T")


@dataclass(frozen=True)
class ByReference(Task):
    """The same task under another key, so that no part that a fast engine wrote is taken for its own."""

    task: Task

    def run(self, sink: Sink) -> Any:
        return self.task.run(sink)

    def key(self) -> str:
        return f"{self.task.key()} by the reference"

    def split(self) -> Sequence[Task]:
        return [ByReference(task) for task in self.task.split()]

    def failed(self) -> Any:
        return self.task.failed()


def _by_reference(recipe: Recipe) -> Recipe:
    assert recipe.tokenizer is not None
    tokenizer = replace(recipe.tokenizer, by_reference=True)
    chats = recipe.chats and replace(recipe.chats, tokenizer=tokenizer)
    return replace(recipe, tokenizer=tokenizer, chats=chats)


def with_shortcuts(attempt: Callable[[Recipe, bool], T], recipe: Recipe) -> T:
    """Call `attempt(recipe, may_guess_types)` until it ends.

    All attempts share one build folder. So a job that is resumed passes over the finished tasks of each attempt,
    meets the same obstacle, and goes on where it was.
    """
    may_guess_types = True
    while True:
        try:
            return attempt(recipe, may_guess_types)
        except TypesInDoubtError:
            may_guess_types = False
        except IdsDifferError as difference:
            warn(
                f"The fast way to tokenise gave other ids than the tokenizers library for {difference.args[0]!r:.200}. "
                "The whole job starts again with that library, which is slower. No id of the fast way is kept."
            )
            recipe = _by_reference(recipe)
