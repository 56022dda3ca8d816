"""What --data recognises. Each image is one flat grey, so a dump tells which image has which label."""

import gzip
import json
import os
import shutil
import struct
import tarfile

import numpy as np
import pytest

from harness import make_class_folders, make_idx, read_metrics, write_png
from harness.data_tools import check, class_counts, dump, grey_png, put, shades
from harness.formats import bmp, tar, tf_record
from harness.image_files import exif, png_chunk


@pytest.mark.parametrize("val", ["val", "valid", "validation", "test", "Val"])
def test_split_folders(belfry, val):
    put(belfry, {"d/train/a/1.png": 1, "d/train/b/2.png": 2, "d/train/c/3.png": 3, f"d/{val}/c/4.png": 4})
    assert shades(belfry, "d") == [(1, 0), (2, 1), (3, 2)]
    assert shades(belfry, "d/", split="val") == [(4, 2)]
    assert check(belfry, "d", val="none")["val"] == 0


def test_a_class_may_be_called_train(belfry):
    put(belfry, {"d/bus/1.png": 1, "d/train/2.png": 2})
    assert class_counts(belfry, "d") == [("bus", 1, 0), ("train", 1, 0)]


def test_litter_links_and_names(belfry):
    litter = [
        ".DS_Store",
        "a/._1.PNG",
        "__MACOSX/a/1.png",
        ".ipynb_checkpoints/1.png",
        "a/.ipynb_checkpoints/1.png",
    ]
    put(
        belfry,
        {f"d/{name}": 99 for name in litter} | {"d/a/Thumbs.db": "x", "d/a/notes": "BMW, and more words"},
    )
    latin = os.fsdecode(b"\xe9t\xe9")
    put(belfry, {"d/a/1.PNG": 1, "d/a/2": 2, "d/a/3 猫.JPEG": 3, "away/5.png": 5, f"d/{latin}/6.png": 6})
    (belfry.folder / "d/a/4.png").symlink_to("../../away/5.png")
    (belfry.folder / "d/b").symlink_to("../away")
    (belfry.folder / "d/a/loop").symlink_to("..")
    os.mkfifo(belfry.folder / "d/a/pipe.png")
    assert shades(belfry, "d") == [(1, 0), (2, 0), (3, 0), (5, 0), (5, 1), (6, 2)]
    assert len(class_counts(belfry, "d")) == 3


def test_classes_file_places_a_subset(belfry):
    put(belfry, {"d/n03/1.png": 1, "d/n01/2.png": 2, "d/great white/3.png": 3})
    put(belfry, {"names": "\ufeffn01 tench, Tinca\r\nn02 goldfish\r\n\r\ngreat white \r\nn03 hen\r\n"})
    assert shades(belfry, "d", classes="names") == [(3, 2), (2, 0), (1, 3)]


def test_a_folder_without_images_is_no_class(belfry):
    put(belfry, {"d/cat/1.png": 1, "d/runs/a/metrics.jsonl": "{}", "d/zebra/2.png": 2})
    assert class_counts(belfry, "d") == [("cat", 1, 0), ("zebra", 1, 0)]


def test_classes_file_reorders_or_renames(belfry):
    put(belfry, {"d/shard": records(0, 1, key="label"), "d/labels.txt": "cat\ndog\n"})
    put(belfry, {"reordered": "dog\ncat\n", "renamed": "Katze\nHund\n", "mixed": "Katze\ndog\n"})
    assert shades(belfry, "d", classes="reordered") == [(10, 1), (11, 0)]
    assert shades(belfry, "d", classes="renamed") == [(10, 0), (11, 1)]
    assert 'class "cat" is not among' in belfry.refused("data", "check", data="d", classes="mixed")


def test_weights_match_classes_by_name(belfry, tiny_data):
    run = belfry.train(model="resnet8", data=tiny_data, batch=16, towers=1, epochs=3, exif_orientation=True)
    for number, part in enumerate(["others", "some"] * 2):
        shutil.copytree(tiny_data / f"val/class-{number}", belfry.folder / part / f"class-{number}")
    weights, whole = run / "model.safetensors", read_metrics(run, "eval")[-1]
    result, others = (
        json.loads(belfry.run("eval", weights=weights, data=part, json=True).stdout)
        for part in ("some", "others")
    )
    assert result["correct1"] + others["correct1"] == whole["correct1"]
    assert (result["loss"] + others["loss"]) / 2 == pytest.approx(whole["loss"], rel=1e-4)

    # Stored upside down, with an eXIf chunk that says so.
    chunk = png_chunk(b"eXIf", exif(3))
    for path, image in zip(sorted(belfry.folder.glob("some/*/*")), dump(belfry, "some")[0], strict=True):
        write_png(path, image[::-1, ::-1])
        path.write_bytes(path.read_bytes()[:33] + chunk + path.read_bytes()[33:])
    assert json.loads(belfry.run("eval", weights=weights, data="some", json=True).stdout) == result


def test_numbers_name_numbered_folders(belfry):
    put(belfry, {"d/1/a.png": 1, "d/10/a.png": 2, "d/2/a.png": 3, "val.txt": "d/2/a.png 2\nd/10/a.png 10\n"})
    assert shades(belfry, "d", val="val.txt", split="val") == [(3, 2), (2, 1)]


def test_val_split_is_stratified_and_seeded(belfry):
    sizes = {"a": 20, "b": 10, "c": 5, "d": 1}
    put(
        belfry,
        {
            f"d/{name}/{i:02}.png": 30 * k + i
            for k, (name, size) in enumerate(sizes.items())
            for i in range(size)
        },
    )
    assert class_counts(belfry, "d", val_split=0.2) == [("a", 16, 4), ("b", 8, 2), ("c", 4, 1), ("d", 1, 0)]
    train, val = (shades(belfry, "d", val_split=0.2, split=split) for split in ("train", "val"))
    assert sorted(train + val) == shades(belfry, "d")
    assert val == shades(belfry, "d", val_split_fallback=0.2, split="val")
    assert val != shades(belfry, "d", val_split=0.2, split="val", seed=1)
    assert check(belfry, "d", val="d", val_split_fallback=0.2)["train"] == 36


def test_kaggle_imagenet(belfry):
    data = "k/ILSVRC/Data/CLS-LOC"
    put(
        belfry,
        {
            f"{data}/train/n00000001/a.JPEG": 1,
            f"{data}/train/n00000002/b.JPEG": 2,
            f"{data}/test/t_1.JPEG": 9,
        },
    )
    put(
        belfry,
        {f"{data}/val/val_1.JPEG": 3, f"{data}/val/val_2.JPEG": 4, "k/ILSVRC/Annotations/a.xml": "<a/>"},
    )
    solution = (
        "ImageId,PredictionString\nval_2,n00000001 1 2 3 4 n00000001 5 6 7 8 \nval_1,n00000002 1 2 3 4\n"
    )
    put(
        belfry, {"k/LOC_val_solution.csv": solution, "k/LOC_train_solution.csv": "ImageId,PredictionString\n"}
    )
    for path in ("k", "k/ILSVRC", data):
        assert shades(belfry, path, split="val") == [(4, 0), (3, 1)]
    assert shades(belfry, f"{data}/train", val="k/LOC_val_solution.csv", split="val") == [(4, 0), (3, 1)]


def test_kaggle_competition(belfry):
    put(belfry, {"k/train/0.jpg": 1, "k/train/1.jpg": 2, "k/test/0.jpg": 3, "k/test/1.jpg": 4})
    put(belfry, {"k/train.csv": "id,breed\n1,pug\n0,akita\n", "k/sample_submission.csv": "id,breed\n0,pug\n"})
    assert class_counts(belfry, "k") == [("akita", 1, 0), ("pug", 1, 0)]
    assert shades(belfry, "k") == [(2, 1), (1, 0)]


def test_tiny_imagenet(belfry):
    put(belfry, {"t/train/n1/images/a.JPEG": 1, "t/train/n1/n1_boxes.txt": "a.JPEG\t0\t0\t1\t1\n"})
    put(belfry, {"t/train/n2/images/b.JPEG": 2, "t/val/images/v.JPEG": 3, "t/test/images/w.JPEG": 4})
    put(belfry, {"t/val/val_annotations.txt": "v.JPEG\tn2\t0\t32\t44\t62\n"})
    assert shades(belfry, "t", split="val") == [(3, 1)]


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("d/val/labels.txt", "1.png b 1\n2.png a 0\n", False),
        ("d/val.txt", "1.png 1\n2.png 0\n", False),
        ("d/val.csv", "val/1.png,b\nval/2.png,a\n", False),
        ("d/imagenet_2012_validation_synset_labels.txt", "b\na\n", False),
        ("elsewhere/answers", "1.png b\n2.png a\n", True),
    ],
)
def test_flat_validation_folder(belfry, name, text, named):
    put(belfry, {"d/train/a/1.png": 1, "d/train/b/2.png": 2, "d/val/1.png": 3, "d/val/2.png": 4, name: text})
    assert shades(belfry, "d", split="val", val_labels=name if named else None) == [(3, 1), (4, 0)]


def records(*labels, key="image/class/label"):
    return b"".join(tf_record({"image/encoded": grey_png(10 + label), key: label}) for label in labels)


def test_tfrecord_labels_count_from_zero_or_one(belfry):
    put(belfry, {"one": records(2, 1), "zero": records(2, 0), "tfds": records(2, 1, key="label")})
    assert shades(belfry, "one") == [(12, 1), (11, 0)]
    assert shades(belfry, "one", first_label=0) == shades(belfry, "tfds") == [(12, 2), (11, 1)]
    assert shades(belfry, "zero", val="one", split="val") == [(12, 2), (11, 1)]
    assert shades(belfry, "tfds", first_label=1) == [(12, 1), (11, 0)]


def test_a_pattern_that_matches_a_pipe_is_refused(belfry):
    put(belfry, {"d/train-0.tfrecord": records(0)})
    os.mkfifo(belfry.folder / "d/train-1.tfrecord")
    assert "d/train-1.tfrecord, which is not a plain file" in belfry.refused(
        "data", "check", data="d/train-*"
    )


def test_labels_from_a_pipe_are_refused(belfry):
    put(belfry, {"d/1.png": 1, "d/2.png": 2})
    os.mkfifo(belfry.folder / "labels.txt")
    assert "labels.txt is not a plain file" in belfry.refused("data", "check", data="d", labels="labels.txt")


def test_classes_without_training_images_are_pointed_out(belfry):
    put(belfry, {"d/a.png": 1, "d/b.png": 2, "d/list.txt": "a.png 1\nb.png 3\n"})
    said = belfry.run("data", "check", data="d/list.txt").stderr
    assert '2 of the 4 classes have no training images, such as "0"; give --first-label 1' in said
    assert '4 classes: "1" (1), "3" (1), and 2 without images' in said


def test_shard_names_and_patterns(belfry):
    put(
        belfry, {f"d/train-{n:03}.tfrecord": records(n) for n in (8, 9)} | {"d/validation-0-of-1": records(9)}
    )
    put(belfry, {"d/train-010.tfrecord": gzip.compress(records(10)), "d/README.md": "words"})
    assert shades(belfry, "d") == shades(belfry, "d/train-*") == [(18, 7), (19, 8), (20, 9)]
    assert shades(belfry, "d/train-{009..010}.tfrecord") == [(19, 8), (20, 9)]
    assert shades(belfry, "d", split="val") == [(19, 8)]


def test_shard_index_is_cached_away_from_the_data(belfry):
    put(belfry, {"d/train.tfrecord": records(1, 2)})
    assert shades(belfry, "d") == [(11, 0), (12, 1)]
    (index,) = (belfry.scratch / "belfry").glob("*.index")
    written = index.stat().st_mtime_ns
    assert shades(belfry, "d") == [(11, 0), (12, 1)]
    assert index.stat().st_mtime_ns == written and os.listdir(belfry.folder / "d") == ["train.tfrecord"]
    index.write_bytes(b"\7" + index.read_bytes()[1:])
    assert shades(belfry, "d") == [(11, 0), (12, 1)]
    put(belfry, {"d/train.tfrecord": records(2, 1)})
    assert (
        shades(belfry, "d")
        == shades(belfry, "d", env={"XDG_CACHE_HOME": "d/train.tfrecord"})
        == [(12, 1), (11, 0)]
    )


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tar_members_in_any_order(belfry, form):
    deep = "folder." * 10 + "/" + "name" * 15
    members = [
        ("b.cls", b"0\n"),
        (f"{deep}.png", grey_png(1)),
        ("._b.png", b"x"),
        ("b.input.png", grey_png(2)),
    ]
    members += [("b.mask.png", grey_png(9)), (f"{deep}.json", b'{"label": 1}'), ("README", b"words")]
    put(belfry, {"d/0.tar": tar(members, form), "d/1.tgz": gzip.compress(tar(members, form))})
    assert shades(belfry, "d") == [(1, 1), (2, 0)] * 2


@pytest.mark.parametrize(
    ("train", "test", "coarse", "names"),
    [
        ("data_batch_1", "test_batch", b"", "batches.meta.txt"),
        ("train", "test", b"\7", "fine_label_names.txt"),
    ],
)
def test_cifar(belfry, train, test, coarse, names):
    planes = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)
    rows = [coarse + bytes([label]) + image.tobytes() for label, image in zip((1, 0, 1), planes, strict=True)]
    put(
        belfry,
        {
            f"d/cifar/{train}.bin": rows[0] + rows[1],
            f"d/cifar/{test}.bin": rows[2],
            f"d/cifar/{names}": "x\ny\n\n",
        },
    )
    images, labels = dump(belfry, "d")
    assert np.array_equal(images, planes[:2].transpose(0, 2, 3, 1)) and labels.tolist() == [1, 0]
    assert class_counts(belfry, "d/cifar") == [("x", 1, 0), ("y", 1, 1)]


def test_idx_plain_and_gzipped(belfry):
    folder = make_idx(belfry.folder / "d", train=8, val=4)
    expected = (
        np.fromfile(folder / "train-images-idx3-ubyte", np.uint8, offset=16).reshape(8, 8, 8, 1).repeat(3, 3)
    )
    plain = list(folder.iterdir())
    put(belfry, {f"{path}.gz": gzip.compress(path.read_bytes()) for path in plain})
    for path in plain:
        path.unlink()
        images, labels = dump(belfry, "d")
        assert np.array_equal(images, expected) and labels.tolist() == [0, 1, 2, 3] * 2
    assert check(belfry, "d")["val"] == 4


def test_rare_bitmaps(belfry):
    palette = b"".join(bytes([10 * i] * 3 + [0]) for i in range(8))
    runs8 = bytes([3, 1, 0, 0, 0, 3, 2, 3, 4, 0, 0, 0, 0, 2, 1, 0, 1, 5, 0, 1])
    runs4 = bytes([3, 0x11, 0, 0, 0, 3, 0x23, 0x40, 0, 0, 3, 0x05, 0, 1])
    top_down = bytes([0x05, 0, 0, 0, 0x23, 0x40, 0, 0, 0x11, 0x10, 0, 0])
    files = [
        bmp(3, 3, 8, 1, palette, runs8),
        bmp(3, 3, 4, 2, palette, runs4),
        bmp(3, -3, 4, 0, palette, top_down),
    ]
    files.append(
        bmp(
            3,
            3,
            16,
            3,
            struct.pack("<III", 0xF800, 0x7E0, 0x1F),
            struct.pack("<4H", 0xF800, 0x7E0, 0x1F, 0) * 3,
        )
    )
    put(belfry, {f"d/a/{i}.bmp": data for i, data in enumerate(files)})
    images, _ = dump(belfry, "d")
    assert images[:3, :, :, 0].tolist() == [[[0, 50, 0], [20, 30, 40], [10, 10, 10]]] * 3
    assert images[3, 0].tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 255]]


def test_fingerprint_follows_the_data_not_its_place(belfry):
    for name in ("a", "b"):
        make_class_folders(belfry.folder / name, train=2, val=1)
    assert check(belfry, "a")["fingerprint"] == check(belfry, belfry.folder / "b")["fingerprint"]
    write_png(belfry.folder / "b/train/class-0/00000.png", np.zeros((8, 8, 3), np.uint8))
    assert check(belfry, "a")["fingerprint"] != check(belfry, "b")["fingerprint"]


def test_real_containers(belfry, real_data):
    fruit = ["Apple", "Banana", "Grape", "Orange", "Watermelon"]
    assert class_counts(belfry, real_data / "tfrecord-imagenet-style") == [(name, 75, 25) for name in fruit]
    tfds = check(belfry, real_data / "tfrecord-tfds")
    assert (tfds["train"], tfds["val"], tfds["classes"][9]["name"]) == (128, 128, "truck")
    with tarfile.open(real_data / "webdataset/sample.tgz") as archive:
        labels = [
            int(archive.extractfile(member).read()) for member in archive if member.name.endswith(".cls")
        ]
    assert dump(belfry, real_data / "webdataset")[1].tolist() == labels
    flat = real_data / "imagenet-val-flat"
    indices = [int(line.split()[2]) for line in (flat / "labels.txt").read_text().splitlines()]
    for classes in (None, real_data / "imagenet-classes.txt"):
        assert dump(belfry, flat, classes=classes, image_size=8)[1].tolist() == indices


def test_preview(belfry, tiny_data):
    process = belfry.run("data", "preview", data=tiny_data, out="sheet.png", count=4, split="val", json=True)
    assert json.loads(process.stdout) == {"columns": 2, "labels": [f"class-{i}" for i in range(4)]}
    put(belfry, {"sheet.txt": "sheet.png 0\n"})
    sheet, images = dump(belfry, "sheet.txt")[0][0], dump(belfry, tiny_data, split="val")[0]
    assert np.array_equal(sheet[:8, 10:], images[7]) and np.array_equal(sheet[10:, 10:], images[21])


@pytest.mark.parametrize("options", [{"cache": "1M"}, {"local_sockets": False}])
def test_bench_feeder(belfry, tiny_data, options):
    result = json.loads(
        belfry.run("bench", "feeder", data=tiny_data, seconds=0.05, json=True, **options).stdout
    )
    assert result["images"] >= 32 and result["image_size"] == 8
    assert result["images_per_s"] == pytest.approx(result["images"] / result["seconds"], rel=0.02)
