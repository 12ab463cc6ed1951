import numpy as np
import pytest


@pytest.fixture
def genome(tmp_path):
    rng = np.random.default_rng(0)
    chroms = {name: "".join(rng.choice(list("ACGTacgtN"), size)) for name, size in (("chr1", 30_000), ("chr2", 9000))}
    lines = (
        f">{name} note\n" + "".join(f"{dna[i : i + 60]}\n" for i in range(0, len(dna), 60))
        for name, dna in chroms.items()
    )
    (tmp_path / "genome.fa").write_text("".join(lines))
    return {name: dna.upper() for name, dna in chroms.items()}
