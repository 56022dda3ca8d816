"""Data that is missing, mislabelled or damaged."""

import gzip
import shutil
import struct

import pytest

from harness import assert_same_tensors, read_metrics
from harness.data_tools import check, dump, grey_png, put, shades
from harness.formats import tar, tf_record
from harness.image_files import png_chunk

RECORD = tf_record({"image": grey_png(1), "label": 0})
TAR = tar([("a.png", grey_png(1)), ("a.cls", b"0")])
IDX_IMAGES, IDX_LABELS = (
    struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8),
    struct.pack(">2I", 0x801, 2) + bytes(2),
)
TRAIN = {"d/train/a/1.png": 1, "d/train/b/2.png": 2}
REFUSALS = {
    "d does not exist": {},
    "d is empty; give a folder of class folders": {"d/.DS_Store": "x"},
    "2 other file(s) and 0 folder(s), such as a.parquet, b.h5": {"d/a.parquet": "PAR1", "d/b.h5": "HDF"},
    "0 other file(s) and 2 folder(s)": {"d/a/.keep": "", "d/b/.keep": ""},
    "d holds images but no labels": {"d/1.png": 1, "d/2.png": 2},
    "d/val holds images but no labels": TRAIN | {"d/val/1.png": 1},
    "has 1 labels for the 2 images": {"d/1.png": 1, "d/2.png": 2, "d/labels.txt": "cat\n"},
    "the devkit's own order": {"d/1.png": 1, "d/ILSVRC2012_validation_ground_truth.txt": "490\n"},
    'd/val/c: class "c" is not among the 2': TRAIN | {"d/val/c/1.png": 1},
    "val.txt line 1: label 2 is out of range for 2": TRAIN | {"d/val/1.png": 1, "d/val.txt": "1.png 2\n"},
    "Python pickles": {"d/data_batch_1": b"\x80\2}"},
    "no whole number of CIFAR": {"d/data_batch_1.bin": bytes(4000)},
    "cut short after 1 of 2 images": {"d/images-idx3": IDX_IMAGES[:-1], "d/labels-idx1": IDX_LABELS},
    "has 1 labels for 2 images": {"d/images-idx3": IDX_IMAGES, "d/labels-idx1": IDX_LABELS[:-1]},
    "put labels-idx1 beside it": {"d/images-idx3": IDX_IMAGES},
    "images-idx3.gz is cut short": {
        "d/images-idx3.gz": gzip.compress(IDX_IMAGES)[:-6],
        "d/labels-idx1": IDX_LABELS,
    },
    "d/shard is cut short": {"d/shard": RECORD + RECORD[:-3]},
    f"d/shard is corrupt at byte {len(RECORD)}": {"d/shard": RECORD + b"\1" + RECORD[1:]},
    "d/train-1-of-2 is empty": {"d/train-0-of-2": RECORD, "d/train-1-of-2": b""},
    "has no label; write the feature": {"d/shard": tf_record({"image": b"x"})},
    "d/a.tar is cut short": {"d/a.tar": TAR[:540]},
    "no .cls or .json label for cat/a.png": {"d/a.tar": tar([("cat/a.png", b"x")])},
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals(belfry, words):
    put(belfry, REFUSALS[words])
    assert words in belfry.refused("data", "check", data="d")


def huge_png():
    header = struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    return grey_png(0)[:8] + png_chunk(b"IHDR", header) + grey_png(0)[33:]


def test_check_names_each_fault(belfry):
    faults = {
        "empty.jpg": (b"", "empty"),
        "page.jpg": (b"<html>404</html>", "not a JPEG, PNG, WebP, BMP, GIF, TIFF, HEIC or AVIF"),
        "cut.png": (grey_png(1)[:45], "ends early"),
        "cut.jpg": (b"\xff\xd8\xff\xe0\0\x10JFIF", "JPEG cannot be decoded"),
        "phone.HEIC": (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC cannot be decoded"),
        "web.jpg": (b"\0\0\0\x18ftypavif" + bytes(20), "AVIF cannot be decoded"),
        "cut.gif": (b"GIF89a\2\0\2\0", "GIF is cut short"),
        "cut.tif": (b"II*\0\x08\0\0\0\5", "TIFF cannot be decoded"),
        "new.jxl": (b"\xff\x0a" + bytes(20), "JPEG XL is not supported"),
        "huge.png": (huge_png(), "60000 x 60000 pixels are more than --max-pixels"),
    }
    put(belfry, {f"d/a/{name}": data for name, (data, _) in faults.items()} | {"d/b/good.png": 1})
    (belfry.folder / "d/a/link.png").symlink_to("nowhere")
    report = check(belfry, "d", status=1, layout="folders")  # Several files are called "cut".
    causes = {row["file"]: row["cause"] for row in report["damaged"]}
    assert "link to nothing" in causes.pop("d/a/link.png")
    assert len(causes) == len(faults)
    for name, (_, words) in faults.items():
        assert words in causes[f"d/a/{name}"]


def test_a_record_that_fails_its_crc_is_one_damaged_image(belfry):
    put(belfry, {"shard": RECORD + RECORD[:40] + b"?" + RECORD[41:] + RECORD})
    assert shades(belfry, "shard") == [(1, 0), (0, -2), (1, 0)]
    assert [row["cause"] for row in check(belfry, "shard", status=1)["damaged"]] == [
        "the record fails its CRC"
    ]


def test_training_goes_on_past_damage_up_to_a_limit(belfry, tiny_data):
    data = shutil.copytree(tiny_data, belfry.folder / "d")
    put(
        belfry,
        {"d/train/class-0/00000.png": b"", "d/train/class-1/bad.jpg": b"?", "d/val/class-0/00001.png": b"!"},
    )
    job = {"model": "resnet8", "data": data, "batch": 48, "towers": 2, "epochs": 3, "device": "cpu"}
    log = belfry.run("train", **job, dir="one").stderr
    assert [log.count(name) for name in ("class-0/00000.png", "bad.jpg", "class-0/00001.png")] == [1, 1, 1]
    assert [(row["samples"], row["damaged"]) for row in read_metrics(belfry.folder / "one", "eval")] == [
        (27, 1)
    ] * 3
    assert_same_tensors(belfry.folder / "one", belfry.train("two", **job, feeders=2, cache="1M"))
    assert "raise --max-damaged from 1" in belfry.refused("train", **job, dir="three", max_damaged=1)


def test_a_dump_takes_the_limit_that_its_refusal_names(belfry):
    put(belfry, {f"d/{'ab'[i % 2]}/{i}.png": 50 + i if i < 12 else b"?" for i in range(24)})
    refusal = belfry.refused("data", "dump", data="d", augment="flip", out="dump.npz")
    assert "raise --max-damaged from 10" in refusal
    images, _ = dump(belfry, "d", augment="flip", max_damaged=12)
    assert len(images) == 24
    assert set(images.flat) == set(range(50, 62))
