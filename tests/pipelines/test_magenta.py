"""Magenta's cases, as recorded from it. `HERE` has the results that differ on purpose."""

import pytest

import batchmill as bm
from batchmill._building.splitting import SplitChooser
from batchmill.pipelines import Counter, DAGPipeline, Histogram, Pipeline, RandomPartition
from batchmill.pipelines import DagInput as In
from batchmill.pipelines import DagOutput as Out

from support import reference

MAGENTA = reference("magenta")


class Stage(Pipeline):
    def __init__(self, name, function=lambda item: [item], takes=int, gives=int, stats=()):
        super().__init__(takes, gives, name)
        self.function, self.stats, self.calls = function, stats, 0

    def transform(self, item):
        self.calls += 1
        self.set_stats(self.stats)
        return self.function(item)


XY = {"x": int, "y": int}


def outcome(case):
    a, b, c = Stage("a"), Stage("b", stats=[Counter("n", 1)]), Stage("c")
    split = Stage("split", lambda _: {"x": [1, 2], "y": [10, 20, 30]}, gives=XY)
    join = Stage("join", lambda pair: [[pair["x"], pair["y"]]], XY, list)
    inner, text, flag = (
        DAGPipeline({a: In(int), Out("k"): a}, "inner"),
        Stage("text", gives=str),
        Stage("flag", lambda _: [True], gives=bool),
    )

    def run(dag, item=1):
        return DAGPipeline(dag).transform(item)

    def alone(function, gives=int, **options):
        only = Stage("only", function, gives=gives, **options)
        return run({only: In(int), Out(None if gives is XY else "o"): only})

    def empty_upstream():
        none = Stage("none", lambda _: [])
        return [
            run({none: In(int), split: none, join: split, Out("o"): join, Out("x"): split["x"]}),
            split.calls,
            join.calls,
        ]

    def statistics():
        dag = DAGPipeline({split: In(int), b: split["x"], Out("o"): b})
        dag.transform(1)
        return list(map(str, dag.get_stats()))

    return {
        "split wired straight to join": lambda: run({split: In(int), join: split, Out("o"): join}),
        "join with x and y crossed": lambda: run(
            {split: In(int), join: {"x": split["y"], "y": split["x"]}, Out("o"): join}
        ),
        "unnamed output on split": lambda: run({split: In(int), Out(): split}),
        "only key x of split used": lambda: run({split: In(int), Out("o"): split["x"]}),
        "input straight to output": lambda: run({Out("o"): In(int)}),
        "empty list upstream: [outputs, split calls, join calls]": empty_upstream,
        "stage b called twice, one counter each: statistics": statistics,
        "nested DAG by key": lambda: run({inner: In(int), Out("z"): inner["k"]}),
        "nested DAG straight to a named output": lambda: run({inner: In(int), Out("z"): inner}),
        "dict-typed input": lambda: run({join: In(XY), Out("o"): join}, {"x": 1, "y": 2}),
        "input as destination": lambda: run({In(int): a, Out("o"): a}),
        "output as source": lambda: run({a: Out("o")}),
        "key as destination": lambda: run({split["x"]: In(int)}),
        "non-string name in a source dict": lambda: run({a: In(int), Out(): {1: a}}),
        "list as source": lambda: run({a: In(int), Out("o"): [a]}),
        "str into int": lambda: run({text: In(int), a: text, Out("o"): a}),
        "bool (subclass) into int": lambda: run({flag: In(int), a: flag, Out("o"): a}),
        "join missing y": lambda: run({join: {"x": In(int)}, Out("o"): join}),
        "two stages share a name": lambda: run({a: In(int), (twin := Stage("a")): a, Out("o"): twin}),
        "output named like a stage": lambda: run({a: In(int), Out("a"): a}),
        "no input": lambda: run({a: b, b: a, Out("o"): a}),
        "inputs of two types": lambda: run({Out("o"): In(int), Out("p"): In(str)}),
        "no output": lambda: run({a: In(int)}),
        "unnamed output on a single-output stage": lambda: run({a: In(int), Out(): a}),
        "named output on a dict": lambda: run({a: In(int), Out("o"): {"k": a}}),
        "named output on split": lambda: run({split: In(int), Out("o"): split}),
        "source stage that nothing feeds": lambda: run({Out("o"): In(int), Out("p"): a}),
        "dead-end stage": lambda: run({a: In(int), Out("o"): In(int)}),
        "cycle": lambda: run({(both := Stage("both", takes=XY)): {"x": In(int), "y": b}, b: both, Out("o"): b}),
        "detached cycle": lambda: run({Out("o"): In(int), b: c, c: b}),
        "unknown key": lambda: split["z"],
        "key of a single-output stage": lambda: a["x"],
        "key of a non-stage": lambda: In(int)["x"],
        "stage returns a tuple": lambda: alone(lambda _: (1,)),
        "stage returns the wrong item type": lambda: alone(lambda _: ["1"]),
        "stage returns a subclass (bool for int)": lambda: alone(lambda _: [True]),
        "dict stage returns a list": lambda: alone(lambda _: [1], XY),
        "dict stage omits a key": lambda: alone(lambda _: {"x": [1]}, XY),
        "dict stage value is no list": lambda: alone(lambda _: {"x": [1], "y": 2}, XY),
        "type signature is no class": lambda: Stage("s", takes=5),
        "type signature key is no string": lambda: Stage("s", gives={1: int}),
        "statistics not iterable": lambda: alone(list, stats=Counter("n")),
        "statistics hold a non-statistic": lambda: alone(list, stats=[1]),
        "two sources for one output": lambda: run({a: In(int), Out("o"): a, Out("o"): In(int)}),
    }[case]()


HERE = {
    "dict-typed input": {"result": {"o": [[1, 2]]}},
    "bool (subclass) into int": {"result": {"o": [True]}},
    "two sources for one output": {"error": "two sources for the output 'o'"},
}
MESSAGES = {
    "InvalidDictionaryOutput": "gets a dict|no name needs a dict",
    "InvalidDAGException": "A destination is|A source is|must be strings",
    "TypeMismatchException": "The types differ",
    "DuplicateNameException": "is used twice",
    "BadInputOrOutputException": "has no input|inputs of different types|has no output",
    "NotConnectedException": "is not connected",
    "BadTopologyException": "cycle: '(both|b)' -> '[bc]' -> '(both|b)'",
    "KeyError": "Unknown output|single output",
    "ValueError": "single output",
    "InvalidTransformOutputException": "Stage 'only' does not keep to its output type",
    "InvalidTypeSignatureException": "must be a class|must map names to classes",
    "InvalidStatisticsException": "takes a list of statistics|is not a Counter",
}
DAG_CASES = {case["case"]: case for case in MAGENTA["dag"]} | HERE


@pytest.mark.parametrize("name", DAG_CASES)
def test_graphs(name):
    expected = DAG_CASES[name]
    if "error" in expected:
        with pytest.raises(bm.Error, match=MESSAGES.get(expected["error"], expected["error"])):
            outcome(name)
    elif isinstance(expected["result"], dict):
        assert {k: sorted(v) for k, v in outcome(name).items()} == {k: sorted(v) for k, v in expected["result"].items()}
    else:
        assert outcome(name) == expected["result"]


def histogram(edges, values=(), name="h", **options):
    made = Histogram(name, edges, **options)
    for value in values:
        made.increment(float(value))
    return made


@pytest.mark.parametrize("case", MAGENTA["histogram"], ids=lambda case: str(case["buckets"]))
def test_histograms(case):
    brief, verbose = (histogram(case["buckets"], case["values"], verbose=verbose) for verbose in (False, True))
    assert (brief.counts, str(brief), str(verbose)) == (case["counts"], case["text"], case["text_verbose"])


@pytest.mark.parametrize("case", MAGENTA["statistics"], ids=lambda case: case["case"])
def test_statistics(case):
    def merged(a, b):
        a.merge_from(b)
        return a

    action = {
        "counter c=2 merged with c=3": lambda: merged(Counter("c", 2), Counter("c", 3)),
        "counter holding 2.7, printed": lambda: Counter("c", 2.7),
        "merge different names": lambda: merged(Counter("c"), Counter("d")),
        "merge histogram into counter": lambda: merged(Counter("h"), histogram([1])),
        "merge counter into histogram": lambda: merged(histogram([1]), Counter("h")),
        "merge different edges": lambda: merged(histogram([1]), histogram([2])),
        "merge a non-statistic": lambda: merged(Counter("c"), 1),
        "edges [1,2]: values [0,1] merged with [1,5]": lambda: merged(
            histogram([1, 2], [0, 1]), histogram([1, 2], [1, 5])
        ),
        "rename to empty string": lambda: setattr(Counter("c"), "name", ""),
        "construct with empty name": lambda: Counter(""),
    }[case["case"]]
    if "error" in case:
        with pytest.raises(bm.Error):
            action()
    else:
        assert str(action()) == case["result"]


def test_copies_share_no_counts():
    own = histogram([1], [0])
    stage = Stage("s", stats=[own])
    stage.transform(0)
    own.increment(0)
    stage.get_stats()[0].increment(0)
    assert [(each.name, each.counts) for each in (own, *stage.get_stats())] == [("h", [2, 0]), ("s_h", [1, 0])]


@pytest.mark.parametrize(
    "case", MAGENTA["random_partition"], ids=lambda case: f"{case['probabilities']} {case['draw']}"
)
def test_random_partition(case, monkeypatch):
    monkeypatch.setattr(SplitChooser, "draw", lambda self, key: case["draw"])
    if case.get("error") == "ValueError" or not 0 <= sum(case["probabilities"]) <= 1:
        with pytest.raises(bm.Error, match="(?i)probabilities"):
            RandomPartition(int, case["names"], case["probabilities"])
        return
    partition = RandomPartition(int, case["names"], case["probabilities"])
    found = {"outputs": partition.transform(case["input"]), "stats": list(map(str, partition.get_stats()))}
    assert found == case.get("result", {"outputs": {"a": [7]}, "stats": ["RandomPartition_a_count: 1"]})


def test_a_partition_is_stable_keyed_and_in_proportion():
    def split(items, **options):
        return bm.pipelines.load_pipeline(RandomPartition(int, ["a", "b"], [0.2], **options), items)["a"]

    chosen = split(range(3000))
    assert 530 < len(chosen) < 670
    assert chosen[:5] == [1, 9, 13, 20, 25]
    assert split(range(2999, -1, -1)) == chosen[::-1] != split(range(3000), seed=1)[::-1]
    assert split(range(300), key=lambda item: item // 10) == [i for i in range(300) if i // 10 in chosen]
