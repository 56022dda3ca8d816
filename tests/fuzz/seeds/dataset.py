"""First inputs for fuzz_dataset.c: its choice of format, then a small valid file."""

import gzip
import struct
import sys
import tarfile
import zlib
from pathlib import Path

from harness.formats import bmp, tar, tf_example, tf_record

LIST, LABEL_FILE, JSON_LIST, CLASS_FILE, ANY_FILE, EXAMPLE, TAR, IDX, CIFAR = range(9)
IMAGE = bmp(1, 1, 24, 0, b"", b"rgb\0")
IMAGENET = {
    "image/encoded": IMAGE,
    "image/class/label": 2,
    "image/class/synset": b"n1",
    "image/filename": b"a",
}
MEMBERS = [
    ("x" * 101 + ".bmp", IMAGE),
    ("x" * 101 + ".cls", b"3"),
    ("b.bmp", IMAGE),
    ("b.json", b'{"label":1}'),
]

SEEDS = [
    (LIST, b"flat/a.jpg 0\nflat/b c.png 1\n"),
    (LIST, b'\xef\xbb\xbftitle\r\n,path,label\r\n0,"flat/a.jpg","x, ""y"""\r\n1,flat\\b c.png,2.0\r\n'),
    (LABEL_FILE, b"a.jpg n01440764 0\n1.JPEG n01443537 1\n"),
    (LABEL_FILE, b"ImageId,PredictionString\n1,n01440764 1 2 3 4\n"),
    (LABEL_FILE, "a.jpg\té\n1.JPEG\t😀\n".encode("utf-16")),
    (LABEL_FILE, b"cat\ndog\ncat\n"),
    (LABEL_FILE, b"# comment\n3 b c.png\n"),
    (LIST, b'id,a,b,split,note\nflat/a,1,0,train,"x\ny"\nflat/1,0,1,test,\n'),
    (LIST, b"classes/cat/a\nclasses/n01440764/b\n"),
    (LIST, b"flat/a.jpg 0 1 0\nflat/1.JPEG 1 0 0\n"),
    (LABEL_FILE, b"file,tags,is_valid\na.jpg,x,False\n1.JPEG,x|y,True\n"),
    (JSON_LIST, b'{"file_name": "flat/a.jpg", "label": [1]}\n{"label": 0, "file_name": "flat/1.JPEG"}\n'),
    (CLASS_FILE, b"id,name\n1,cat\n0,n01440764\n"),
    (ANY_FILE, zlib.compress(tf_record({"image": IMAGE, "label": [0, 1, 0]}))),
    (CLASS_FILE, b"n01440764 tench, Tinca\n1: cat\n"),
    (ANY_FILE, tf_record(IMAGENET) + tf_record({"image": IMAGE, "label": 0})),
    (ANY_FILE, gzip.compress(tf_record(IMAGENET), mtime=0)),
    (EXAMPLE, tf_example(IMAGENET)),
    (TAR, tar(MEMBERS, tarfile.GNU_FORMAT).rstrip(b"\0") + bytes(512)),
    (TAR, tar(MEMBERS[:2], tarfile.PAX_FORMAT)[:4096]),
    (IDX, struct.pack(">II4B4I", 0x801, 4, 0, 1, 1, 2, 0x803, 4, 2, 2) + bytes(16)),
    (IDX, struct.pack(">II4B5I", 0x801, 4, 0, 1, 1, 2, 0x804, 4, 1, 2, 3) + bytes(24)),
    (CIFAR, b"\1\2\3"),
]

for number, (choice, data) in enumerate(SEEDS):
    Path(sys.argv[1], f"seed-{number}").write_bytes(bytes([choice]) + data)
