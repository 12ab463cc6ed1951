"""The manual's table of what goes together, made by trying each option with each policy and each source."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np
import pytest

import batchmill as bm

from support import ROOT

EXAMPLES = [{"input_ids": np.arange(1, 2 + n % 8), "patches": np.ones(2)} for n in range(24)]
POLICIES = {
    "`Fixed`": partial(bm.Fixed, size=2),
    "`Buckets`": partial(bm.Buckets, max_tokens=16, by="input_ids"),
    "`batching_scheme`": partial(bm.batching_scheme, batch_size=16),
    "`Pack`": partial(bm.Pack, length={"input_ids": 8}, rows=2),
    "`Chunk`": partial(bm.Chunk, length=8, rows=2),
}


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
    policy: partial
    options: dict = field(default_factory=dict)

    def loader(self, **options):
        return bm.Loader(self.source, self.policy(), threads=0, extras=["index"], **(self.options | options))

    def step(self, **options):
        return next(self.loader(**options).steps())

    def step_with_policy(self, **options):
        try:
            self.policy(**options)
        except TypeError as error:
            raise bm.Error("The policy has no such option.") from error
        return replace(self, policy=partial(self.policy, **options)).step()

    def state(self, **options):
        loader = self.loader(**options)
        next(loader.steps())
        return loader.state_dict()

    def step_after(self, state, **options):
        loader = self.loader(**options)
        loader.load_state_dict(state)
        return next(loader.steps())


def length(setup):
    loader = setup.loader()
    try:
        return len(loader)
    except TypeError as error:
        raise bm.Error(str(error)) from error


def seek(setup):
    loader = setup.loader()
    loader.seek(1)
    assert next(loader.steps()).number == 1


def find(setup):
    return setup.loader().find(0, source="a" if isinstance(setup.source, bm.Blend) else None)


def exclude(setup):
    return setup.step(exclude={"a": [0]} if isinstance(setup.source, bm.Blend) else [0])


def resume_with_other_rows(setup):
    (name,) = setup.policy.keywords.keys() & {"size", "max_tokens", "batch_size", "rows"}
    larger = partial(setup.policy, **{name: 2 * setup.policy.keywords[name]})
    return replace(setup, policy=larger).step_after(setup.state())


def in_a_blend(setup):
    return replace(setup, source=bm.blend({"a": setup.source}, weights={"a": 1}, tokens=100)).step()


def in_a_mixture(setup):
    return replace(setup, source=bm.mix({"a": setup.source})).step()


def in_a_view(setup):
    if not isinstance(setup.source, bm.Dataset):
        raise bm.Error("Only a dataset has views.")
    return replace(setup, source=setup.source.select(range(10))).step()


def resume_on_two_ranks(setup, **options):
    return setup.step_after(setup.state(**options), rank=0, world_size=2, **options)


def with_policy(**options):
    return lambda setup: setup.step_with_policy(**options)


def with_options(**options):
    return lambda setup: setup.step(**options)


# A row of the table, with a trial for each thing that it names.
ROWS = {
    '`too_long="split"`': [with_policy(too_long="split")],
    '`"crop"`, `"truncate"`, `"drop"`': [with_policy(too_long=choice) for choice in ("crop", "truncate", "drop")],
    '`"keep"`, a list of `shapes`': [with_policy(too_long="keep"), with_policy(shapes=[4, 8])],
    "a number of `shapes`": [with_policy(shapes=2)],
    "`concatenate`": [with_options(concatenate=["patches"])],
    "`balance`": [with_options(balance=2)],
    "schedules": [with_options(batches_per_step=[(0, 1), (30, 2)])],
    "`skip_steps`, `seek`, `locate`": [with_options(skip_steps=[0]), seek, lambda setup: setup.loader().locate(0)],
    "`exclude`, `find`": [exclude, find],
    "`len`, `summary`": [length, lambda setup: setup.loader().summary()],
    "`step.targets`": [lambda setup: setup.step().targets],
    "resuming on other ranks, with `batches_per_step`": [partial(resume_on_two_ranks, batches_per_step=2)],
    "resuming with steps of another size": [resume_on_two_ranks, resume_with_other_rows],
    "views": [in_a_view],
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
    possible = pairs_that_work(Setup.step, sources, product(sources, POLICIES))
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
