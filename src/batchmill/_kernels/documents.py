"""What a Hugging Face model needs to keep the documents of packed rows apart, written in one pass."""

from __future__ import annotations

from .codes import IGNORED_LABEL, Bytes, Ints, Table, Words
from .converting import widen
from .intrinsics import kernel
from .streaming import finish_streaming, stream_steps


@kernel
def mark_documents(
    starts: Ints,
    takes: Ints,
    tokens: Bytes,
    token_conversion: Ints,
    targets: Bytes,
    target_conversion: Ints,
    ids: Ints,
    labels: Ints,
    positions: Ints,
    numbers: Words,
    edges: Words,
    batches: Table,
) -> int:
    """Write each token's id, its label, its position in its document, and that document's number in its batch.

    `ids` are the `tokens` as int64, unless that array is empty. `labels` are the `targets`, but ignore padding and each
    document's first token. One call does it all, since a thread may have to wait for the GIL after each.

    The batches lie end to end, with `takes[i]` tokens at `starts[i]`. Padding in a row counts as one more document.
    A row of `batches` has the batch's rows and width, and gets its longest document and where its `edges` stop. Those
    are the starts of its documents and then its end, so there must be room for two for each example, and one for
    each row and batch.
    """
    widen(ids, tokens, 0, len(ids), token_conversion)
    at = example = used = 0
    for batch in range(len(batches)):
        first, number, longest = at, 0, 0
        for _ in range(batches[batch, 0]):
            row_end = at + batches[batch, 1]
            while at < row_end:
                while example < len(starts) and takes[example] == 0:
                    example += 1
                following = starts[example] if example < len(starts) else row_end
                if following == at:
                    stop, example = at + takes[example], example + 1
                    labels[at] = IGNORED_LABEL
                    widen(labels, targets, at + 1, stop, target_conversion)
                else:
                    stop = min(following, row_end)
                    stream_steps(labels[at:stop], IGNORED_LABEL, 0)
                stream_steps(positions[at:stop], 0, 1)
                stream_steps(numbers[at:stop], number, 0)
                edges[used] = at - first
                at, used, number, longest = stop, used + 1, number + 1, max(longest, stop - at)
        edges[used] = at - first
        used += 1
        batches[batch, 2], batches[batch, 3] = longest, used
    finish_streaming()
    return 0
