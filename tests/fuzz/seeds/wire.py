"""Seeds for fuzz_wire: one small edit each, spread over the length of a simulated job."""

import sys
from pathlib import Path

LET_PASS, EDIT = 0, 4

for index, position in enumerate(range(0, 480, 12)):
    wait = bytes([255, LET_PASS, 0]) * (position // 256)
    edit = bytes([position % 256, EDIT, 2, 255 - index, index % 5])
    (Path(sys.argv[1]) / f"edit-{index}").write_bytes(bytes([index]) + wait + edit)
