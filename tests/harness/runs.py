"""Reads what a run leaves in its folder."""

import json
import struct
from pathlib import Path

import numpy as np

from harness.formats import xxh3
from harness.processes import wait_until

# The options that make a run as 0.1.0 did without any.
FIRST_DEFAULTS = {
    "precision": "fp32",
    "plain_classes": True,
    "layout": "likeliest",
    "split_column": "none",
    "exif_orientation": False,
    "transparency": "ignore",
    "bit_depth": 16,
    "extra_formats": False,
}
DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1"}
DTYPES |= {"I16": "<i2", "I8": "i1", "BOOL": "?", "BF16": "<u2"}  # NumPy has no bf16.


def read_safetensors(path):
    """Returns (tensors, metadata) of a file, or of a run folder's final model."""
    path = Path(path)
    content = (path / "model.safetensors" if path.is_dir() else path).read_bytes()
    (header_bytes,) = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + header_bytes])
    metadata = header.pop("__metadata__", {})
    data = memoryview(content)[8 + header_bytes :]
    tensors = {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in header.items()
    }
    return tensors, metadata


def write_safetensors(path, tensors):
    """Without metadata, as another tool would."""
    names = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": names[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def assert_same_tensors(path, expected_path):
    """Bit for bit, in two files or two run folders' final models."""
    actual, expected = read_safetensors(path)[0], read_safetensors(expected_path)[0]
    assert expected
    assert actual.keys() == expected.keys()
    assert all(np.isfinite(tensor).all() for tensor in expected.values())
    differing = [name for name in expected if actual[name].tobytes() != expected[name].tobytes()]
    assert not differing, f"{path} differs from {expected_path} in {len(differing)} tensors: {differing[:5]}"


def _records(content, event):
    whole_lines = content.split(b"\n")[:-1]
    return [record for record in map(json.loads, whole_lines) if event in (None, record["event"])]


def read_metrics(run, event=None):
    """The records of metrics.jsonl so far, or those of one kind, such as "step" or "eval"."""
    path = Path(run, "metrics.jsonl")
    return _records(path.read_bytes() if path.exists() else b"", event)


def last_step(run):
    """The newest logged step, or 0. Cheap enough to poll."""
    tail_bytes = 8192
    try:
        with Path(run, "metrics.jsonl").open("rb") as file:
            start = file.seek(max(0, file.seek(0, 2) - tail_bytes))
            tail = file.read()
    except FileNotFoundError:
        return 0
    steps = _records(tail.partition(b"\n")[2] if start else tail, "step")
    return steps[-1]["step"] if steps else 0


def wait_for_step(run, step, *processes, **limits):
    """Fails at once if one of `processes` ends first."""
    wait_until(lambda: last_step(run) >= step, f"step {step} in {run}", *processes, **limits)


def checkpoints(run):
    """Step to path, oldest first."""
    found = {int(path.stem.split("-")[1]): path for path in Path(run).glob("checkpoint-[0-9]*.safetensors")}
    return dict(sorted(found.items()))


def as_first_released(path):
    """Takes out of a checkpoint the records that 0.1.0 did not write, and mends its checksum."""

    def terms(metadata):
        pairs = [(key.encode(), value.encode()) for key, value in metadata.items() if key != "checksum"]
        return sum(xxh3(value, xxh3(key)) for key, value in pairs)

    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    metadata = header["__metadata__"]
    of_tensors = int(metadata["checksum"], 16) - terms(metadata)
    del metadata["defaults"], metadata["image-record"]
    metadata["data-fingerprint"] = metadata.pop("data-index-fingerprint")
    metadata["checksum"] = f"{(of_tensors + terms(metadata)) % 2**64:016x}"
    path.write_bytes(
        content[:8] + json.dumps(header, separators=(",", ":")).encode().ljust(start - 8) + content[start:]
    )
