"""`per_thread`, and the warning for a tokenizer that threads would share."""

import copy
import functools
import pickle
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchmill as bm

from support import plain


def on_another_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_threads_that_overlap_each_keep_their_own_setting():
    original = types.SimpleNamespace(language=None)
    speaker = bm.per_thread(original)
    meeting = threading.Barrier(3, timeout=60)

    def speak(language):
        speaker.language = language
        meeting.wait()
        return speaker.language

    with ThreadPoolExecutor(2) as threads:
        others = threads.map(speak, ["de", "fi"])
        assert [speak("sw"), *others] == ["sw", "de", "fi"]
    assert original.language is None


def test_what_the_maker_sets_reaches_later_threads_and_processes_and_nothing_comes_back():
    words = bm.per_thread({"ebb": 0})
    words["flow"] = 1
    assert on_another_thread(lambda: words.pop("flow")) == 1
    for each in (words, pickle.loads(pickle.dumps(words)), copy.deepcopy(words), bm.per_thread(words)):
        on_another_thread(lambda each=each: each.clear())
        assert isinstance(each, dict)
        assert (len(each), list(each), "ebb" in each, each["flow"]) == (2, ["ebb", "flow"], True, 1)


@pytest.mark.parametrize("thing", [lambda: 1, dict, [threading.Lock()]])
def test_what_has_no_copy_is_refused_at_once(thing):
    with pytest.raises(bm.Error, match="cannot copy"):
        bm.per_thread(thing)


TEXTS = bm.from_arrays({"text": ["tide " * 60] * 400})
TOKENIZER = None


@pytest.fixture
def tokenizer(monkeypatch):
    import tokenizers
    import transformers

    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "tide": 1}, unk_token="?"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    monkeypatch.setattr(sys.modules[__name__], "TOKENIZER", transformers.PreTrainedTokenizerFast(tokenizer_object=core))
    monkeypatch.setattr("batchmill._sources.measuring.cores", lambda: 4)
    return TOKENIZER


def encode(tokenizer, example, rng=None):
    query, passage = (tokenizer(example["text"], truncation=True, max_length=most)["input_ids"] for most in (8, 40))
    return {"query": query, "passage": passage}


def with_a_global(example, rng):
    return encode(TOKENIZER, example)


class Encoder:
    def __init__(self, tokenizer):
        self.parts = {"text": [tokenizer]}

    def __call__(self, example, rng):
        return encode(self.parts["text"][0], example)


HOLDERS = {
    "closure": lambda tokenizer: lambda example, rng: encode(tokenizer, example),
    "default": lambda tokenizer: lambda example, rng, own=tokenizer: encode(own, example),
    "partial": lambda tokenizer: functools.partial(encode, tokenizer),
    "instance": Encoder,
    "method": lambda tokenizer: Encoder(tokenizer).__call__,
}


@pytest.mark.frameworks
@pytest.mark.parametrize("holding", HOLDERS.values(), ids=HOLDERS)
def test_a_shared_tokenizer_is_named_and_one_for_each_thread_gives_the_right_batches(tokenizer, holding):
    with pytest.warns(UserWarning, match=r"map\(\) runs on several threads.*per_thread") as warned:
        bm.Loader(TEXTS.map(holding(tokenizer)), bm.Fixed(2), threads=4)
    assert [each.filename for each in warned] == [__file__]
    alone = plain(bm.Loader(TEXTS.map(holding(tokenizer)), bm.Fixed(2), threads=1))
    assert alone == [{"query": [[1] * 8] * 2, "passage": [[1] * 40] * 2}] * 200
    assert plain(bm.Loader(TEXTS.map(holding(bm.per_thread(tokenizer))), bm.Fixed(2), threads=4)) == alone


@pytest.mark.frameworks
def test_it_is_found_under_views_and_in_helpers_modules_transforms_and_writes(tokenizer, tmp_path):
    import transformers

    common = types.ModuleType("common")
    common.tokenizer = tokenizer
    through_a_module = eval("lambda batch, rng: common.tokenizer(batch)", {"common": common})
    data = TEXTS.map(lambda *call: with_a_global(*call), lengths={"query": 8, "passage": 40})
    views = bm.mix({"a": data.sample(5).with_columns({"n": range(5)}).map(lambda each, rng: {"ids": [1]})})
    for each in (views, bm.blend({"a": data}, weights={"a": 1}, tokens=99)):
        with pytest.warns(UserWarning, match="function of map"):
            bm.Loader(each, bm.Fixed(2), threads=2)
    for transform in (through_a_module, transformers.DataCollatorWithPadding(tokenizer)):
        with pytest.warns(UserWarning, match="A transform runs on several threads"):
            bm.Loader(TEXTS, bm.Fixed(2), transform=transform, threads=2)
    with pytest.warns(UserWarning, match="function of map"):
        bm.write(tmp_path / "stored", data[:1], shards=2, workers=2)
    features = {"query": bm.Feature("int64"), "passage": bm.Feature("int64")}
    bm.Loader(TEXTS.map(with_a_global, features=features, processes=2), bm.Fixed(2), threads=2)  # Each has a copy.


@pytest.mark.frameworks
def test_lengths_are_right_with_either_tokenizer_and_a_wrapped_one_is_still_part_of_the_function(tokenizer):
    def lengths(tokenizer):
        def measure(example):
            return {name: len(ids) for name, ids in encode(tokenizer, example).items()}

        data = TEXTS.map(lambda example, rng: {"query": [1], "passage": [1]}, lengths=measure)
        return [np.unique(data.lengths(name)).tolist() for name in ("query", "passage")]

    with pytest.warns(UserWarning, match="lengths=.*per_thread") as warned:
        assert lengths(tokenizer) == [[8], [40]]
    assert [each.filename for each in warned] == [__file__]
    wrapped = bm.per_thread(tokenizer)
    assert lengths(wrapped) == [[8], [40]]
    wrapped.add_tokens(["tide " * 3])
    assert lengths(wrapped) == [[8], [20]]
