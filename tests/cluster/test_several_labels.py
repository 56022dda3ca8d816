"""Several labels for each image: reading the tables, training, and using the model."""

import json

import numpy as np
import pytest

from harness import Cluster, assert_same_tensors, endless_job, figures, read_metrics, read_safetensors
from harness.data_readings import images, labelled
from harness.data_tools import check, dump, put, put_data
from harness.datasets import make_label_tables
from harness.judged import probabilities, read_csv

SEVERAL = {"labels_per_image": "several"}
JOB = {"model": "resnet8", "batch": 12, "towers": 3, "lr": 0.2, "val_split": 0.3}
MIXING = {"mixup": 0.4, "cutmix": 1, "label_smoothing": 0.1, "class_weights": "balanced"}


def read(belfry, files, **options):
    """Each image's classes, with bars between them."""
    put_data(belfry, files)
    names = np.array([row["name"] for row in check(belfry, "d", **options)["classes"]])
    return ["|".join(names[row > 0]) for row in dump(belfry, "d", **options)[1]]


def json_lines(*lists):
    lines = (json.dumps({"file_name": f"{i}.png", "labels": labels}) for i, labels in enumerate(lists))
    return images("{i}.png", lists) | {"metadata.jsonl": "\n".join(lines)}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (labelled("b|a", "a", "b", "", "a | a"), ["a|b", "a", "b", "", "a"]),
        (labelled('"sea lion, gull"', "gull", "sea lion"), ["gull|sea lion", "gull", "sea lion"]),
        (labelled("a;b", "a", "b;c", header="file,labels"), ["a|b", "a", "b|c"]),
        (labelled("rust", "scab", "rust scab", header="file,tags"), ["rust", "scab", "rust|scab"]),
        (labelled("0", "2 1", "1", "0 1 2"), ["0", "1|2", "1", "0|1|2"]),
        (labelled("\"['a, b', 'c']\"", "['c']", "[]"), ["a, b|c", "c", ""]),
        (json_lines(["café", 'a "b"'], ["sea, calm"], []), ['a "b"|café', "sea, calm", ""]),
        (labelled("1,0,0", "1,1,0", "0,0,0", header="file,b,a,unused"), ["b", "a|b", ""]),
    ],
)
def test_a_clear_table_is_read_as_it_is(belfry, files, expected):
    assert read(belfry, files) == expected


@pytest.mark.parametrize(
    ("files", "words", "expected"),
    [
        (labelled("rust", "scab", "rust scab"), "or one name", ["rust", "scab", "rust|scab"]),
        (labelled("a|b", "c|b", "a|c", header="file,tags"), "or one name", ["a|b", "b|c", "a|c"]),
        (labelled("a", "b", ""), "line 4 has no label", ["a", "b", ""]),
        (labelled("1,0", "0,1", "0,0", header="file,a,b"), "marks no class", ["a", "b", ""]),
        (labelled("a", "b", "a,b"), "has both a and b", ["a", "b", "a|b"]),
        (labelled("0 1", "1 2"), 'line 2 has "0 1"', ["0|1", "1|2"]),
        (images("{i}.png", "ab") | {"list.txt": "0.png a\n1.png a\n0.png b\n"}, "0.png twice", ["a|b", "a"]),
    ],
)
def test_a_doubtful_table_needs_the_flag(belfry, files, words, expected):
    assert read(belfry, files, **SEVERAL) == expected
    message = belfry.refused("data", "check", data="d")
    assert words in message and "`--labels-per-image several`" in message


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        (labelled('"[0, 1, 0]"', '"[1, 1, 0]"'), SEVERAL, "looks like a vector"),
        (labelled('"[0.5, 0.25]"', '"[1]"'), {}, "looks like a vector"),
        (labelled("a|b", "a", "b", "a;b"), {}, "use one separator"),
        (labelled("a|b", "a", "b", "N/A"), {}, "line 5 has N/A"),
        (labelled("ox|b", "ox", "b", "Ox|b"), {}, "differ only in case"),
        (labelled("1,1", "1,-1", header="file,a,b"), {"label_column": "a,b"}, 'line 3 has "-1" in column b'),
        (labelled(*["1,1", "0,1"] * 3, "1,n/a", header="file,a,b"), {}, 'line 8 has "n/a" in column b'),
        (labelled("1,1", "1,1", header="file,a,b"), {}, "all have the same labels"),
        (labelled("1,1", "1,0", header="file,a,b"), {"labels_per_image": "one"}, "marks both a and b"),
        (
            labelled("1,0,train", "0,1,train", "1,1,val", header="file,a,b,split"),
            {},
            "training images one each",
        ),
    ],
)
def test_refusals(belfry, files, options, words):
    put_data(belfry, files)
    assert words in belfry.refused("data", "check", data="d", **options)


def test_columns_with_blanks_or_notes_need_naming(belfry):
    files = labelled("1,1,dusk", ",1,noon", ",,night", header="file,a,b,time")
    assert read(belfry, files, label_column="a,b") == ["a|b", "b", ""]
    assert "`--label-column a,b`" in belfry.refused("data", "check", data="d")


def test_names_that_look_like_lists_can_stay_names(belfry):
    put(belfry, labelled("a|b", "a", "b") | {"names.txt": "a|b\na\nb\n"})
    for options in ({"labels_per_image": "one"}, {"classes": "names.txt"}):
        result = check(belfry, "list.csv", **options)
        assert len(result["classes"]) == 3 and not result["several_labels"]
    put(belfry, {"names.txt": "b\na\nc\n"})
    assert dump(belfry, "list.csv", classes="names.txt")[1].tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 0]]


def test_paths_of_classes_are_names(belfry):
    put(belfry, labelled("pet|cat", "pet|dog", "wild|fox", header="file,labels"))
    assert not check(belfry, "list.csv")["several_labels"]


def test_validation_follows_training(belfry):
    rows = ["a b,train", "c,train", "a b|c,train", "a b,val", ",val", ",test"]
    put(belfry, labelled(*rows, header="file,labels,split"))
    assert dump(belfry, "list.csv", split="val")[1].tolist() == [[1, 0], [0, 0]]
    preview = belfry.run("data", "preview", data="list.csv", split="val", out="sheet.png", json=True)
    assert json.loads(preview.stdout)["labels"] == ["a b", "(none)"]


@pytest.fixture(scope="module")
def marks(module_belfry):
    return make_label_tables(module_belfry.folder / "data", count=80)


@pytest.fixture(scope="module")
def data(module_belfry, marks):
    return module_belfry.folder / "data"


@pytest.fixture(scope="module")
def run(module_belfry, data):
    return module_belfry.train(**JOB, **MIXING, data=data / "columns.csv", steps=16)


def test_both_forms_and_any_cluster_give_the_same_bits(belfry, data, run):
    other = belfry.train(**JOB, **MIXING, data=data / "lists.csv", steps=16, workers=3, ps=2, feeders=2)
    assert_same_tensors(other, run)
    assert figures(other) == figures(run)
    assert read_safetensors(other)[1]["data-fingerprint"] == read_safetensors(run)[1]["data-fingerprint"]


def test_a_new_head_starts_at_the_odds_of_its_classes(belfry, data, marks):
    still = belfry.train(
        model="resnet8", data=data / "lists.csv", batch=4, steps=1, lr=0, class_weights="red=3"
    )
    odds = (marks.sum(0) * [1, 1, 3] + 0.5) / (len(marks) - marks.sum(0) + 0.5)
    np.testing.assert_allclose(read_safetensors(still)[0]["fc.bias"], np.log(odds), rtol=1e-6)


def test_the_fingerprint_covers_every_label(belfry):
    prints = set()
    for last in ("a|b", "b", "b|c"):
        put(belfry, labelled("a", "a", "a|c", "c", "c", last))
        prints.add(check(belfry, "list.csv")["fingerprint"])
    assert len(prints) == 3


def test_the_runs_figures_are_those_of_its_predictions(belfry, data, marks, run):
    belfry.run("eval", weights=run, data=data / "lists.csv", out="held-out.csv")
    files = [row["file"] for row in read_csv(belfry.folder / "held-out.csv")]
    truth = marks[[int(name.rpartition("/")[2].removesuffix(".png")) for name in files]]
    assert len(files) == 24 and truth.sum(0).all() and not truth.sum(1).all()
    scores = probabilities(belfry, run, files)
    ranked = np.take_along_axis(truth, np.argsort(-scores, 0), 0)
    precisions = ranked.cumsum(0) / np.arange(1, len(files) + 1)[:, None]
    records = read_metrics(run, "eval")
    assert records[-1]["mean_average_precision"] == pytest.approx(
        ((precisions * ranked).sum(0) / ranked.sum(0)).mean(), abs=2e-3
    )
    assert records[-1]["accuracy"] == pytest.approx(((scores > 0.5) == truth).all(1).mean(), abs=1e-6)
    assert records[-1]["loss"] == pytest.approx(-np.log(np.where(truth, scores, 1 - scores)).mean(), rel=1e-4)
    best = max(records, key=lambda record: record["mean_average_precision"])
    assert int(read_safetensors(run)[1]["best-step"]) == best["step"] and best["mean_average_precision"] > 0.7
    assert "mAP" in belfry.run("status", run).stdout


def test_predictions_list_every_class_that_is_found(belfry, data, run):
    files = [data / f"images/{i}.png" for i in range(20)]
    scores, names = probabilities(belfry, run, files), np.array(["blue", "green", "red"])
    lines = belfry.run("predict", *files, weights=run, top_k=1, json=True, out="rows.csv").stdout.splitlines()
    assert [len(json.loads(line)["labels"]) for line in lines] == np.maximum(
        (scores > 0.5).sum(1), 1
    ).tolist()
    for row, own in zip(read_csv(belfry.folder / "rows.csv"), scores, strict=True):
        assert row["prediction"] == ("|".join(names[own > 0.5]) or "(none)")
        assert row["probability"] == "|".join(f"{value:.7g}" for value in own[own > 0.5])
    assert (scores > 0.5).sum(1).max() > 1


def test_finding_no_class_differs_from_reading_no_image(belfry, data):
    rare = "blue=1e-4,green=1e-4,red=1e-4"
    shy = belfry.train(model="resnet8", data=data / "lists.csv", batch=4, steps=1, lr=0, class_weights=rare)
    (belfry.folder / "bad.png").write_text("no image")
    belfry.run("predict", data / "images/0.png", "bad.png", weights=shy, out="rows.csv", status=1)
    assert [row["prediction"] for row in read_csv(belfry.folder / "rows.csv")] == ["(none)", ""]


def test_the_data_decides_what_a_fine_tuned_model_is(belfry, run, tiny_data):
    tuned = belfry.train(weights=run, data=tiny_data, batch=8, steps=1)
    assert "labels-per-image" not in read_safetensors(tuned)[1] and "top1" in read_metrics(tuned, "eval")[0]


@pytest.mark.long
def test_a_killed_run_goes_on_with_the_same_bits(belfry, data):
    job = endless_job(data / "lists.csv", val_split=0.3, eval_steps=2, background_class=True, **MIXING)
    cluster = Cluster(belfry, job, workers=2, chief={"checkpoint_steps": 3}).start()
    cluster.train_until(5)
    cluster.restart("chief")
    cluster.kill("worker-2")
    cluster.train_on(5)
    cluster.assert_undisturbed()


def test_a_lone_column_is_the_class_that_heads_it(belfry, data, run):
    def classes(**options):
        process = belfry.run("eval", weights=run, data=data / "columns.csv", json=True, **options)
        return {row["name"]: row for row in json.loads(process.stdout)["classes"]}, process.stderr

    (whole, _), (lone, stderr) = classes(), classes(label_column="red")
    assert lone["red"] == whole["red"] and lone["blue"]["samples"] == lone["green"]["samples"] == 0
    assert "only 1 of the 3 classes" in stderr and "and 2 without images" in stderr
    one = belfry.train(**JOB, **SEVERAL, data=data / "columns.csv", label_column="red", steps=1)
    assert json.loads(read_safetensors(one)[1]["classes"]) == ["red"]


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("dog", "110", [0, 0, 1]),
        ("Is_Dog", ["yes", "yes", "no"], [0, 0, 1]),
        ("fish", "110", [1, 1, 0]),
        ("y", "110", [1, 1, 0]),
    ],
)
def test_a_lone_column_chooses_between_two_classes(belfry, heading, cells, expected):
    put(belfry, labelled(*cells, header=f"file,{heading}") | {"known/names.txt": "dog\nfish\n"})
    assert dump(belfry, "list.csv", classes="known/names.txt")[1].tolist() == expected


def test_a_lone_column_follows_the_training_images_or_is_refused(belfry):
    put(belfry, labelled(*"110", header="file,dog") | {"two/dog/a.png": 7, "two/fish/b.png": 8})
    assert dump(belfry, "two", val="list.csv", split="val")[1].tolist() == [0, 0, 1]
    assert dump(belfry, "list.csv")[1].tolist() == [1, 1, 0]
    put(belfry, {"two/cat/c.png": 9})
    assert "not which of the 3 classes" in belfry.refused("data", "check", data="two", val="list.csv")
