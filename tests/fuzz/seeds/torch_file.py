"""A small checkpoint in each layout and pickle protocol of torch.save, written without PyTorch."""

import argparse
import collections
import io
import pickle
import struct
import sys
import types
import zipfile
from pathlib import Path

out = Path(sys.argv[1])
MAGIC, VERSION = 0x1950A86A20F9469CFC6C, 1001
ELEMENTS = 12
ELEMENT_BYTES = {"FloatStorage": 4, "HalfStorage": 2, "DoubleStorage": 8, "LongStorage": 8, "ByteStorage": 1}


def stand_in(module, name):
    """A class that is pickled under this name."""
    made = type(name, (), {"__module__": module})
    setattr(sys.modules.setdefault(module, types.ModuleType(module)), name, made)
    return made


STORAGES = {name: stand_in("torch", name) for name in ELEMENT_BYTES}
TENSOR = stand_in("torch._utils", "_rebuild_tensor_v2")
PARAMETER = stand_in("torch._utils", "_rebuild_parameter")
SUBCLASS = stand_in("torch._tensor", "_rebuild_from_type_v2")


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


class Pickler(pickle.Pickler):
    def persistent_id(self, value):
        kind = type(value).__name__
        return ("storage", type(value), kind, "cpu", ELEMENTS, None) if kind in STORAGES else None


def tensor(kind, offset, shape, strides):
    return Call(TENSOR, STORAGES[kind](), offset, shape, strides, False, collections.OrderedDict())


state = collections.OrderedDict(
    plain=tensor("FloatStorage", 0, (3, 4), (4, 1)),
    strided=tensor("HalfStorage", 1, (2, 1, 3), (1, 0, 4)),
    parameter=Call(PARAMETER, tensor("DoubleStorage", 2, (5,), (1,)), True, {}),
    subclass=Call(SUBCLASS, TENSOR, TENSOR, tensor("FloatStorage", 4, (2,), (0,)).reduced[1], {}),
    counter=tensor("LongStorage", 0, (), ()),
)
checkpoint = {
    "state_dict": state,
    "python_2": Call(collections.OrderedDict, [["random", tensor("ByteStorage", 0, (9,), (1,))]]),
    7: [state["plain"], {1}, frozenset("a"), b"bytes", 0.5, -(2**70), argparse.Namespace(lr=None)],
}
checkpoint["itself"] = checkpoint

# The reader skips the check of a CRC that is 0, so the fuzzer's changes reach the pickle.
zipfile.crc32 = lambda *_: 0

for protocol in (2, 4, 5):
    stream = io.BytesIO()
    Pickler(stream, protocol).dump(checkpoint)
    before = b"".join(pickle.dumps(part, protocol) for part in (MAGIC, VERSION, {"little_endian": True}))
    after = pickle.dumps(list(ELEMENT_BYTES), protocol) + b"".join(
        struct.pack("<Q", ELEMENTS) + bytes(ELEMENTS * size) for size in ELEMENT_BYTES.values()
    )
    (out / f"older-{protocol}.pth").write_bytes(before + stream.getvalue() + after)
    with zipfile.ZipFile(out / f"zip-{protocol}.pth", "w") as archive:
        archive.writestr("archive/data.pkl", stream.getvalue())
        archive.writestr("archive/byteorder", "little")
        for kind, size in ELEMENT_BYTES.items():
            archive.writestr(f"archive/data/{kind}", bytes(ELEMENTS * size))
