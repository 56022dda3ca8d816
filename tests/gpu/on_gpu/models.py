"""Reads and changes model files, with nothing but Python's own library."""

import json
import math
import struct
from array import array


def read_model(run):
    """The safetensors file's header, and its data."""
    content = (run / "model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length]), memoryview(content)[8 + length :]


def damp_blocks(run):
    """Sets each bottleneck's last scale to 0.1: at 1, a deep network's gradient is lost in rounding."""
    header, data = read_model(run)
    data = bytearray(data)
    del header["__metadata__"]
    for name, entry in header.items():
        if name.endswith("bn3.weight"):
            data[slice(*entry["data_offsets"])] = struct.pack("<f", 0.1) * entry["shape"][0]
    text = json.dumps(header).encode()
    (run / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def samples(run, wanted):
    """Every eleventh value of each tensor whose name and shape are `wanted`."""
    header, data = read_model(run)
    header.pop("__metadata__", None)
    return {
        name: array("f", data[slice(*entry["data_offsets"])].cast("f")[::11])
        for name, entry in header.items()
        if wanted(name, entry["shape"])
    }


def is_kernel(_, shape):
    return len(shape) > 1


def is_variance(name, _):
    return name.endswith("running_var")


def worst_update(run, expected_run, start_run, wanted=is_kernel):
    """The tensor whose change is furthest from the expected one, and by what share of that."""
    actual, expected, start = (samples(path, wanted) for path in (run, expected_run, start_run))
    errors = {
        name: math.dist(actual[name], values) / math.dist(start[name], values)
        for name, values in expected.items()
    }
    return max(errors.items(), key=lambda item: math.inf if math.isnan(item[1]) else item[1])


def tensor_bytes(run):
    return bytes(read_model(run)[1])
