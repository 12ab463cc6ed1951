"""Whatever happens to derived files, or to their sources, an epoch is right or a clear error."""

import pytest

from support.damaging import MAKERS, outcome_of


@pytest.mark.parametrize("number", range(4 * len(MAKERS)))
def test_an_epoch_is_right_or_a_clear_error(number):
    assert outcome_of(0, number).endswith(("right", "old data", "new data", "clear error"))
