"""A loader's saved state: plain JSON values, with a version and a checksum."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from .._digest import digest
from .._errors import Error, whole_number

VERSION = 1


@dataclass(frozen=True)
class State:
    """`step` batches of `epoch` have been delivered. `mark` is the schedule's record of what they held."""

    data: str
    seed: int
    shuffle: bool
    epoch: int
    step: int
    mark: dict[str, Any] | None

    def to_json(self) -> dict[str, Any]:
        body = {"version": VERSION, **asdict(self)}
        return {**body, "checksum": digest(body)}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> State:
        if not isinstance(stored, Mapping) or not isinstance(stored.get("version"), int):
            raise Error(f"Expected what Loader.state_dict() returns, found {stored!r:.80}.")
        if stored["version"] > VERSION:
            raise Error(f"The loader state has version {stored['version']}. Upgrade batchmill to load it.")
        body = {name: value for name, value in stored.items() if name != "checksum"}
        if stored.get("checksum") != digest(body):
            raise Error("The loader state is damaged: its checksum does not match.")
        del body["version"]
        state = State(**body)
        whole_number("The state's epoch", state.epoch, 0)
        if whole_number("The state's step", state.step, 0) and not state.mark:
            raise ValueError("it has a step but no mark")
        return state

    def check_matches(self, own: State) -> None:
        if self.data != own.data:
            raise Error("The state was saved from other data: the examples, or their order, differ from these.")
        for option in ("seed", "shuffle"):
            if (saved := getattr(self, option)) != (current := getattr(own, option)):
                raise Error(f"The state was saved with {option}={saved!r}, but this loader has {option}={current!r}.")
