"""Data files written from their specifications, for tests that run without the formats' own tools."""

import ctypes
import io
import struct
import tarfile


def _varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def tf_example(features):
    """A tf.Example from a dictionary of bytes, integers and lists of integers."""

    def feature(value):
        if isinstance(value, bytes):
            return _field(1, _field(1, value))
        return _field(3, _field(1, b"".join(map(_varint, value if isinstance(value, list) else [value]))))

    entries = (_field(1, key.encode()) + _field(2, feature(value)) for key, value in features.items())
    return _field(1, b"".join(_field(1, entry) for entry in entries))


def _masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tf_record(features):
    example = tf_example(features)
    length = struct.pack("<Q", len(example))
    return length + _masked_crc(length) + example + _masked_crc(example)


def tar(members, form=tarfile.USTAR_FORMAT):
    """An archive of (name, bytes) pairs."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=form) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def bmp(width, height, bits, compression, table, rows):
    """`table` is the palette or the colour masks."""
    start = 54 + len(table)
    header = struct.pack("<IiiHHIIiiII", 40, width, height, 1, bits, compression, len(rows), 0, 0, 0, 0)
    return b"BM" + struct.pack("<III", start + len(rows), 0, start) + header + table + rows


def xxh3(data, seed=0):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    function.restype, function.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    return function(data, len(data), seed % 2**64)
