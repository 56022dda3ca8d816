"""List files as people write and save them."""

import pytest

from harness.data_tools import class_counts, put, shades

IMAGES = {"d/img/a.png": 1, "d/img/b c.png": 2, "d/img/é.png": 3}
PLAIN = "img/a.png 1\nimg/b c.png 0\nimg/é.png 1\n"
NAMED = "img/a.png{0}tabby cat\nimg/b c.png{0}pug\nimg/é.png{0}tabby cat\n"
FORMS = {
    "spaces": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("/", "\\").replace("\n", " \r\n\r\n"),
    "old mac": PLAIN.replace("\n", "\r")[:-1],
    "utf-16": NAMED.format("\t").encode("utf-16"),
    "names with spaces": NAMED.format("  "),
    "tabs and spaces": NAMED.format("\t").replace("\tpug", " pug"),
    "semicolons": "sep=;\nDatei;Tier\n" + NAMED.format(" ; ") + ";\n",
    "header": "file label\n" + PLAIN,
    "title and comment": "My images, 2024\n\npath,label\n# checked\n" + NAMED.format(","),
    "joined": ("path,label\n" + NAMED.format(",")).replace("pug\n", "pug\n\ufeffpath,label\n"),
    "quotes": '"img/a.png","z, ""y"""\n"img/b c.png",x\n"img/é.png","z, ""y"""\n',
    "pandas": ",size,path,label\n0,5,img/a.png,1.0\n1,5,img/b c.png,0.0\n2,5,img/é.png,1.0\n",
    "numpy": PLAIN.replace(" 1\n", " 1.000e+00\n"),
    "no-break space": NAMED.format(",").replace("y c", "y\xa0c", 1),
    "name and index": "img/a.png ant 1\nimg/b c.png bee 0\nimg/é.png ant 1\n",
    "label first": "1 img/a.png\n0 img/b c.png\n1 img/é.png\n",
    "label column first": "class,file\n1,a.png\n0,b c.png\n1,é.png\n",
    "third column": "img/a.png,y,0\nimg/b c.png,x,0\nimg/é.png,y,1\n",
    "numbered names": "img/a.png type 2\nimg/b c.png type 1\nimg/é.png type 2\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(belfry, form):
    put(belfry, IMAGES | {"d/list.txt": FORMS[form]})
    assert shades(belfry, "d/list.txt") == [(1, 1), (2, 0), (3, 1)]


def test_a_folder_of_lists(belfry):
    put(belfry, IMAGES | {"d/train.txt": PLAIN, "d/val.txt": "img/é.png 0\n", "d/classes.txt": "pug\ncat\n"})
    assert class_counts(belfry, "d") == [("pug", 1, 1), ("cat", 2, 0)]


def test_numbers_among_names_are_names(belfry):
    put(belfry, IMAGES | {"d/list.txt": "img/a.png 7\nimg/é.png A\n"})
    assert class_counts(belfry, "d/list.txt") == [("7", 1, 0), ("A", 1, 0)]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("img/gone.png 0\n" + PLAIN, {}, "line 1: cannot read d/img/gone.png"),
        (PLAIN + "\r\nimg/gone.png 0\n", {}, "line 5: cannot read d/img/gone.png"),
        (PLAIN + "img/a.png\n", {}, "line 4 has no label"),
        (PLAIN + "img/a.png -1\n", {}, "line 4: label -1 is out of range"),
        (PLAIN.replace(" 0", " 5"), {"num_classes": 5}, "line 2: label 5 is out of range for 5 classes"),
        (PLAIN, {"first_label": 1}, "line 2: label 0 is out of range"),
        ("path,one,two\nimg/a.png,1,2\n", {}, "`--label-column one` or `--label-column two`"),
        ("img/a.png\nimg/é.png\n", {}, "names images but no labels"),
        ("", {}, "name an image"),
        (NAMED.format(";").encode("cp1252"), {}, "save the file as UTF-8"),
        (b"PK\3\4\0\0x", {}, "not a text file"),
    ],
)
def test_refusals(belfry, text, options, words):
    put(belfry, IMAGES | {"d/list.txt": text})
    assert words in belfry.refused("data", "check", data="d/list.txt", **options)
