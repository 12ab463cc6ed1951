"""Small writers of the formats whose own are too heavy to install, from their published layouts.

The corpus has files from the real ones, which check these.
"""

import gzip
import io
import itertools
import json
import struct
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MEGATRON_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float64": 6, "float32": 7, "uint16": 8}


def flat(documents, dtype):
    return np.array([token for document in documents for token in document], dtype).tobytes()


def megatron(prefix, documents, dtype="uint16", fairseq_code=None):
    lengths = np.array(list(map(len, documents)), "i4")
    starts = (np.cumsum(lengths, dtype="i8") - lengths) * np.dtype(dtype).itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, fairseq_code or MEGATRON_CODES[dtype], len(lengths))
    tables = lengths.tobytes() + starts.tobytes()
    if not fairseq_code:
        tables = struct.pack("<Q", len(lengths) + 1) + tables + np.arange(len(lengths) + 1).tobytes()
    prefix.with_suffix(".idx").write_bytes(header + tables)
    prefix.with_suffix(".bin").write_bytes(flat(documents, dtype))
    return prefix


def datatrove(path, documents, dtype="uint16", masks=None):
    path.write_bytes(flat(documents, dtype))
    path.with_suffix(".ds.index").write_bytes(np.cumsum(list(map(len, documents)), dtype="u8").tobytes())
    path.with_suffix(".ds.metadata").write_text(f"some/tokenizer|{np.dtype(dtype).itemsize}\n0\n0 T")
    if masks is not None:
        path.with_suffix(".ds.loss").write_bytes(flat(masks, bool))
    return path


def dolma(path, documents, dtype="uint16"):
    path.write_bytes(flat(documents, dtype))
    edges = itertools.pairwise([0, *itertools.accumulate(map(len, documents))])
    rows = "".join(f'{start},{end},"a,b",file,1\r\n' for start, end in edges)
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(rows.encode()))
    return path


def llmc(path, tokens, dtype="uint16", magic=20240520):
    path.write_bytes(struct.pack("<3i", magic, 1, len(tokens)).ljust(1024, b"\0") + flat([tokens], dtype))
    return path


def arrow(path, table, open_writer=pa.ipc.new_stream, compression=None, rows=7):
    with open_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, rows)
    return path


def parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=7)
    return path


def tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5 * (len(name) % 2)  # A fraction makes a PAX header.
            archive.addfile(member, io.BytesIO(data))
    return path


def _mds_value(encoding, value):
    if encoding == "int":
        return struct.pack("<q", value)
    if encoding.startswith("ndarray"):
        array = np.array(value, encoding.split(":")[1])
        width = 0 if max(array.shape) < 256 else 1
        return bytes([4 * array.ndim + width]) + np.array(array.shape, f"u{1 << width}").tobytes() + array.tobytes()
    return value.encode() if isinstance(value, str) else value


def mds(folder, shards, encodings, compression=None):
    names, entries = sorted(encodings), []
    sizes = [8 if encodings[name] == "int" else None for name in names]
    settings = {"column_names": names, "column_encodings": [encodings[name] for name in names], "column_sizes": sizes}
    folder.mkdir(exist_ok=True)
    for number, rows in enumerate(shards):
        samples = []
        for row in rows:
            values = [_mds_value(encodings[name], row[name]) for name in names]
            head = [len(value) for value, size in zip(values, sizes, strict=True) if size is None]
            samples.append(np.array(head, "u4").tobytes() + b"".join(values))
        text = json.dumps(settings).encode()
        edges = np.cumsum([4 * (len(rows) + 2) + len(text), *map(len, samples)])
        data = np.array([len(rows), *edges], "u4").tobytes() + text + b"".join(samples)
        raw, packed = {"basename": f"shard.{number:05}.mds", "bytes": len(data), "hashes": {}}, None
        if compression:
            data = pa.compress(data, {"gz": "gzip", "br": "brotli"}.get(compression, compression), asbytes=True)
            packed = {"basename": f"{raw['basename']}.{compression}", "bytes": len(data), "hashes": {}}
        (folder / (packed or raw)["basename"]).write_bytes(data)
        entry = {"format": "mds", "version": 2, "samples": len(rows), "compression": compression}
        entries.append(settings | entry | {"raw_data": raw, "zip_data": packed})
    (folder / "index.json").write_text(json.dumps({"shards": entries, "version": 2}))
    return folder


def tfds(folder, shards, tensors):
    """`tensors` has each feature's dtype and dimensions."""
    from . import protos

    for number, rows in enumerate(shards):
        protos.write(
            folder / f"toy-train.tfrecord-{number:05}-of-{len(shards):05}", [protos.example(**r) for r in rows]
        )
    split = {"name": "train", "shardLengths": [str(len(rows)) for rows in shards]}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    nodes = {name: {"tensor": {"dtype": d, "shape": {"dimensions": shape}}} for name, (d, shape) in tensors.items()}
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": nodes}}))
    return folder
