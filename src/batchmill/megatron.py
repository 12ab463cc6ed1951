"""Batches for Megatron: a provider of datasets for its `pretrain`, and a loader for loops on Megatron-Core."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from . import torch as _torch
from ._errors import Error
from ._layouts.megatron import Megatron, megatron
from ._layouts.shifted import width_under
from ._planning.policies import Chunk
from ._planning.policy import Policy
from ._torch import megatron_run
from ._torch.hooks import MEGATRON_CORE, module_with
from ._torch.ramping import RampedSteps
from ._torch.stepping import evaluation_options, loader_options, packed_policies

__all__ = ["Loader", "provider"]

_CALCULATOR = "_GLOBAL_NUM_MICROBATCHES_CALCULATOR"


def provider(
    dataset: Any,
    policy: Policy | Sequence[tuple[int, Policy]] | None = None,
    *,
    validation: Any = None,
    test: Any = None,
    feature: str = "input_ids",
    labels: str | None = None,
    **options: Any,
) -> Callable[..., Any]:
    """What Megatron's `pretrain` takes as its provider of datasets. Run that with `--dataloader-type external`.

    Batches are laid out as Megatron's own flags say, such as `--eod-mask-loss`. The loader's place is saved with each
    checkpoint and restored from it, on any data-parallel size. Training ends when a blend does, if not before.

    Args:
        dataset: A run from `blend`, or a dataset, which is repeated.
        policy: `Chunk` or `Pack`, with the micro batch size as its rows. By default it cuts rows as Megatron does.
        validation: A dataset to validate on, under the same kind of policy.
        test: A dataset to test on.
        feature: The tokens.
        labels: The feature to learn, unshifted, as for `transforms.hugging_face`.
        options: Those of `batchmill.torch.Loader`, but for the ranks and `batches_per_step`. Validation and test get
            none of `balance`, `skip_steps`, `exclude` and `remainder`.

    >>> data = bm.from_arrays({"input_ids": [[5, 6, 7], [8, 9]]})
    >>> run = bm.blend({"web": data}, weights={"web": 1}, tokens=10**6)
    >>> datasets_provider = bm.megatron.provider(run, validation=data, seed=1)
    """

    def datasets_provider(sample_counts: Any = None, vp_stage: int | None = None) -> tuple[Any, Any, Any]:
        run = megatron_run.MegatronRun()
        own_policy = Chunk(run.seq_length + 1, run.rows, overlap=1) if policy is None else policy
        _check_shapes(own_policy, feature, run.rows, run.seq_length)
        run.check_segments(own_policy)
        own_options = _with_layout(options, megatron(feature, labels=labels, **run.switches))
        training = None
        if not run.config.validation.skip_train:
            training = megatron_run.Training(run, Loader(dataset, own_policy, **own_options)._steps)
        make_loader = partial(_torch.Loader, **_data_parallel_share(), **evaluation_options(own_options))
        return (
            training,
            megatron_run.evaluation(run, make_loader, validation, own_policy, is_test=False),
            megatron_run.evaluation(run, make_loader, test, own_policy, is_test=True),
        )

    # Every rank has to learn where the run ends. Those that take no batch start no threads.
    datasets_provider.is_distributed = True  # type: ignore[attr-defined]
    return datasets_provider


class Loader:
    """An iterator of microbatches for a training loop on Megatron-Core, such as its `forward_backward_func` takes.

    Make it once the model-parallel groups and the calculator of microbatches are initialised. It takes its share from
    the data-parallel group, and the size of each step from the calculator, also as that ramps up.

    Args:
        dataset: A run from `blend`, or a dataset, which is repeated.
        policy: `Chunk` or `Pack`, with the micro batch size as its rows.
        options: Those of `batchmill.torch.Loader`, but for the ranks and `batches_per_step`. The last transform is
            `transforms.megatron()`, unless `transform` has one.

    >>> from megatron.core import num_microbatches_calculator, parallel_state
    >>> parallel_state.set_data_parallel_rank(0)
    >>> parallel_state._MPU_DATA_PARALLEL_WORLD_SIZE = 1  # These two stand in for initialize_model_parallel().
    >>> num_microbatches_calculator.reconfigure_num_microbatches_calculator(0, None, 1, 1, 1)
    >>> loader = bm.megatron.Loader(bm.from_arrays({"input_ids": [[5, 6, 7], [8, 9]]}), bm.Chunk(5, 1, overlap=1))
    >>> next(loader)["tokens"]
    tensor([[5, 6, 7, 8]])
    >>> loader.close()
    """

    is_save_state_rank_independent = True  # Megatron then has only one rank save it.

    def __init__(self, dataset: Any, policy: Policy | Sequence[tuple[int, Policy]], **options: Any) -> None:
        share = _data_parallel_share()
        calculators = module_with("megatron.core.num_microbatches_calculator", [_CALCULATOR], MEGATRON_CORE)
        calculator = getattr(calculators, _CALCULATOR)
        if calculator is None:
            raise Error("Megatron has no batch size yet. Call init_num_microbatches_calculator() first.")
        options = _with_layout(options, megatron())
        layout = next(each for each in options["transform"] if isinstance(each, Megatron))
        _check_shapes(policy, layout.feature, calculator.get_micro_batch_size(), seq_length=None)
        balance = options.pop("balance", None)
        make_loader = partial(_torch.Loader, dataset, policy, **share, **options)
        self._steps = RampedSteps(make_loader, calculator, share["world_size"], balance)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._steps)

    def save_state(self) -> dict[str, Any]:
        """The position after the last step that was taken whole, as JSON values. It is the same on every rank."""
        return self._steps.state(None)

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state` that `save_state` returned. The data-parallel size may have changed."""
        self._steps.load(state)

    def close(self) -> None:
        """Stop the loader's threads."""
        self._steps.close()


def _data_parallel_share() -> dict[str, Any]:
    """Tensor, context and pipeline peers have the same."""
    groups = module_with(
        "megatron.core.parallel_state", ["get_data_parallel_rank", "get_data_parallel_world_size"], MEGATRON_CORE
    )
    world_size = groups.get_data_parallel_world_size()
    if not world_size:
        raise Error("Megatron has no data-parallel group yet. Call initialize_model_parallel() first.")
    return {"rank": groups.get_data_parallel_rank(), "world_size": world_size}


def _with_layout(options: Mapping[str, Any], layout: Any) -> dict[str, Any]:
    """The checked options. The `layout` is their last transform, unless they have one."""
    checked = loader_options("Megatron", options)
    if not any(isinstance(each, Megatron) for each in checked["transform"]):
        checked["transform"].append(layout)
    return checked


def _check_shapes(policy: Any, feature: str, rows: int, seq_length: int | None) -> None:
    policies = packed_policies("Megatron", policy)
    width = seq_length or width_under(policies[0], feature)
    for each in policies:
        if (each.rows, width_under(each, feature)) != (rows, width):
            raise Error(
                f"Megatron takes {rows:,} rows of {width:,} tokens throughout a run, so {each} does not fit. Use "
                f"Chunk({width + 1}, {rows}, overlap=1) or Pack({width}, {rows}). To change the shape, stop and resume."
            )
