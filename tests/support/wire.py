"""Random encodings of SequenceExample, most of them unlike any that a serialiser writes, and how they must read."""

import struct

import numpy as np

from .protos import KINDS, values_of


def varint(value, spare=0):
    value &= (1 << 64) - 1
    size = min(10, max(1, -(-value.bit_length() // 7)) + spare)
    return bytes(value >> 7 * i & 127 | 128 * (i < size - 1) for i in range(size))


def _field(rng, number, content):
    return varint(number << 3 | 2, rng.random() < 0.05) + varint(len(content), rng.random() < 0.05) + content


def _unknown(rng, depth=0):
    """Usually nothing; else a field of an unknown number, or of a known one with the wrong wire type."""
    if rng.random() > 0.08:
        return b""
    number, wire = rng.choice([4, 15, 16, 3000]), rng.choice([0, 1, 2, 3, 5])
    number = rng.choice([number, 1, 2]) if wire in (1, 3) else number
    group = _unknown(rng, depth + 1) + b"\x0b\x0c" + varint(number << 3 | 4) if wire == 3 and depth < 3 else b""
    content = {0: varint(rng.getrandbits(64)), 1: b"8 bytes.", 2: b"\x02hi", 3: group, 5: b"four"}[wire]
    return varint(number << 3 | wire) + content if content else b""


def _message(rng, fields):
    return b"".join(_unknown(rng) + _field(rng, *field) for field in fields) + _unknown(rng)


def _list(rng, kind, count):
    if kind == 1:
        return _message(rng, [(1, rng.randbytes(rng.choice([0, 1, 5, 200]))) for _ in range(min(count, 3))])
    bits = rng.choice([7, 14, 21, 22, 64])
    if kind == 2:
        items = [struct.pack("<f", rng.uniform(-9, 9)) for _ in range(count)]
    else:
        items = [varint(rng.getrandbits(rng.randint(1, bits)), rng.random() < 0.01) for _ in range(count)]
    out = b""
    while items:
        take = rng.choice([0, 1, len(items), len(items), len(items)])
        unpacked = take == 1 and rng.random() < 0.7
        out += (b"\x0d" if kind == 2 else b"\x08") + items[0] if unpacked else _field(rng, 1, b"".join(items[:take]))
        out, items = out + _unknown(rng), items[take:]
    return out


def _feature(rng, kind, count=None):
    kinds = [kind] if count else rng.choice([[kind]] * 6 + [[], [kind, kind], [kind % 3 + 1, kind]])
    return _message(rng, [(each, _list(rng, each, count or rng.choice([0, 1, 3, 9, 40]))) for each in kinds])


def _entry(rng, name, value):
    fields = [(1, name.encode())] * (name != "" or rng.random() < 0.5)
    fields += [(2, value()) for _ in range(rng.choice([1, 1, 1, 1, 0, 2]))]
    rng.shuffle(fields)
    return _message(rng, [(1, b"overridden")] * (rng.random() < 0.05) * (name != "") + fields)


CONTEXT = {"text": 1, "f": 2, "ids": 3, "": 3, "größe/a rather long name": 3}
LISTS = {"even": (3, 2), "uneven": (2, None), "words": (1, None)}
USUAL_KINDS = {((name, False), [*KINDS.values()][kind - 1]) for name, kind in CONTEXT.items()}
USUAL_KINDS |= {((name, True), [*KINDS.values()][kind - 1]) for name, (kind, _) in LISTS.items()}


def record(rng):
    def context():
        names = rng.choices(list(CONTEXT), k=rng.randint(0, 4))
        return [(1, _entry(rng, name, lambda: _feature(rng, CONTEXT[name]))) for name in names]  # noqa: B023

    def steps(name):
        return _message(rng, [(1, _feature(rng, *LISTS[name])) for _ in range(rng.randint(0, 3))])

    def lists():
        names = rng.choices(list(LISTS), k=rng.randint(0, 2))
        return [(1, _entry(rng, name, lambda: steps(name))) for name in names]  # noqa: B023

    parts = rng.choice([[1], [1], [1, 2], [2, 1], [1, 2, 1, 2]])
    return _message(rng, [(part, _message(rng, context() if part == 1 else lists())) for part in parts])


def _bits(values):
    """Floats as their bytes, so that they compare exactly. The runtime does not keep a NaN's payload."""
    return [b"nan" if v != v else struct.pack("<f", v) if isinstance(v, float) else v for v in values]


def kinds_in(message):
    """The kinds that each feature has values of."""
    features = [((name, False), feature) for name, feature in message.context.feature.items()]
    features += [
        ((name, True), step) for name, steps in message.feature_lists.feature_list.items() for step in steps.feature
    ]
    return {(key, KINDS[feature.WhichOneof("kind")]) for key, feature in features if values_of(feature)}


def check_reads_as(example, message):
    """`example` comes from batchmill, and `message` from the protobuf runtime. Their names must not clash."""
    example = dict(example)
    for name, feature in message.context.feature.items():
        assert _bits(example.pop(name).tolist()) == _bits(values_of(feature)), name
    for name, steps in message.feature_lists.feature_list.items():
        values = example.pop(name)
        if values.ndim == 1:
            edges = np.cumsum([0, *example.pop(f"{name}_widths")])
            values = [values[edges[i] : edges[i + 1]] for i in range(len(edges) - 1)]
        assert [_bits(step.tolist()) for step in values] == [_bits(values_of(step)) for step in steps.feature], name
    assert not any(value.size for value in example.values()), example
