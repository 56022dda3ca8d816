"""eval --out and predict --out."""

import json

import pytest

from harness.data_tools import put
from harness.judged import read_csv

CLASSES = ['=cmd("a, b")', "-1", "x;@sum(1)", "two\nlines"]
WRITTEN = ['\'=cmd("a, b")', "-1", "x;'@sum(1)", "two\nlines"]


@pytest.fixture(scope="module")
def run(module_belfry):
    for folder, first in (("train", 0), ("+val", 8)):
        shades = {f"{name}/{i}.png": 60 * c + first + i for c, name in enumerate(CLASSES) for i in range(3)}
        put(module_belfry, {f"{folder}/{path}": shade for path, shade in shades.items()})
    put(module_belfry, {"+val/-1/empty.png": b""})
    return module_belfry.train(model="resnet8", data="train", image_size=8, batch=4, steps=3)


def test_both_commands_write_the_same_rows_and_no_formula(module_belfry, run):
    belfry = module_belfry
    result = json.loads(belfry.run("eval", weights=run, data="+val", out="eval.csv", json=True).stdout)
    printed = belfry.run("predict", "+val", weights=run, out="predict.csv", json=True, status=1).stdout
    evaluated, predicted = read_csv(belfry.folder / "eval.csv"), read_csv(belfry.folder / "predict.csv")
    assert list(evaluated[0]) == ["file", "label", "prediction", "probability"]
    assert list(predicted[0]) == ["file", "prediction", "probability"]
    assert len(evaluated) == len(predicted) == 13
    assert {row["label"] for row in evaluated} == set(WRITTEN)
    assert sum(row["label"] == row["prediction"] for row in evaluated) == result["correct1"]

    expected = {"'+val/-1/empty.png": ("", "")}
    for line in map(json.loads, printed.splitlines()):
        top = WRITTEN[CLASSES.index(line["labels"][0])], pytest.approx(line["probabilities"][0], rel=1e-4)
        expected["'" + line["file"].replace(";@", ";'@")] = top
    for rows in (evaluated, predicted):
        cells = {r["file"]: (r["prediction"], r["probability"] and float(r["probability"])) for r in rows}
        assert cells == expected


@pytest.mark.parametrize("command", [("eval", "--data=train"), ("predict", "train")])
def test_a_table_replaces_nothing_unasked(module_belfry, run, command):
    belfry, out = module_belfry, f"{command[0]}-labels.csv"
    put(belfry, {out: "id,label\n"})
    assert "--overwrite" in belfry.refused(*command, weights=run, out=out)
    assert (belfry.folder / out).read_text() == "id,label\n"
    assert ".csv" in belfry.refused(*command, weights=run, out="rows.txt")
    belfry.run(*command, weights=run, out=out, overwrite=True)
    belfry.run(*command, weights=run, out=out)
    assert len(read_csv(belfry.folder / out)) == 12
    assert not list(belfry.folder.glob("*.partial"))
