"""TFRecord files by way of the official protobuf runtime and Google's CRC32C."""

import struct
from pathlib import Path

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

KINDS = {"bytes_list": "bytes", "float_list": "float", "int64_list": "int64"}


def messages(definitions):
    """Message classes from {name: [(field, number, type, label)]}. A label is "", "repeated", "oneof" or "map"."""
    file = descriptor_pb2.FileDescriptorProto(name="test.proto", syntax="proto3")

    def add(message, name, number, kind, repeated=False):
        field = message.field.add(name=name, number=number, label=3 if repeated else 1)
        if kind[0].islower():
            field.type = getattr(field, f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = field.TYPE_MESSAGE, kind
        return field

    for title, fields in definitions.items():
        message = file.message_type.add(name=title)
        for name, number, kind, label in fields:
            if label == "map":
                entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
                entry.options.map_entry = True
                add(entry, "key", 1, "string")
                add(entry, "value", 2, kind)
                kind = entry.name
            field = add(message, name, number, kind, label in ("repeated", "map"))
            if label == "oneof":
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in definitions}


_CLASSES = messages(
    {
        "BytesList": [("value", 1, "bytes", "repeated")],
        "FloatList": [("value", 1, "float", "repeated")],
        "Int64List": [("value", 1, "int64", "repeated")],
        "Feature": [
            ("bytes_list", 1, "BytesList", "oneof"),
            ("float_list", 2, "FloatList", "oneof"),
            ("int64_list", 3, "Int64List", "oneof"),
        ],
        "Features": [("feature", 1, "Feature", "map")],
        "FeatureList": [("feature", 1, "Feature", "repeated")],
        "FeatureLists": [("feature_list", 1, "FeatureList", "map")],
        "Example": [("features", 1, "Features", "")],
        "SequenceExample": [("context", 1, "Features", ""), ("feature_lists", 2, "FeatureLists", "")],
    }
)
Example, SequenceExample = _CLASSES["Example"], _CLASSES["SequenceExample"]


def _feature(values):
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0]) if values else int]
    return {kind: {"value": values}}


def example(**features):
    return Example(features={"feature": {name: _feature(values) for name, values in features.items()}})


def sequence_example(context, lists):
    steps = {name: {"feature": [_feature(step) for step in values]} for name, values in lists.items()}
    context = {name: _feature(values) for name, values in context.items()}
    return SequenceExample(context={"feature": context}, feature_lists={"feature_list": steps})


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def framed(records):
    payloads = [record if isinstance(record, bytes) else record.SerializeToString() for record in records]
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def write(path, records):
    Path(path).write_bytes(framed(records))
    return path


def payloads(data):
    at = 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        payload = data[at + 12 : at + 12 + length]
        assert data[at : at + 16 + length] == framed([payload])
        yield payload
        at += 16 + length


def parsed(*paths):
    """Each Example in these plain files, as a dict of lists."""
    records = (Example.FromString(payload) for path in paths for payload in payloads(Path(path).read_bytes()))
    return [{name: values_of(feature) for name, feature in record.features.feature.items()} for record in records]
