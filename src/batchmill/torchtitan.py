"""Batches for torchtitan's trainer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from . import torch as _torch
from ._errors import Error
from ._layouts.shifted import width_under
from ._layouts.torchtitan import TorchTitan
from ._planning.policies import Chunk, Pack
from ._planning.policy import Policy
from ._torch.stepping import evaluation_options, loader_options, packed_policies

__all__ = ["configure"]


def configure(
    config: Any,
    dataset: Any,
    policy: Policy | Sequence[tuple[int, Policy]] | None = None,
    *,
    validation: Any = None,
    feature: str = "input_ids",
    labels: str | None = None,
    max_num_documents: int | None = None,
    **options: Any,
) -> Any:
    """Replace the loaders in a config of torchtitan's `Trainer`, and return that config.

    A step of the loader is a step of the optimizer. Checkpoints hold its place, and resume on any data-parallel size.
    Training ends when a blend does, if not before.

    Args:
        config: A `Trainer.Config`. Its sizes are read when the trainer is built, so build this one, and not a copy.
        dataset: A run from `blend`, or a dataset, which is repeated.
        policy: `Chunk` or `Pack`, whose rows together have the tokens of a microbatch. By default it is `Chunk`, with
            an overlap of 1 and rows of `max_context_length`.
        validation: A dataset for `config.validator`, under the same policy, or the first of a schedule.
        feature: The tokens.
        labels: The feature to learn, unshifted, as for `transforms.hugging_face`.
        max_num_documents: A bound on the documents in a microbatch; more is an error. If the config had one, this is
            by default the most that there can be.
        options: Those of `batchmill.torch.Loader`, but for the ranks and `batches_per_step`. Validation gets none of
            `balance`, `skip_steps`, `exclude` and `remainder`.

    >>> def recipe():  # for torchtitan's --module and --config
    ...     from torchtitan_recipes.models.llama3 import llama3_8b
    ...     return bm.torchtitan.configure(llama3_8b(), bm.read("data/web"), seed=1)
    """
    from ._torch.titan_loader import TitanLoader

    if not all(hasattr(config, name) for name in ("dataloader", "validator", "training", "parallelism")):
        raise Error(f"Expected a Trainer.Config of torchtitan, found {config!r:.80}.")
    if validation is not None and config.validator is None:
        raise Error("validation= needs a validator. Set config.validator = Validator.Config(...) first.")
    options = loader_options("torchtitan", options)
    policies = [] if policy is None else packed_policies("torchtitan", policy)
    if max_num_documents is None and config.dataloader.max_num_documents is not None:
        max_num_documents = _most_documents(policies, config.training.num_tokens_per_microbatch_per_dp_rank)
    loader_config = partial(
        TitanLoader.Config,
        trainer_config=lambda: config,
        max_num_documents=max_num_documents,
        num_mtp_layers=config.dataloader.num_mtp_layers,
    )
    if validation is not None:
        first_policy = policies[0] if policies else None
        make_loader = partial(_loader, validation, first_policy, feature, labels, **evaluation_options(options))
        config.validator.dataloader = loader_config(make_loader=make_loader, is_training=False)
    balance = options.pop("balance", None)
    make_loader = partial(_loader, dataset, policy, feature, labels, **options)
    config.dataloader = loader_config(make_loader=make_loader, is_training=True, balance=balance)
    return config


def _most_documents(policies: list[Pack | Chunk], tokens: int) -> int:
    """torchtitan's own loader keeps to a lower bound by padding, which would move the rows that follow."""
    bounds = []
    for policy in policies:
        if isinstance(policy, Pack) and policy.max_segments:
            bounds.append(policy.rows * policy.max_segments)
        else:
            bounds.append(tokens)
    return max(bounds, default=tokens)


def _loader(
    dataset: Any,
    policy: Any,
    feature: str,
    labels: str | None,
    *,
    tokens: int,
    context_length: int,
    most_documents: int | None,
    transform: list[Any],
    **options: Any,
) -> _torch.Loader:
    """For microbatches of so many `tokens`. The keywords are known only once the trainer is built."""
    if policy is None:
        width = min(tokens, context_length)
        policy = Chunk(width + 1, tokens // width, overlap=1)
    for each in packed_policies("torchtitan", policy):
        width = width_under(each, feature)
        if each.rows * width != tokens or width > context_length:
            raise Error(
                f"{each} gives the model {each.rows:,} rows of {width:,} tokens. They must add up to "
                f"num_tokens_per_microbatch_per_dp_rank={tokens:,} throughout a run, and none may be longer than "
                f"max_context_length={context_length:,}."
            )
    layout = TorchTitan(feature, labels, tokens, context_length, most_documents)
    return _torch.Loader(dataset, policy, transform=[*transform, layout], **options)
