"""Seeds for fuzz_image.c. The files in image/ are a colour ramp, saved by Pillow in the other formats."""

import struct
import sys
from pathlib import Path

import numpy as np

from harness.formats import bmp
from harness.image_files import png, tiff

PALETTE = bytes(range(64))
DEEP = np.arange(0, 4000, 50, dtype=np.uint16).reshape(4, 5, 4)
SEEDS = [
    png(DEEP),
    tiff(DEEP, ">", planar=True),
    tiff(DEEP[..., :2].astype(np.uint8), tile=16),
    bmp(2, 2, 16, 6, struct.pack("<IIII", 0xF00, 0xF0, 0xF, 0xF000), bytes(range(40, 48))),
    bmp(3, 2, 24, 0, b"", bytes(range(24))),
    bmp(3, -2, 4, 0, PALETTE, bytes(range(8))),
    bmp(2, 2, 16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F), bytes(range(8))),
    bmp(5, 3, 8, 1, PALETTE, bytes([2, 1, 0, 3, 1, 2, 3, 0, 0, 0, 0, 2, 1, 1, 2, 4, 0, 1])),
    bmp(5, 2, 4, 2, PALETTE, bytes([5, 0x12, 0, 0, 0, 3, 0x34, 0x50, 0, 1])),
]

for number, data in enumerate(SEEDS):
    Path(sys.argv[1], f"seed-{number}").write_bytes(data)
