"""Reading pieces back out of batches whose every token is distinct."""

import numpy as np

EXTRAS = ["index", "offset", "length"]


def pieces_in(batches, name="input_ids"):
    """Each piece's source, index, offset and tokens. Segments and positions are checked on the way."""
    found = []
    for batch in batches:
        keys = ["source" if "source" in batch else "index", "index", "offset", f"{name}_length"]
        columns = [batch[key].reshape(len(batch[name]), -1).tolist() for key in keys]
        for row, *own in zip(range(len(batch[name])), *columns, strict=True):
            at, segments, positions = 0, [], []
            for source, index, offset, length in (piece for piece in zip(*own, strict=True) if piece[1] >= 0):
                found.append((source * ("source" in batch), index, offset, batch[name][row, at : at + length].tolist()))
                at, segments, positions = at + length, [*segments, length], [*positions, *range(length)]
            assert not batch[name][row, at:].any()
            if f"{name}_positions" in batch:
                assert batch[f"{name}_positions"][row, :at].tolist() == positions
                ids = np.repeat(np.arange(1, len(segments) + 1), segments).tolist()
                assert batch[f"{name}_segment_ids"][row].tolist() == ids + [0] * (batch[name].shape[1] - at)
    return found


def tokens_in(batches, documents):
    """All their tokens, after checking that each piece is where it says it is."""
    pieces = pieces_in(batches)
    assert all(documents[index][offset : offset + len(own)] == own for _, index, offset, own in pieces)
    return [token for *_, own in pieces for token in own]
