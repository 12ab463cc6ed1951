"""Mutation fuzzing of every parser, with CRCs and checksums repaired so that mutations get past them.

For a long campaign, from the tests folder:  NUMBA_BOUNDSCHECK=1 python -m support.fuzzing SEED CASES
"""

import hashlib
import json
import random
import struct
import sys
import tempfile
import warnings
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

import batchmill as bm
from batchmill._formats.tfrecord.encoding import encode_payloads
from batchmill._formats.tfrecord.index import Index
from batchmill._formats.tfrecord.indexing import Indexer
from batchmill._formats.tfrecord.source import Records
from batchmill._formats.tfrecord.store import Store
from batchmill._formats.tfrecord.stream import Loss

from . import plain, protos, wire

_TELLING = bytes.fromhex("00 01 02 08 0a 0b 0c 0d 12 1a 7f 80 81 ff")


def mutated(rng, data):
    data, roll = bytearray(data), rng.random()
    for _ in range(1 + (roll < 0.2)):
        at, kind = int(rng.random() * len(data)), rng.random()
        if not data or kind < 0.1:
            data.insert(at, rng.choice(_TELLING))
        elif kind < 0.5:
            data[at] ^= 1 << int(kind * 1000) % 8
        elif kind < 0.8:
            data[at] = rng.choice(_TELLING)
        elif kind < 0.87:
            del data[at : at + rng.choice((1, 2, 999))]
        else:
            data[at : at + 12] = (bytes([rng.choice(_TELLING)]) * rng.randint(1, 12)).ljust(12, b"\1")[: len(data) - at]
    return bytes(data)


def _message(payload):
    try:
        return protos.SequenceExample.FromString(payload)
    except DecodeError:
        return None


def examples(rng, count, compared=0.04):
    """Each case is accepted exactly if the protobuf runtime accepts it. A share is also compared value by value."""
    tally, seeds = Counter(), [wire.record(rng) for _ in range(150)]
    seeds = [seed for seed in seeds if len(seed) < 400]
    while tally["cases"] < count:
        payloads = [mutated(rng, rng.choice(seeds)) for _ in range(min(400, count))]
        messages, losses = list(map(_message, payloads)), list[Loss]()
        Indexer("fuzz", losses).add(encode_payloads(payloads))
        refused = {loss.record for loss in losses}
        for number, message in enumerate(messages):
            assert (number in refused) == (message is None), payloads[number].hex()
        tally.update(cases=len(payloads), refused=len(refused))
        chosen = [(p, m) for p, m in zip(payloads, messages, strict=True) if m and rng.random() < 2 * compared]
        # A feature must keep its kind within a dataset, which is tested elsewhere.
        chosen = [(p, m) for p, m in chosen if wire.kinds_in(m) <= wire.USUAL_KINDS and not _clashes(m)]
        payloads = [protos.example(ids=[1]).SerializeToString(), *(p for p, _ in chosen)]
        dataset = bm.Dataset._over(Records.of_payloads(payloads, {}))
        for example, (payload, message) in zip(list(dataset)[1:], chosen, strict=True):
            _check(example, message, payload)
        tally["compared"] += len(chosen)
    return tally


def fills(rng, count):
    """Decode a changed record by the index of the original, with the CRC repaired. It is right, or an error."""
    tally, seeds = Counter(cases=count), []
    while len(seeds) < 100:
        if len(seed := wire.record(rng)) < 400 and _message(seed).context.feature:
            seeds.append((seed, Records.of_payloads([seed], {})))
    for _ in range(count):
        seed, original = rng.choice(seeds)
        chunk = encode_payloads([payload := mutated(rng, seed)])
        store = Store.in_memory("fuzz", chunk, Index(chunk.offsets, chunk.crcs, {}))
        try:
            example = bm.Dataset._over(Records(store, original._fields))[0]
        except bm.Error:
            tally["refused"] += 1
            continue
        if message := _message(payload):
            indexed = {field.key for field in original._fields.values()}
            for is_list, features in enumerate((message.context.feature, message.feature_lists.feature_list)):
                for name in [name for name in features if (name, is_list) not in indexed]:
                    del features[name]
            _check(example, message, payload)
            tally["compared"] += 1
    return tally


def _check(example, message, payload):
    try:
        wire.check_reads_as(example, message)
    except AssertionError as error:
        raise AssertionError(payload.hex()) from error


def _clashes(message):
    return bool(
        set(message.context.feature) - set(wire.CONTEXT) or set(message.feature_lists.feature_list) - set(wire.LISTS)
    )


def frames(rng, count, folder):
    """What is read of a damaged file is the start of what was written.

    Damage to a compressed stream can repeat a whole sound frame. The error must then follow.
    """
    records = [protos.example(x=[i] * (i % 4)).SerializeToString() for i in range(9)]
    whole, path, tally = protos.framed(records), folder / "frames", Counter(cases=count)
    for _ in range(count):
        data = mutated(rng, whole)
        if rng.random() < 0.3:  # a sound header with a wrong length
            at = len(protos.framed(records[: rng.randrange(9)]))
            data = whole[:at] + protos.header(rng.getrandbits(rng.randint(1, 64))) + whole[at + 12 :]
        breaks_stream = rng.random() < 0.3
        path.write_bytes(
            mutated(rng, zlib.compress(data)) if breaks_stream else rng.choice([bytes, zlib.compress])(data)
        )
        read, refused = [], False
        try:
            read.extend(bm.read_records(path))
        except bm.Error:
            refused = True
        tally["refused"] += refused
        assert set(read) <= set(records) if refused and breaks_stream else read == records[: len(read)], data.hex()
    return tally


def _changed(rng, value):
    """JSON with one value somewhere inside replaced or removed."""
    if isinstance(value, (dict, list)) and value and rng.random() < 0.85:
        value = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _changed(rng, value[key])
        if rng.random() < 0.05:
            del value[key]
        return value
    nearby = []
    if type(value) is int:
        nearby = [value + 1, value - 1, -value]
    elif type(value) is str:
        nearby = [value[:-1], value + "A"]
    return rng.choice([None, True, 0, -1, 2**31, 2**70, 0.5, "", "int8", "../x", "\ud800", [], [[]], {}, *nearby * 4])


def _sealed(body):
    return {**body, "checksum": hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:32]}


def _forged(rng, body):
    key = rng.choice([*body, *["mark", "schema"] * 5])
    return _sealed(body | {key: _changed(rng, body.get(key))})


def side_files(rng, count, folder):
    """A side file with a sound checksum may say anything. Reading then gives some result, or a `bm.Error`."""
    rows = [{"ids": list(range(i)), "name": f"n{i}", "grid": np.full((i % 3, 2), i, "f4")} for i in range(9)]
    bm.write(folder / "data", rows, overwrite=True)
    manifest_path, index_path = folder / "_batchmill/data.json", folder / "_batchmill/data-00000-of-00001.index"
    manifest, index = json.loads(manifest_path.read_text()), index_path.read_bytes()
    text_size, tally = struct.unpack_from("<I", index, 24)[0], Counter()
    del manifest["checksum"]

    def loader():
        return bm.Loader(bm.read(folder / "data"), bm.Buckets(16), threads=0)

    def attempt(kind, action):
        tally[kind] += 1
        try:
            action()
        except bm.Error:
            tally["refused"] += 1

    next(iter(first := loader()))
    state = {name: value for name, value in first.state_dict().items() if name != "checksum"}
    for _ in range(count):
        attempt("states", lambda: (first.load_state_dict(_forged(rng, state)), list(first)))
    for _ in range(count):
        manifest_path.write_text(json.dumps(_forged(rng, manifest)))
        attempt("manifests", lambda: list(loader()))
    manifest_path.write_text(json.dumps(_sealed(manifest)))
    for _ in range(count):
        text, arrays = index[28 : 28 + text_size], index[28 + text_size :]
        if rng.random() < 0.5:
            text = json.dumps(_changed(rng, json.loads(text))).encode()
        else:
            arrays = mutated(rng, arrays)
        index_path.write_bytes(index[:20] + struct.pack("<II", zlib.crc32(text + arrays), len(text)) + text + arrays)
        attempt("indexes", lambda: _check_values(bm.read(folder / "data"), rows))
    return tally


def _check_values(dataset, rows):
    """A false index may lose a feature or a record, but no value is ever made up."""
    for example, row in zip(plain(dataset), plain(rows), strict=False):
        assert all(value == row[name] for name, value in example.items() if name in row and value), example


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    generator, cases = random.Random(int(sys.argv[1])), int(sys.argv[2])
    with tempfile.TemporaryDirectory() as name:
        print("frames", frames(generator, cases // 200, Path(name)), flush=True)
        print("side files", side_files(generator, cases // 1000, Path(name)), flush=True)
    print("fills", fills(generator, cases // 20), flush=True)
    print("examples", examples(generator, cases))
