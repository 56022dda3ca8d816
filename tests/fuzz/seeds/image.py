"""Bitmaps for fuzz_image.c. The files in image/ are a colour ramp, saved by Pillow in the other formats."""

import struct
import sys
from pathlib import Path

from harness.formats import bmp

PALETTE = bytes(range(64))
SEEDS = [
    bmp(3, 2, 24, 0, b"", bytes(range(24))),
    bmp(3, -2, 4, 0, PALETTE, bytes(range(8))),
    bmp(2, 2, 16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F), bytes(range(8))),
    bmp(5, 3, 8, 1, PALETTE, bytes([2, 1, 0, 3, 1, 2, 3, 0, 0, 0, 0, 2, 1, 1, 2, 4, 0, 1])),
    bmp(5, 2, 4, 2, PALETTE, bytes([5, 0x12, 0, 0, 0, 3, 0x34, 0x50, 0, 1])),
]

for number, data in enumerate(SEEDS):
    Path(sys.argv[1], f"seed-{number}.bmp").write_bytes(data)
