"""Small PNG, TIFF and GIF files, written byte by byte, with features that Pillow does not write."""

import struct
import zlib

import numpy as np


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def exif(orientation):
    return b"II*\0" + struct.pack("<IHHHII", 8, 1, 0x112, 3, 1, orientation)


def png(samples, chunks=b""):
    """`samples` is uint8 or uint16 of shape (height, width, channels): grey or RGB, with or without alpha."""
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 8 * samples.itemsize, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in samples)
    body = png_chunk(b"IHDR", header) + chunks + png_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + body + png_chunk(b"IEND", b"")


def tiff(samples, order="<", planar=False, tile=None, tags=None):
    """The same samples in strips of three rows, or in tiles. `tags` maps numbers to lists of values."""
    height, width, channels = samples.shape
    across, down = (tile, tile) if tile else (width, 3)
    if tile:
        samples = np.pad(samples, ((0, -height % tile), (0, -width % tile), (0, 0)))
    stored = samples.astype(samples.dtype.newbyteorder(order))
    blocks = [
        plane[y : y + down, x : x + across].tobytes()
        for plane in (np.moveaxis(stored, 2, 0) if planar else [stored])
        for y in range(0, height, down)
        for x in range(0, width, across)
    ]
    sizes = [len(block) for block in blocks]
    *offsets, end = np.cumsum([8, *sizes]).tolist()
    fields = {256: [width], 257: [height], 258: [8 * samples.itemsize] * channels, 259: [1]}
    fields |= {262: [1 if channels < 3 else 2], 277: [channels], 284: [2 if planar else 1]}
    fields |= (
        {322: [tile], 323: [tile], 324: offsets, 325: sizes} if tile else {273: offsets, 278: [3], 279: sizes}
    )
    fields |= ({338: [2]} if channels in (2, 4) else {}) | (tags or {})
    entries, lists = b"", b""
    for tag, values in sorted(fields.items()):
        entries += struct.pack(
            order + "HHII", tag, 4, len(values), values[0] if len(values) == 1 else end + len(lists)
        )
        lists += struct.pack(f"{order}{len(values)}I", *values)
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, end + len(lists))
    return head + b"".join(blocks) + lists + struct.pack(order + "H", len(fields)) + entries + bytes(4)


def gif(indices, palette, screen=None, corner=(0, 0), transparent=None, interlaced=False):
    """One frame of indices into 128 colours. `screen` is (width, height) and `corner` (left, top)."""
    height, width = indices.shape
    if interlaced:
        indices = np.concatenate([indices[0::8], indices[4::8], indices[2::4], indices[1::2]])
    head = b"GIF89a" + struct.pack("<HHBBB", *(screen or (width, height)), 0x86, 0, 0) + palette.tobytes()
    if transparent is not None:
        head += b"\x21\xf9\x04\x01\0\0" + bytes([transparent, 0])
    frame = b"," + struct.pack("<HHHHBB", *corner, width, height, 0x40 * interlaced, 7)
    # Clearing the dictionary before each index keeps every code one byte long.
    codes = b"".join(bytes([2, 128, index]) for index in indices.ravel())
    return head + frame + codes + b"\x01\x81\0;"
