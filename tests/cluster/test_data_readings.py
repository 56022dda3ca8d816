"""Layouts like those of public data sets: each is read rightly, or refused with flags that lead to that."""

import json
import re
import shlex
import unicodedata
import zlib

import pytest

from harness import Cluster, endless_job
from harness.data_tools import check, class_counts, grey_png, put, shades
from harness.formats import tar, tf_record
from harness.runs import FIRST_DEFAULTS, as_first_released, assert_same_tensors

TRAIN, VAL = "abbccc", "abc"
ALL = TRAIN + VAL
WITH_VAL = [("a", 1, 1), ("b", 2, 1), ("c", 3, 1)]
WITHOUT_VAL = [("a", 1, 0), ("b", 2, 0), ("c", 3, 0)]


def images(pattern, classes=TRAIN, first=0):
    """An image for each letter of `classes`. The pattern may use {i}, its class {c}, and {odd}."""
    return {pattern.format(i=i, c=c, odd=i % 2): i for i, c in enumerate(classes, first)}


def table(header, pattern, classes=TRAIN, first=0):
    """As `images`, with also the class's number {n}, one-hot cells {hot}, and the {split} of a row of ALL."""
    rows = (
        pattern.format(
            i=i,
            c=c,
            odd=i % 2,
            n=VAL.index(c),
            hot=",".join(str(int(c == other)) for other in VAL),
            split="train" if i < len(TRAIN) else "test",
            held=i >= len(TRAIN),
        )
        for i, c in enumerate(classes, first)
    )
    return "".join(f"{line}\n" for line in [header, *rows] if line)


def records(*labels):
    return b"".join(tf_record({"image": grey_png(i), "label": label}) for i, label in enumerate(labels))


def put_data(belfry, files):
    put(belfry, {f"d/{name}": content for name, content in files.items()})


NAMES = {"classes.txt": "a\nb\nc\n"}
READ = {
    "words around split names": (
        images("seg_train/seg_train/{c}/{i}.png") | images("seg_test/seg_test/{c}/{i}.png", VAL),
        WITH_VAL,
    ),
    "dev": (images("train/{c}/{i}.png") | images("dev/{c}/{i}.png", VAL), WITH_VAL),
    "a folder called validate": (
        images("train/{c}/{i}.png") | images("validate/{c}/{i}.png", VAL, 6) | {"test/a/9.png": 9},
        WITH_VAL,
    ),
    "a table called validate": (
        images("x{i}.png", ALL)
        | {"train.txt": table("", "x{i}.png {c}"), "validate.txt": table("", "x{i}.png {c}", VAL, 6)},
        WITH_VAL,
    ),
    "rows called validate": (
        images("{i}.png", ALL)
        | {"all.csv": table("file,label,set", "{i}.png,{c},{split}", ALL).replace("test", "validate")},
        WITH_VAL,
    ),
    "splits inside classes": (images("{c}/train/{i}.png") | images("{c}/test/{i}.png", VAL), WITH_VAL),
    "splits inside a split": (
        images("train/train/{c}/{i}.png") | images("train/val/{c}/{i}.png", VAL) | {"test/0.png": 0},
        WITH_VAL,
    ),
    "a cover picture": (images("photos/{c}/{i}.png") | {"cover.png": 9}, WITHOUT_VAL),
    "paths alone": (
        images("images/{c}/{i}.jpg", ALL)
        | {"meta/train.txt": table("", "{c}/{i}"), "meta/test.txt": table("", "{c}/{i}", VAL, 6)},
        WITH_VAL,
    ),
    "a split column": (
        images("images/{i}.png", ALL) | {"all.csv": table("path,animal,set", "{i}.png,{c},{split}", ALL)},
        WITH_VAL,
    ),
    "a split column over class folders": (
        images("{c}/{i}.png", ALL) | {"all.csv": table("name,is_valid", "{c}/{i}.png,{held}", ALL)},
        WITH_VAL,
    ),
    "a split after blanks": (
        images("{i}.png", ALL) | {"all.txt": table("", "{i}.png {c} {split}", ALL)},
        WITH_VAL,
    ),
    "one table for two split folders": (
        images("train/{i}.png")
        | images("val/{i}.png", VAL)
        | {"labels.csv": table("", "train/{i}.png,{c}") + table("", "val/{i}.png,{c}", VAL)},
        WITH_VAL,
    ),
    "a column that marks the test rows": (
        images("{i}.png", ALL) | {"all.csv": table("file,label,test", "{i}.png,{c},{held}", ALL)},
        WITH_VAL,
    ),
    "splits as FER-2013 calls them": (
        images("{i}.png", ALL)
        | {"all.csv": table("file,label,group", "{i}.png,{c},{split}", ALL).replace("test", "PublicTest")},
        WITH_VAL,
    ),
    "one-hot": (images("images/x{i}.jpg") | {"truth.csv": table("image,a,b,c", "x{i},{hot}")}, WITHOUT_VAL),
    "one-hot without a header": (
        images("{i}.png") | {"list.csv": table("", "{i}.png,{hot}")} | NAMES,
        WITHOUT_VAL,
    ),
    "metadata.jsonl": (
        images("train/{i}.png")
        | images("test/{i}.png", VAL)
        | {
            f"{split}/metadata.jsonl": table(
                "", '{{"size": 3, "file_name": "{i}.png", "label": "{c}"}}', classes
            )
            for split, classes in (("train", TRAIN), ("test", VAL))
        },
        WITH_VAL,
    ),
    "quoted newlines": (
        images("{i}.png") | {"list.csv": table("path,note,label", '{i}.png,"one\r\n\r\n3.png,x,y",{c}')},
        WITHOUT_VAL,
    ),
    "a test table without labels": (
        images("train/{i}.png")
        | images("test/{i}.png", VAL)
        | {
            "train.csv": table("id,site,label", "{i},{odd},{c}"),
            "test.csv": table("id,site", "{i},{odd}", VAL),
        },
        WITHOUT_VAL,
    ),
    "images spread over folders": (
        images("images_{odd}/images/x{i}.png") | {"truth.csv": table("id,label", "x{i},{c}")},
        WITHOUT_VAL,
    ),
    "lists in a folder that also has masks": (
        images("images/x{i}.jpg", ALL)
        | images("annotations/trimaps/x{i}.png", "aaa")
        | {
            "annotations/trainval.txt": table("", "x{i} {n} 1 7"),
            "annotations/test.txt": table("", "x{i} {n} 1 7", VAL, 6),
        }
        | {"annotations/classes.txt": "a\nb\nc\n"},
        WITH_VAL,
    ),
    "names without their several extensions": (
        images("x{i}.jpg", "abb")
        | images("x{i}.png", "ccc", 3)
        | {"list.csv": table("id,label", "x{i},{c}")},
        WITHOUT_VAL,
    ),
    "a competition's sample answer": (
        images("train/{c}/{i}.png")
        | images("test/{i}.png", VAL, 6)
        | {"sample_submission.csv": table("id,label", "{i}.png,a", VAL, 6)},
        WITHOUT_VAL,
    ),
    "slashes in front": (
        images("large/{c}/{i}.png") | {"train.txt": table("", "/{c}/{i}.png {n}")} | NAMES,
        WITHOUT_VAL,
    ),
    "a table that agrees with the folders": (
        images("train/{c}/{i}.png")
        | images("val/{c}/{i}.png", VAL)
        | {"drivers.csv": table("driver,class,file", "p{odd},pose {n},train/{c}/{i}.png")},
        WITH_VAL,
    ),
    "numbered shots of one thing": (
        images("{c}/x_{i}.png", "bcc") | {f"{c}/x.png": 9 for c in VAL},
        WITHOUT_VAL,
    ),
    "classes with the words of splits": (
        images("{c}/{i}.png") | {"bullet_train/0.png": 0, "test_tube/0.png": 0},
        [*WITHOUT_VAL[:2], ("bullet_train", 1, 0), ("c", 3, 0), ("test_tube", 1, 0)],
    ),
    "boxes in each class": (
        images("{c}/images/x{i}.png") | {"c/boxes.txt": table("", "x{i}.png\t{i}\t0\t9\t9", "ccc", 3)},
        WITHOUT_VAL,
    ),
    "a text file for each image": (
        images("{c}/{i}.png") | {f"{c}/{i}.txt": f"{i} dogs\n" for i, c in enumerate(TRAIN)},
        WITHOUT_VAL,
    ),
    "a README that names some images": (
        images("{c}/{i}.png")
        | {"README.txt": "Photos\nLook at b/1.png first.\nBy us\n", "map.json": '{"a": 0}'},
        WITHOUT_VAL,
    ),
    "zlib": ({"train.tfrecord": zlib.compress(records(0, 1, 1, 2, 2, 2))} | NAMES, WITHOUT_VAL),
    "one-hot records": (
        {"train.tfrecord": records(*([int(c == other) for other in VAL] for c in TRAIN))} | NAMES,
        WITHOUT_VAL,
    ),
    "hidden test labels": (
        {"x-train.tfrecord": records(0, 1, 1, 2, 2, 2), "x-test.tfrecord": records(-1, -1)} | NAMES,
        WITHOUT_VAL,
    ),
}


@pytest.mark.parametrize("name", READ)
def test_a_sole_reading_is_taken(belfry, name):
    files, counts = READ[name]
    put_data(belfry, files)
    assert class_counts(belfry, "d") == counts


def webdataset(key, fields):
    """A shard of ALL. Both patterns are like those of `table`."""
    members = []
    for i, (name, text) in enumerate(
        zip(*(table("", p, ALL).splitlines() for p in (key, fields)), strict=True)
    ):
        members += [(f"{name}.png", grey_png(i)), (f"{name}.json", text.encode())]
    return {"0.tar": tar(members)}


MIXED_SHARDS = {
    "the names in a tar": webdataset("{split}/{i}", "{n}"),
    "the JSON in a tar": webdataset("{i}", '{{"label": {n}, "split": "{split}"}}'),
    "TFRecords": {
        "0.tfrecord": b"".join(
            tf_record({"image": grey_png(i), "label": VAL.index(c), "split": b"train" if i < 6 else b"test"})
            for i, c in enumerate(ALL)
        )
    },
}
AMBIGUOUS = {
    "folders against a table": (
        images("00{odd}/x{i}.png") | {"meta.csv": table("image,dx,age", "x{i},{c},4{i}")},
        ["--layout tables", "--label-column dx"],
        WITHOUT_VAL,
    ),
    "a table that names each patient's folder": (
        images("p{odd}/x{i}.png") | {"meta.csv": table("image,patient,dx", "x{i},p{odd},{c}")},
        ["--layout tables", "--label-column dx"],
        WITHOUT_VAL,
    ),
    "a table with a row for each image, and no paths": (
        images("{c}/x{i}.png", TRAIN * 4) | {"meta.csv": table("x,y,tumor", "{i}0,7,{odd}", TRAIN * 4)},
        ["--layout folders"],
        [("a", 4, 0), ("b", 8, 0), ("c", 12, 0)],
    ),
    "splits in one table and labels in another": (
        images("img/{c}/{i}.png", ALL)
        | {"parts.csv": table("file,split", "img/{c}/{i}.png,{split}", ALL)}
        | {"kinds.csv": table("file,label", "img/{c}/{i}.png,{odd}", ALL)},
        ["--label-column folder"],
        WITH_VAL,
    ),
    "a table of splits whose other column is no label": (
        images("{c}/{i}.png", ALL) | {"all.csv": table("mag,grp,file", "4{odd},{split},{c}/{i}.png", ALL)},
        ["--label-column folder"],
        WITH_VAL,
    ),
    "a table of splits whose other column is the label": (
        images("p{odd}/{i}.png", ALL) | {"all.csv": table("dx,grp,file", "{c},{split},p{odd}/{i}.png", ALL)},
        ["--label-column dx"],
        WITH_VAL,
    ),
    "a column under another heading, over folders in doubt": (
        images("part{odd}/{i}.png") | {"all.csv": table("file,dx", "part{odd}/{i}.png,{c}")},
        ["--label-column dx"],
        WITHOUT_VAL,
    ),
    "ids before the paths": (
        images("images/{c}/{i}.png", TRAIN * 4) | {"images.txt": table("", "f-{i} {c}/{i}.png", TRAIN * 4)},
        ["--layout tables", "--label-column folder"],
        [("a", 4, 0), ("b", 8, 0), ("c", 12, 0)],
    ),
    "a split under an unknown name": (
        images("train/{c}/{i}.png") | images("tuning/{c}/{i}.png", VAL, 6) | {"test/a/9.png": 9},
        ["--val-name tuning"],
        WITH_VAL,
    ),
    "two splits among other folders": (
        images("box_train/{c}/{i}.png")
        | images("box_test/{c}/{i}.png", VAL, 6)
        | {"query/0.png": 0, "gt/0.png": 0},
        ["--train-name box_train"],
        WITH_VAL,
    ),
    "alphabets of characters": (
        images("{c}/letter{odd}/{i}.png", "aabb"),
        ["--layout inner-folders"],
        [(f"{c}/letter{odd}", 1, 0) for c in "ab" for odd in (0, 1)],
    ),
    **{
        f"{name} beside each image": (
            images("{c}/{i}.jpg") | images("{c}/{i}" + name),
            ["--layout folders"],
            [("a", 2, 0), ("b", 4, 0), ("c", 6, 0)],
        )
        for name in ("_mask.png", "-seg.png", ".depth.png", ".png")
    },
    **{
        f"splits in {where}": (shards | NAMES, ["--layout shards"], [("a", 2, 0), ("b", 3, 0), ("c", 4, 0)])
        for where, shards in MIXED_SHARDS.items()
    },
    "a table against folders": (
        images("{c}/{i}.png") | {"credits.csv": table("file,author", "{c}/{i}.png,p{odd}")},
        ["--layout folders"],
        WITHOUT_VAL,
    ),
    "a split column against split folders": (
        images("train/{c}/{i}.png")
        | images("val/{c}/{i}.png", VAL, 6)
        | {
            "all.csv": "file,split\n"
            + table("", "train/{c}/{i}.png,train")
            + "val/a/6.png,val\nval/b/7.png,train\n"
        },
        ["--layout folders"],
        WITH_VAL,
    ),
    "a table with another machine's paths": (
        images("{c}/{i}.png") | {"data.csv": table("path,label", "/elsewhere/{i}.png,{c}")},
        ["--layout folders"],
        WITHOUT_VAL,
    ),
    "splits in the names of a class's images": (
        images("{c}/train_{i}.png", "abbcc") | {"c/test_9.png": 9},
        ["--layout folders"],
        WITHOUT_VAL,
    ),
    "masks in each class": (
        images("{c}/images/{i}.png") | images("{c}/masks/{i}.png"),
        ["--train-name images"],
        WITHOUT_VAL,
    ),
    "years in each class of a split": (
        images("train/{c}/202{odd}/{i}.png") | images("val/{c}/{i}.png", VAL),
        ["--layout folders"],
        WITH_VAL,
    ),
    "a copy inside": (images("{c}/{i}.png") | images("copy/{c}/{i}.png"), ["--data d/copy"], WITHOUT_VAL),
    "a class called test": (
        images("{c}/{i}.png") | {"test/0.png": 0},
        ["--layout folders"],
        [*WITHOUT_VAL, ("test", 1, 0)],
    ),
    "an index by first letter": (
        images("{c}/{c}{odd}/{i}.png", "aab"),
        ["--layout inner-folders"],
        [("a/a0", 1, 0), ("a/a1", 1, 0), ("b/b0", 1, 0)],
    ),
    "folds": (
        images("images/{c}/{i}.png", ALL)
        | {f"train{k}.txt": table("", "{c}/{i}.png") for k in (1, 2)}
        | {f"val{k}.txt": table("", "{c}/{i}.png", VAL, 6) for k in (1, 2)},
        ["--train-name train2", "--val-name val2"],
        WITH_VAL,
    ),
    "splits with other names": (
        images("{i}.png", ALL) | {"all.csv": table("file,label,split", "{i}.png,{c},is {held}", ALL)},
        ["--train-name 'is False'"],
        WITHOUT_VAL,
    ),
    "a split by number": (
        images("images/{c}/{i}.png") | {"train_test_split.txt": table("", "1{i} {odd}")},
        ["--layout folders"],
        WITHOUT_VAL,
    ),
    "a test list beside a table of all": (
        images("x{i}.png") | {"labels.csv": table("", "x{i}.png,{c}"), "test_list.txt": "x5.png\n"},
        ["--labels d/labels.csv"],
        WITHOUT_VAL,
    ),
    "two columns of paths": (
        images("x{i}.png")
        | images("y{i}.png")
        | {"all.csv": table("left,right,label", "x{i}.png,y{i}.png,{c}")},
        ["--path-column right", "--layout tables"],
        WITHOUT_VAL,
    ),
    "two folders of images": (
        images("small/x{i}.png") | images("large/x{i}.png") | {"all.csv": table("", "x{i}.png,{c}")},
        ["--images d/large"],
        WITHOUT_VAL,
    ),
    "shards beside images": (
        images("samples/{c}/{i}.png", VAL) | {"train.tfrecord": records(0, 1, 1, 2, 2, 2)} | NAMES,
        ["--layout shards"],
        WITHOUT_VAL,
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_the_offered_flags_lead_to_each_reading(belfry, name):
    files, choices, counts = AMBIGUOUS[name]
    put_data(belfry, files)
    options = {"data": "d"}
    for choice in choices:
        assert choice in re.findall("`(.*?)`", belfry.refused("data", "check", **options))
        flag, value = shlex.split(choice)
        options[flag[2:].replace("-", "_")] = value
    assert class_counts(belfry, **options) == counts


def labelled(*labels, header="file,label"):
    lines = (f"{i}.png,{label}" for i, label in enumerate(labels))
    return images("{i}.png", labels) | {"list.csv": "\n".join([header, *lines])}


REFUSED = [
    ("several labels", labelled("rust", "scab", "rust scab")),
    ("several labels", labelled("a|b", "a", "b|c")),
    ("several labels", labelled("0", "2 1", "1")),
    ("several labels", labelled("\"['a', 'b']\"", "['a']")),
    (
        "several labels",
        labelled("haze wood", "clear wood", "clear wood road", "haze road", header="file,tags"),
    ),
    ("several labels", labelled("1,0,0", "1,1,0", header="file,a,b,c")),
    ("several labels", labelled("cat", "dog", "cat,dog", header="")),
    ("several labels", {"0.png": 0, "metadata.jsonl": '{"file_name": "0.png", "labels": [1, 2]}'}),
    ("several labels", {"train.tfrecord": records([1, 2])}),
    ("several labels", {"0.tar": tar([("0.png", grey_png(0)), ("0.json", b'{"label": [1, 2]}')])}),
    ("0.png twice", {"0.png": 0, "list.txt": "0.png a\n0.png b\n"}),
    ("line 3 marks no class", labelled("1,0,0", "0,0,0", header="file,a,b,c")),
    ('line 4: "NA" is the only label that is no number', labelled("0", "1", "NA")),
    ("line 3 has #N/A for a label", labelled("a", "#N/A")),
    ("line 2 opens a quote", labelled('a,"5 inch', "b,x", header="file,label,note")),
    ("line 2 has more cells than the header", labelled("tabby, grey", "pug")),
    ("line 2: cannot read", images("x{i}.png") | {"list.csv": "id,dx\ngone,z\n" + table("", "x{i},{c}")}),
    ("line 1: cannot read", images("x{i}.png") | {"list.csv": "gone,b\n" + table("", "x{i},{c}")}),
    ('a split "trian"', labelled("a,train", "b,trian", "b,train", "a,val", header="file,label,split")),
    ("parts of a download", images("part_{odd}/{i}.png") | {"labels.json": "{}"}),
    ("such as crop_part1, look like parts", images("faces/{i}.png") | images("crop_part1/{i}.png", VAL, 6)),
    ("`--label-column score`", labelled("0.25", "0.5", header="file,score")),
    ("`--label-column text`", labelled("a cat", "a dog", header="file_name,text")),
    ("all of one class", labelled("a", "a")),
    ("all of one class", images("{c}/{i}.png", "aa")),
    ('"cat" and "cat " differ only', {"cat/0.png": 0, "cat /1.png": 1}),
    ('"Cat" and "cat" differ only', {"cat/0.png": 0, "Cat/1.png": 1}),
    ('"cat" and "cat." differ only', labelled("cat", "dog", "cat.")),
    (
        "both 0.left.png and 0.right.png",
        {"0.tar": tar([(n, b"1") for n in ("0.left.png", "0.right.png", "0.cls")])},
    ),
]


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
