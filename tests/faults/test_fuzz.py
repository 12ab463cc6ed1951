import random

import pytest

from support import fuzzing

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_mutated_examples_are_read_or_refused_as_by_the_protobuf_runtime():
    tally = fuzzing.examples(random.Random(0), 16_000, compared=0.15)
    assert min(tally["refused"], tally["compared"]) > 1000


def test_a_record_that_differs_from_its_index_is_read_right_or_refused():
    tally = fuzzing.fills(random.Random(0), 4000)
    assert min(tally["refused"], tally["compared"]) > 400


def test_damaged_frames_never_give_a_wrong_record(tmp_path):
    assert fuzzing.frames(random.Random(0), 500, tmp_path)["refused"] > 400


def test_forged_indexes_manifests_and_states_give_no_crash(tmp_path):
    assert 50 < fuzzing.side_files(random.Random(0), 120, tmp_path)["refused"] < 360
