"""Under `ulimit -v`, data files take none of the job's address space."""

import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux maps data files.")
def test_data_is_read_and_not_mapped_under_an_address_limit(tmp_path):
    path = tmp_path / "tokens.bin"
    with open(path, "wb") as file:
        file.write(np.arange(1000, dtype="<u2").tobytes())
        file.truncate(1 << 30)  # too large to be held in memory

    def first_batch_and_whether_mapped():
        data = bm.read_tokens(path, dtype="uint16")
        with bm.Loader(data, bm.Chunk(64, 2), shuffle=False, threads=0) as loader:
            batch = next(iter(loader))
            return batch[next(iter(data.schema))], str(path) in Path("/proc/self/maps").read_text()

    before = resource.getrlimit(resource.RLIMIT_AS)
    if before[0] != resource.RLIM_INFINITY:
        pytest.skip("There is a limit already.")
    resource.setrlimit(resource.RLIMIT_AS, (1 << 46, before[1]))
    try:
        tokens, mapped_under_limit = first_batch_and_whether_mapped()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert tokens.ravel().tolist() == list(range(128))
    if not first_batch_and_whether_mapped()[1]:
        pytest.skip("Files are never mapped on this file system.")
    assert not mapped_under_limit
