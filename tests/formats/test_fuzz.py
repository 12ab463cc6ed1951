import pytest

from support.format_fuzzing import SEEDS, campaign


@pytest.mark.parametrize("name", SEEDS)
def test_a_mutated_file_reads_or_is_refused(name, tmp_path):
    outcomes = campaign(name, 0, 150, tmp_path)
    assert min(outcomes["read"], outcomes["refused"]) > 0
