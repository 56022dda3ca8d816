"""Layouts like those of public data sets: each is read rightly, or refused with flags that lead to that."""

import json
import unicodedata

import pytest

from harness import Cluster, endless_job
from harness.data_readings import (
    ALL,
    AMBIGUOUS,
    READ,
    REFUSED,
    VAL,
    WITHOUT_VAL,
    images,
    labelled,
    records,
    table,
)
from harness.data_tools import check, class_counts, follow_advice, grey_png, put, put_data, shades
from harness.formats import tar, tf_record
from harness.runs import FIRST_DEFAULTS, as_first_released, assert_same_tensors


@pytest.mark.parametrize("name", READ)
def test_a_sole_reading_is_taken(belfry, name):
    files, counts = READ[name]
    put_data(belfry, files)
    assert class_counts(belfry, "d") == counts


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_the_offered_flags_lead_to_each_reading(belfry, name):
    files, choices, counts = AMBIGUOUS[name]
    put_data(belfry, files)
    options = follow_advice(belfry, "d", choices)
    assert class_counts(belfry, **options) == counts


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("two splits among other folders", {"val_name": "box_test"}, 3),
        # The masks are half of the images, so a second refusal asks for the layout.
        ("masks in each class", {"val_name": "images", "layout": "folders"}, 6),
    ],
)
def test_data_that_is_only_scored_is_offered_a_flag_that_applies_to_it(belfry, name, options, count):
    put_data(belfry, AMBIGUOUS[name][0])
    put(belfry, {f"other/{c}/{i}.png": 100 + 10 * k + i for k, c in enumerate("abc") for i in range(2)})
    run = belfry.train("run", model="resnet8", data="other", batch=2, steps=1, image_size=8)
    for refusal in (
        belfry.refused("eval", weights=run, data="d"),
        belfry.refused("data", "check", data="other", val="d"),
    ):
        assert f"`--val-name {options['val_name']}`" in refusal
        assert "--train-name" not in refusal
    assert f"on {count} images" in belfry.run("eval", weights=run, data="d", **options).stdout
    assert check(belfry, "other", val="d", **options)["val"] == count


@pytest.mark.parametrize(("words", "files"), REFUSED)
def test_refusals(belfry, words, files):
    put_data(belfry, files)
    assert words in belfry.refused("data", "check", data="d")


@pytest.mark.parametrize("flag", [{"layout": "tables"}, {"label_column": "dx"}, {"split_column": "fold"}])
def test_flags_for_a_table_need_one(belfry, flag):
    put_data(belfry, images("{c}/{i}.png"))
    assert "the flags speak of a table" in belfry.refused("data", "check", data="d", **flag)


def test_a_table_by_itself_is_checked_against_its_paths(belfry):
    tables = {
        name: table("file,kind", "{c}/x/{i}.png," + cell)
        for name, cell in [("a.csv", "{odd}"), ("b.csv", "{c}")]
    }
    put_data(belfry, images("{c}/x/{i}.png") | tables)
    assert "`--label-column kind`" in belfry.refused("data", "check", data="d/a.csv")
    assert class_counts(belfry, "d/b.csv") == WITHOUT_VAL


def test_splits_in_the_paths_of_a_list(belfry):
    paths = ["train/test_tube/0.png", "train/bus/1.png", "val/train/2.png"]
    put_data(belfry, dict.fromkeys(paths, 0) | {"all.txt": "{} a\n{} b\n{} a\n".format(*paths)})
    assert "`--split-column 1`" in belfry.refused("data", "check", data="d/all.txt")
    assert class_counts(belfry, "d/all.txt", split_column=1) == [("a", 1, 1), ("b", 1, 0)]


LISTED = images("{c}/{i}.png", ALL)
OF_FIRST_RELEASE = {
    "splits inside classes": images("{c}/train/{i}.png") | images("{c}/test/{i}.png", VAL, 6),
    "a table against the folders": LISTED | {"credits.csv": table("file,author", "{c}/{i}.png,p{odd}")},
    "a test list": LISTED | {"test.txt": table("", "{c}/{i}.png {c}", VAL, 6)},
    "a split column": images("{i}.png", ALL)
    | {"all.csv": table("file,label,split", "{i}.png,{c},{split}", ALL)},
}


@pytest.mark.parametrize("name", OF_FIRST_RELEASE)
def test_data_is_read_as_a_run_of_the_first_release_began(belfry, name):
    put_data(belfry, OF_FIRST_RELEASE[name])
    counts = class_counts(belfry, "d", layout="likeliest", split_column="none")
    assert counts == [("a", 2, 0), ("b", 3, 0), ("c", 4, 0)]


def test_validate_is_no_split_for_a_run_of_the_first_release(belfry):
    put_data(belfry, READ["a folder called validate"][0])
    counts = class_counts(belfry, "d", layout="likeliest", split_column="none")
    assert counts == [("a", 1, 1), ("b", 2, 0), ("c", 3, 0)]


def test_a_run_of_the_first_release_keeps_its_reading(belfry):
    put_data(belfry, OF_FIRST_RELEASE["splits inside classes"])
    job = {"data": "d", "model": "resnet8", "batch": 2, "towers": 1, "steps": 2, "device": "cpu"}
    first = FIRST_DEFAULTS | {"layout": "likeliest", "plain_classes": True}
    belfry.run("train", dir="whole", checkpoint_steps=1, **job, **first)
    put(
        belfry,
        {"run/checkpoint-1.safetensors": (belfry.folder / "whole/checkpoint-1.safetensors").read_bytes()},
    )
    as_first_released(belfry.folder / "run/checkpoint-1.safetensors")
    assert "resuming after step 1" in belfry.run("train", dir="run", **job).stderr
    assert_same_tensors(belfry.folder / "run", belfry.folder / "whole")


def test_names_of_splits_compare_in_one_unicode_form(belfry):
    composed, decomposed = (unicodedata.normalize(form, "été") for form in ("NFC", "NFD"))
    put_data(belfry, labelled(f"a,{composed}", f"b,{decomposed}", "b,hiver", header="file,label,split"))
    assert class_counts(belfry, "d", train_name=decomposed) == [("a", 1, 0), ("b", 1, 0)]


def test_a_no_break_space_in_a_class_file(belfry):
    put_data(belfry, labelled("tabby cat", "pug") | {"names.txt": "tabby\xa0cat\npug\n"})
    assert class_counts(belfry, "d", classes="d/names.txt") == [("tabby cat", 1, 0), ("pug", 1, 0)]


def test_names_that_share_words_are_single_labels(belfry):
    names = ["apple", "banana", "rotten apple", "rotten banana", "A", "a"]
    put_data(belfry, labelled(*names))
    assert [row[0] for row in class_counts(belfry, "d")] == sorted(names)


@pytest.mark.parametrize(
    "text", ["0.png train\n1.png train\n2.png bus\n", "id,train,bus\n0,1,0\n1,1,0\n2,0,1\n"]
)
def test_a_class_in_a_table_may_be_called_train(belfry, text):
    put_data(belfry, images("{i}.png", VAL) | {"list.txt": text})
    assert class_counts(belfry, "d") == [("bus", 1, 0), ("train", 2, 0)]


def test_row_numbers_are_no_paths_or_labels(belfry):
    put_data(belfry, images("train/{i}.png", VAL) | {"train.csv": ",id,label\n0,2,a\n1,0,b\n2,1,c\n"})
    assert shades(belfry, "d") == [(2, 0), (0, 1), (1, 2)]
    put(belfry, images("e/{c}/{i}.png") | {"e/images.txt": table("", "{i} {c}/{i}.png")})
    assert class_counts(belfry, "e/images.txt") == WITHOUT_VAL


def test_columns_and_splits_can_be_stated(belfry):
    rows = table("file,age,a,b,c,fold", "{i}.png,4{i},{hot},f{n}")
    put_data(belfry, images("{i}.png") | {"all.csv": rows})
    flags = {"label_column": "a,b,c", "split_column": "6", "train_name": "f0,f2"}
    assert class_counts(belfry, "d/all.csv", **flags) == [("a", 1, 0), ("c", 3, 0)]
    assert "each of the splits" in belfry.refused(
        "data", "check", data="d", **flags | {"train_name": "f0,f7"}
    )
    assert "no split called f7" in belfry.refused("data", "check", data="d", val_name="f7", **flags)


def test_a_stated_split_may_share_its_name_with_a_class(belfry):
    put_data(
        belfry, {"train/bus/0.png": 0, "train/train/1.png": 1, "val/bus/2.png": 2, "test/train/3.png": 3}
    )
    assert class_counts(belfry, "d", train_name="train", val_name="test") == [("bus", 1, 0), ("train", 1, 1)]


def test_names_compare_in_one_unicode_form(belfry):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    put_data(belfry, {f"train/{decomposed}/0.png": 0, "train/tea/1.png": 1, f"val/{composed}/2.png": 2})
    assert class_counts(belfry, "d") == [(decomposed, 1, 1), ("tea", 1, 0)]
    put(belfry, {"list.txt": f"d/train/{composed}/0.png x\nd/val/{decomposed}/2.png y\n"})
    assert shades(belfry, "list.txt", split_column="none") == [(0, 0), (2, 1)]


@pytest.mark.parametrize("text", ["0:a\n1:b\n2:c\n", "ClassId,Name\n2,c\n0,a\n1,b\n", "a\t1\nb\t2\nc\t3\n"])
def test_numbered_class_files(belfry, text):
    put_data(belfry, labelled(*"011222") | {"classes.txt": text})
    assert class_counts(belfry, "d") == WITHOUT_VAL
    assert class_counts(belfry, "d", plain_classes=True)[0][0] == text.split("\n")[0]


@pytest.mark.parametrize(
    "text", ["class\na\nb\nc\n", "0,a\n2,b\n5,c\n", '["a", "b", "c"]', "id,name,rgb\n0,a,f\n"]
)
def test_class_files_that_would_shift_the_names(belfry, text):
    put_data(belfry, labelled(*"012") | {"classes.txt": text})
    assert "--plain-classes" in belfry.refused("data", "check", data="d")


def test_the_image_of_a_webdataset_sample(belfry):
    members = [("0.depth.png", grey_png(9)), ("0.png", grey_png(1)), ("0.cls", b"0")]
    members += [("1.mask.png", grey_png(9)), ("1.input.png", grey_png(2)), ("1.output.cls", b"1")]
    put_data(belfry, {"0.tar": tar(members)})
    assert shades(belfry, "d") == [(1, 0), (2, 1)]


def test_a_record_whose_length_looks_like_gzip(belfry):
    def record(padding):
        return tf_record({"image": grey_png(1), "label": 0, "padding": bytes(padding)})

    first = record(30000 + 0x8B1F + 16 - len(record(30000)))
    assert first.startswith(b"\x1f\x8b")
    put_data(belfry, {"train.tfrecord": first + records(1)})
    assert check(belfry, "d")["train"] == 2


def test_commands_say_what_they_understood(belfry):
    files, _ = READ["a split column"]
    put_data(belfry, files | {"logo.png": 0})
    source = (
        "d/all.csv, with paths in column path from d/images, labels in column animal, splits in column set"
    )
    training, validation = f"training: 6 images from {source}", f"test: 3 images from {source}"
    rest = ['3 classes: "a" (1), "b" (2), "c" (3)', "left out: 1 of the 10 images, such as d/logo.png"]
    job = {"model": "resnet8", "batch": 2, "towers": 1, "steps": 1, "device": "cpu", "dir": "run"}
    for log in (belfry.run("data", "check", data="d").stderr, belfry.run("train", data="d", **job).stderr):
        assert [log.count(line) for line in (training, validation, *rest)] == [1] * 4
    process = belfry.run("eval", data="d", weights="run", json=True)
    assert validation in process.stderr and json.loads(process.stdout)["samples"] == 3


def test_the_chief_repeats_the_feeders_reading(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data)).start()
    cluster.train_on(1)
    assert f"from class folders in {tiny_data}/train" in cluster["chief"].stderr


def test_training_refuses_one_class(belfry):
    put_data(belfry, images("{c}/{i}.png", "aaaa"))
    assert "all of one class" in belfry.refused("train", data="d", model="resnet8", batch=2, steps=1)


def test_a_numbered_class_with_a_word_for_parts_is_a_class(belfry):
    put_data(belfry, images("011.Russian_Blue/{i}.png") | images("012.Scottish_Fold/{i}.png", VAL, 6))
    process = belfry.run("data", "check", data="d")
    assert '"012.Scottish_Fold" (3)' in process.stdout + process.stderr
