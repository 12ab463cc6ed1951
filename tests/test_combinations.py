"""The manual's table of what goes together, made by trying each option with each policy and each source."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pytest

import batchmill as bm

from support import ROOT

EXAMPLES = [{"input_ids": np.arange(1, 2 + n % 8), "patches": np.ones(2)} for n in range(24)]


def policies_of(rows):
    return {
        "`Fixed`": bm.Fixed(rows),
        "`Buckets`": bm.Buckets(8 * rows, by="input_ids"),
        "`batching_scheme`": bm.batching_scheme(8 * rows),
        "`Pack`": bm.Pack({"input_ids": 8}, rows),
        "`Chunk`": bm.Chunk(8, rows),
    }


POLICIES = policies_of(2)


@pytest.fixture
def sources(tmp_path):
    features = {"input_ids": bm.Feature("int64"), "patches": bm.Feature("float64", (2,))}
    paths = bm.write(tmp_path / "data", EXAMPLES, shards=2, compression="gzip", features=features, workers=1)
    data = bm.read(paths)
    mapped = partial(data.map, lambda example, rng: example, lengths={"input_ids": data.lengths("input_ids")})
    return {
        "datasets": data,
        "bounded maps": mapped(features=features),
        "exact maps": mapped(features=features, exact=True),
        "changing mixtures": bm.mix({"a": data}, size=20),
        "unlike mixtures": bm.mix({"a": data, "b": data.with_columns({"more": np.arange(24)})}),
        "blends": bm.blend({"a": data}, weights={"a": 1}, tokens=100),
        "pooled blends": bm.blend({"a": data}, weights={"a": 1}, tokens=100, pool=50),
        "windows": bm.read(paths, window=1),
        "generators": bm.from_generator(lambda: EXAMPLES, features=features),
    }


@dataclass(frozen=True)
class Setup:
    source: object
    policy: object

    def loader(self, **options):
        return bm.Loader(self.source, self.policy, threads=0, extras=["index", "offset", "length"], **options)

    def steps(self, **options):
        return list(self.loader(**options).steps())

    def first_step(self, **options):
        return next(self.loader(**options).steps())

    def with_policy(self, **options):
        if not all(hasattr(self.policy, name) for name in options):
            raise bm.Error("The policy has no such option.")
        return replace(self, policy=replace(self.policy, **options))

    @property
    def is_a_blend(self):
        return isinstance(self.source, bm.Blend)


def pieces(*steps):
    """The example, the offset and the length of each, in order."""
    found = []
    for batch in (batch for step in steps for batch in step.batches):
        columns = [batch[key].ravel().tolist() for key in ("index", "offset", "input_ids_length")]
        found += [piece for piece in zip(*columns, strict=True) if piece[0] >= 0]
    return found


def examples(*steps):
    return {index for index, _, _ in pieces(*steps)}


def widths(steps):
    return {batch["input_ids"].shape[1] for step in steps for batch in step.batches}


def too_long(setup, choice):
    """The limit is 4, and the examples are the tokens from 1 to at most 8."""
    setup = setup.with_policy(too_long=choice)
    limit = {"length": {"input_ids": 4}} if isinstance(setup.policy, bm.Pack) else {"max_length": 4}
    steps = setup.with_policy(**limit).steps()
    greatest_token = max(batch["input_ids"].max() for step in steps for batch in step.batches)
    assert max(widths(steps)) == (8 if choice == "keep" else 4)
    assert (greatest_token > 4) == (choice in ("split", "crop", "keep"))


def listed_shapes(setup):
    assert widths(setup.with_policy(shapes=[5, 8]).steps()) == {5, 8}


def counted_shapes(setup):
    assert len(widths(setup.with_policy(shapes=2).steps())) <= 2 < len(widths(setup.steps()))


def concatenate(setup):
    step = setup.first_step(concatenate=["patches"])
    assert step.batches[0]["patches"].shape == (2 * step.examples,)


def balance(setup):
    assert pieces(*setup.steps(balance=3)) != pieces(*setup.steps())


def schedule(setup):
    assert {len(step.batches) for step in setup.steps(batches_per_step=[(0, 1), (30, 2)])} == {1, 2}


def skip_steps(setup):
    assert setup.first_step(skip_steps=[0]).number == 1


def seek(setup):
    loader = setup.loader()
    loader.seek(1)
    assert next(loader.steps()).number == 1


def locate(setup):
    assert {piece["index"] for piece in setup.loader().locate(0)} == examples(setup.first_step())


def exclude(setup):
    index = min(examples(setup.first_step()))
    assert index not in examples(setup.first_step(exclude={"a": [index]} if setup.is_a_blend else [index]))


def find(setup):
    index = min(examples(setup.first_step()))
    assert 0 in [piece["step"] for piece in setup.loader().find(index, source="a" if setup.is_a_blend else None)]


def length(setup):
    loader = setup.loader()
    try:
        promised = len(loader)
    except TypeError as error:
        raise bm.Error(str(error)) from error
    assert promised == len(list(loader))


def summary(setup):
    loader = setup.loader()
    assert loader.summary().startswith(f"{len(loader)} steps")


def targets(setup):
    step = setup.first_step()
    assert step.targets == sum(length - 1 for _, _, length in pieces(step))


def resumed(loader, state):
    loader.load_state_dict(state)
    return next(loader.steps())


def resume_on_two_ranks(setup):
    unbroken = setup.loader(batches_per_step=2)
    steps = unbroken.steps()
    next(steps)
    state = unbroken.state_dict()
    parts = [resumed(setup.loader(batches_per_step=2, rank=rank, world_size=2), state) for rank in range(2)]
    assert pieces(*parts) == pieces(next(steps))


def resume_as(setup, changed):
    loader = setup.loader()
    first = next(loader.steps())
    second = resumed(changed, loader.state_dict())
    assert second.number == 1
    assert not set(pieces(first)) & set(pieces(second))


def resume_with_more_batches(setup):
    resume_as(setup, setup.loader(batches_per_step=2))


def resume_with_larger_batches(setup):
    (name,) = (name for name, policy in policies_of(2).items() if policy == setup.policy)
    resume_as(setup, replace(setup, policy=policies_of(4)[name]).loader())


def in_a_view(setup, method, argument):
    if not isinstance(setup.source, bm.Dataset):
        raise bm.Error("Only a dataset has views.")
    replace(setup, source=getattr(setup.source, method)(argument)).first_step()


def in_a_mixture(setup):
    replace(setup, source=bm.mix({"a": setup.source})).first_step()


def in_a_blend(setup):
    replace(setup, source=bm.blend({"a": setup.source}, weights={"a": 1}, tokens=100)).first_step()


# A row of the table, with a trial for each thing that it names. An option that is taken must also have its effect.
ROWS = {
    '`too_long="split"`': [partial(too_long, choice="split")],
    '`"crop"`, `"truncate"`, `"drop"`': [partial(too_long, choice=choice) for choice in ("crop", "truncate", "drop")],
    '`"keep"`, a list of `shapes`': [partial(too_long, choice="keep"), listed_shapes],
    "a number of `shapes`": [counted_shapes],
    "`concatenate`": [concatenate],
    "`balance`": [balance],
    "schedules": [schedule],
    "`skip_steps`, `seek`, `locate`": [skip_steps, seek, locate],
    "`exclude`, `find`": [exclude, find],
    "`len`, `summary`": [length, summary],
    "`step.targets`": [targets],
    "resuming on other ranks, with `batches_per_step`": [resume_on_two_ranks],
    "resuming with more or fewer rows in a step": [resume_with_more_batches, resume_with_larger_batches],
    "`select`, `repeat`, `sample`": [
        partial(in_a_view, method=method, argument=argument)
        for method, argument in (("select", range(10)), ("repeat", 2), ("sample", 10))
    ],
    "going into `mix`": [in_a_mixture],
    "going into `blend`": [in_a_blend],
}


def pairs_that_work(trial, sources, pairs):
    """A refusal is a `bm.Error`. Any other exception fails the test."""
    working = set()
    for source, policy in pairs:
        with suppress(bm.Error):
            trial(Setup(sources[source], POLICIES[policy]))
            working.add((source, policy))
    return working


def cell(working, everything):
    """It names those that work or those that do not, whichever are fewer."""
    named = [name for name in everything if name in working]
    refused = [name for name in everything if name not in working]
    if not refused:
        return "all"
    if len(named) <= len(refused):
        return ", ".join(named)
    return "all but " + ", ".join(refused)


def test_the_table_says_what_goes_together(sources):
    possible = pairs_that_work(Setup.first_step, sources, product(sources, POLICIES))
    lines = ["| | policies | sources |", "|---|---|---|"]
    for policy in POLICIES:
        working = {source for source in sources if (source, policy) in possible}
        if working != set(sources):
            lines.append(f"| {policy} | | {cell(working, sources)} |")

    for label, trials in ROWS.items():
        working, *others = (pairs_that_work(trial, sources, possible) for trial in trials)
        assert all(other == working for other in others), f"{label} need rows of their own"
        own_sources = {source for source, _ in working}
        own_policies = {policy for _, policy in working}
        assert working == possible & set(product(own_sources, own_policies)), f"{label} depends on the pair"
        lines.append(f"| {label} | {cell(own_policies, POLICIES)} | {cell(own_sources, sources)} |")

    table = "\n".join(lines)
    assert f"\n\n{table}\n\n" in (ROOT / "docs" / "batching.md").read_text(), f"The table should be:\n{table}"
