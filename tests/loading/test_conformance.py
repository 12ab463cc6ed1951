"""Every source, policy and option in `support.conforming` against every guarantee, by an oracle that follows tokens."""

import json
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import batchmill as bm

from support import conforming, plain
from support.conforming import INDEXED, MAPPED, OPTIONS, POLICIES, SOURCES, WINDOWED, Case, generator, refusal
from support.oracle import EXTRAS, Oracle
from support.thresholds import lower_thresholds

pytestmark = pytest.mark.filterwarnings("ignore:Rank . has no example")

LENGTH = st.integers(0, 40)
CASES = st.builds(
    Case,
    lengths=st.lists(st.tuples(LENGTH, LENGTH), max_size=60),
    size=st.integers(2, 5),
    ranks=st.integers(1, 4),
    remainder=st.sampled_from(["keep", "drop", "pad"]),
    shuffle=st.booleans(),
    options=st.sampled_from(list(OPTIONS)),
)
# Each is so many steps, and then a new size and number of ranks.
RESIZES = st.lists(st.tuples(st.integers(0, 3), st.integers(2, 5), st.integers(1, 5)), min_size=1, max_size=4)
TWO_RESIZES = [(2, 5, 2), (1, 2, 3)]
EQUAL = [(7, 7)] * 50
DISTINCT = [(n, 40 - n) for n in range(41)]


def pairs(sources, quick=None, refused=False):
    """Each source with each policy that it goes with. If some are named `quick`, the others are marked as slow."""
    chosen = []
    for make in sources:
        marks = [pytest.mark.slow] if quick and make not in quick else []
        names = [name for name in POLICIES if bool(refusal(make, name)) == refused]
        chosen += [pytest.param(make, name, marks=marks) for name in names]
    return pytest.mark.parametrize(("make", "name"), chosen)


def steps_of(loaders, count=None):
    """For each step, every rank's part."""
    return list(zip(*(list(islice(loader.steps(), count)) for loader in loaders), strict=True))


def batches_in(step):
    return [batch for part in step for batch in part.batches]


def shared_state(loaders):
    (text,) = {json.dumps(loader.state_dict()) for loader in loaders}
    return json.loads(text)


def pieces_in(step, oracle, first_ids=(0,)):
    """Those of all ranks, after checking that the ranks are in step and know the step's totals."""
    batches = batches_in(step)
    assert len({len(part.batches) for part in step}) == 1
    assert len({tuple(batch) for batch in batches}) == 1
    assert all(batch["index"].size for batch in batches)
    pieces = [piece for batch in batches for piece in oracle.pieces_in(batch, first_ids)]
    assert {part.examples for part in step} == {len(pieces)}
    return pieces


def check_epochs(source, make, name, case, epochs=2):
    oracle = case.oracle(name)
    loaders = case.loaders(source, name)
    promised = None if make is generator else {len(loader) for loader in loaders}
    for epoch in range(epochs):
        steps = steps_of(loaders)
        assert promised in (None, {sum(len(step[0].batches) for step in steps)})
        pieces = []
        for step in steps:
            own = pieces_in(step, oracle)
            assert make in MAPPED or {part.tokens for part in step} == {sum(piece.length for piece in own)}
            if getattr(oracle.policy, "shapes", None):
                check_shapes(batches_in(step), loaders[0].shapes, oracle.policy)
            pieces += own
        assert {loader.epoch for loader in loaders} == {epoch + 1}
        for loader in {loaders[0], loaders[-1]}:
            oracle.check_epoch(pieces, loader.stats(), case.remainder == "drop", make in WINDOWED, make not in MAPPED)


def check_shapes(batches, listed, policy):
    shapes = [{key: batch[key].shape for key in ("id", "a", "b", "more") if key in batch} for batch in batches]
    assert shapes == shapes[:1] * len(batches)
    assert listed is None or shapes[0] in listed
    if isinstance(policy.shapes, int):
        assert len(listed) <= policy.shapes


def check_stops(source, name, case, every=1, epochs=2):
    loaders = case.loaders(source, name)
    states = []
    batches = []
    for step in zip(*(loader.epochs(epochs) for loader in loaders), strict=True):
        states.append(shared_state(loaders))
        batches.append(plain(step[-1]))
    for taken, state in list(enumerate(states[: len(states) // 2 + 1], 1))[::every]:
        resumed = case.loader(source, name, case.ranks - 1, state, threads=taken % 3)
        assert resumed.state_dict() == state
        following = islice(resumed.epochs(epochs - resumed.epoch), 3)
        assert plain(following) == batches[taken : taken + 3]


def check_resizes(source, name, case, resizes):
    case = replace(case, remainder="keep")
    seen = Counter()
    state = None
    for steps, size, ranks in [*resizes, (None, 0, 0)]:
        oracle = case.oracle(name)
        loaders = case.loaders(source, name, state)
        for step in steps_of(loaders, steps):
            seen += oracle.counted(pieces_in(step, oracle))
        state = shared_state(loaders)
        if loaders[0].epoch:
            break
        case = replace(case, size=size, ranks=ranks)
    if oracle.too_long in ("drop", "truncate"):  # The limit changed with the size.
        times_seen = Counter(piece.example for piece in seen.elements())
        assert set(times_seen.values()) <= {1}
        assert times_seen.keys() >= {example["id"] for example in oracle.kept()}
    else:
        assert seen == oracle.expected()


def check_all(source, make, name, case):
    for remainder in ("keep", "drop"):
        check_epochs(source, make, name, replace(case, remainder=remainder), epochs=1)
    check_stops(source, name, case, every=5)
    if make not in (generator, *WINDOWED):
        check_resizes(source, name, case, TWO_RESIZES)


@pairs(SOURCES, refused=True)
def test_what_does_not_go_together_is_refused(tmp_path, make, name):
    case = Case(DISTINCT)
    with pytest.raises(bm.Error, match=refusal(make, name)):
        case.loaders(make(case.examples(name), tmp_path), name)


@pairs(SOURCES, quick=[conforming.columns, conforming.unlike_sources, conforming.mapped, generator, conforming.windows])
@settings(max_examples=3)
@given(case=CASES)
@example(case=Case([], ranks=2))
@example(case=Case([(3, 4), (5, 6)], ranks=5))
@example(case=Case(EQUAL, ranks=3, remainder="drop"))
@example(case=Case(DISTINCT, remainder="pad"))
def test_exactly_once_in_step_and_of_exact_length(tmp_path, make, name, case):
    check_epochs(make(case.examples(name), tmp_path), make, name, case)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("ranks", [7, 64])
def test_many_ranks(tmp_path, name, ranks):
    case = Case(DISTINCT * 8, ranks=ranks)
    check_epochs(conforming.files(case.examples(name), tmp_path), conforming.files, name, case, epochs=1)


@pairs(SOURCES, quick=[conforming.arrays, generator, conforming.windows])
@settings(max_examples=2)
@given(case=CASES)
@example(case=Case(DISTINCT, size=3, ranks=2))
def test_a_stop_at_every_step_resumes_on_the_same_batches(tmp_path, make, name, case):
    check_stops(make(case.examples(name), tmp_path), name, case)


@pairs(INDEXED, quick=[conforming.arrays, conforming.unlike_sources])
@settings(max_examples=3)
@given(case=CASES, resizes=RESIZES)
@example(case=Case(DISTINCT * 3), resizes=[(2, 5, 2), (1, 2, 3), (0, 4, 1), (3, 4, 1), (1, 3, 4)])
def test_repeated_resizes_see_each_token_once(tmp_path, make, name, case, resizes):
    check_resizes(make(case.examples(name), tmp_path), name, case, resizes)


@pairs(SOURCES, quick=[make for make in SOURCES if make not in (conforming.measured, conforming.sample)])
def test_all_that_holds_on_the_paths_of_large_data(tmp_path, make, name, monkeypatch):
    lower_thresholds(monkeypatch)
    case = Case(DISTINCT + EQUAL[:20], size=3, ranks=2)
    check_all(make(case.examples(name), tmp_path), make, name, case)


@pairs([conforming.arrays, generator, conforming.windows], quick=[conforming.arrays, conforming.windows])
@pytest.mark.parametrize("options", list(OPTIONS)[1:])
def test_all_that_holds_under_each_option(tmp_path, make, name, options):
    case = Case(DISTINCT + EQUAL[:9], size=3, ranks=2, options=options)
    check_all(make(case.examples(name), tmp_path), make, name, case)


@pytest.mark.parametrize("options", conforming.BALANCED)
@pytest.mark.parametrize("name", ["pack", "pack each", "splitting", "chunk"])
@pytest.mark.parametrize(
    "make", [conforming.mixture, conforming.mapped, pytest.param(conforming.measured, marks=pytest.mark.slow)]
)
def test_all_that_holds_under_balance(tmp_path, make, name, options):
    """Inside a group of steps, a resize is refused."""
    case = Case(DISTINCT + EQUAL[:9], size=2, ranks=2, options=options)
    source = (conforming.view if refusal(make, name) else make)(case.examples(name), tmp_path)
    for remainder in ("keep", "drop", "pad"):
        check_epochs(source, make, name, replace(case, remainder=remainder), epochs=1)
    check_stops(source, name, case, every=2)
    check_resizes(source, name, case, [(3, 5, 2), (0, 2, 3)])


@pytest.mark.parametrize("name", [name for name in POLICIES if name != "shapes"])
def test_a_blend_goes_through_whole_passes_of_pools(tmp_path, name, monkeypatch):
    monkeypatch.setattr("batchmill._feeds.blend.sources._LEAST_UNITS", 1)
    monkeypatch.setattr("batchmill._feeds.blend.sources._LEAST_EXAMPLES", 4)
    case = Case(DISTINCT + EQUAL[:9], size=3, ranks=2)
    oracle = case.oracle(name)
    run = bm.blend({"x": conforming.files(case.examples(name), tmp_path)}, weights={"x": 1}, tokens=1500, pool=200)
    check_stops(run, name, case, every=5, epochs=1)
    seen = Counter()
    for step in steps_of(case.loaders(run, name)):
        for piece in pieces_in(step, oracle):
            is_placed = oracle.too_long != "crop"
            seen.update((piece.example, is_placed * piece.offset + position) for position in range(piece.length))
        if not isinstance(oracle.policy, bm.Chunk) and max(seen.values(), default=0) > 1:
            break
    assert {example for example, _ in seen} == {example["id"] for example in oracle.kept() if len(example["a"])}
    if isinstance(oracle.policy, bm.Chunk) or oracle.too_long == "split":
        assert len(seen) == sum(len(example["a"]) for example in oracle.kept())


@pytest.mark.parametrize("make", [conforming.mapped_on_processes, conforming.mapped_windows])
@pytest.mark.slow
def test_all_that_holds_for_a_function_on_processes_and_over_windows(tmp_path, make):
    """One dataset serves every policy, since its workers take a while to start."""
    case = Case([(length, length) for length, _ in DISTINCT], size=3, ranks=2)
    source = make(case.examples("fixed"), tmp_path)
    for name in POLICIES:
        if not refusal(make, name):
            check_all(source, make, name, case)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("options", OPTIONS)
def test_a_blend_goes_through_whole_passes_across_two_resizes(tmp_path, name, options):
    """The sources are given out of the order of their names. Only the ranks change where the size moves a limit."""
    case = Case(DISTINCT[::2] + EQUAL[:4] + DISTINCT[1::4], size=3, options=options)
    examples = case.examples(name)
    oracle = case.oracle(name)
    first_ids = (0, 22)
    parts = [examples[:22], examples[22:]]
    sources = {"y": conforming.files(parts[0], tmp_path), "x": conforming.arrays(parts[1], tmp_path)}
    run = bm.blend(sources, weights=[(0, {"x": 1, "y": 3}), (700, {"x": 1, "y": 1})], tokens=2000)
    check_stops(run, name, replace(case, ranks=2), every=7, epochs=1)

    pieces = []
    state = None
    for steps, size, ranks in [(3, 3, 1), (2, 5, 3), (None, 2, 2)]:
        if oracle.too_long not in ("drop", "truncate"):
            case = replace(case, size=size)
        case = replace(case, ranks=ranks)
        loaders = case.loaders(run, name, state, extras=[*EXTRAS, "source"])
        for step in steps_of(loaders, steps):
            pieces += pieces_in(step, case.oracle(name), first_ids)
        state = shared_state(loaders)
    for part in parts:
        own = Oracle(part, oracle.policy)
        expected = own.expected()
        stream = [piece for piece in pieces if piece.example in own.examples]
        assert len(stream) > expected.total()
        for start in range(0, len(stream), expected.total()):
            assert not own.counted(stream[start : start + expected.total()]) - expected
