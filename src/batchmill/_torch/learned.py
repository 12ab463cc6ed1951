"""How far a loop under Accelerate has learned, which may be behind what it has fetched."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._loading import seam


class LearnedPosition:
    """What `save_state` saves: where the loader was before the batches that no optimizer has learned yet."""

    def __init__(self, accelerator: Any, loader: seam.FrameworkLoader) -> None:
        self._accelerator = accelerator
        self._loader = loader
        self._bookmark: seam.Bookmark | None = None
        self._watched: list[Any] = []
        self._has_stepped = False
        self._deepspeed_steps = 0

    def before_fetching(self) -> None:
        if self._holds_unlearned_batches():
            return
        self._watch_optimizers()
        self._bookmark = seam.Bookmark(self._loader) if self._accelerator._optimizers else None
        self._has_stepped = False
        self._deepspeed_steps = self._steps_of_deepspeed()

    def forget(self) -> None:
        self._bookmark = None

    def _holds_unlearned_batches(self) -> bool:
        if self._bookmark is None or not seam.is_under_way(self._loader):
            return False
        return not self._has_stepped and self._steps_of_deepspeed() == self._deepspeed_steps

    def _watch_optimizers(self) -> None:
        for wrapper in self._accelerator._optimizers:
            # The optimizers of DeepSpeed's ZeRO take no hooks.
            if wrapper not in self._watched and hasattr(wrapper.optimizer, "_optimizer_step_post_hooks"):
                wrapper.optimizer.register_step_post_hook(self._note_step)
                self._watched.append(wrapper)

    def _note_step(self, *arguments: Any) -> None:
        self._has_stepped = True

    def _steps_of_deepspeed(self) -> int:
        wrapper = getattr(self._accelerator, "deepspeed_engine_wrapped", None)
        return 0 if wrapper is None else int(wrapper.engine.global_steps)

    def state_dict(self) -> dict[str, Any]:
        if self._bookmark is not None and self._holds_unlearned_batches():
            return self._bookmark.state_dict()
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)
        self._accelerator.step = 0  # Its count of batches may include some that were not learned.
