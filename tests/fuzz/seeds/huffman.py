"""Copies the image fuzzer's JPEG files into the folder that it is given."""

import shutil
import sys
from pathlib import Path

for path in Path(__file__).with_name("image").glob("*.jpg"):
    shutil.copy(path, sys.argv[1])
