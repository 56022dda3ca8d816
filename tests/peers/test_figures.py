"""Every figure of `belfry eval` against scikit-learn's, on the logits that `predict` dumps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import calibration, metrics

from harness import read_safetensors
from harness.datasets import make_label_tables
from harness.judged import JOB, make_noisy_folders, read_csv, with_head

NAMES = list("abcdefg")

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")


@pytest.fixture(scope="module")
def run(module_belfry):
    make_noisy_folders(module_belfry.folder / "data", NAMES)
    return module_belfry.train(data="data", epochs=3, **JOB)


def same(ours, theirs):
    """To the nine digits that are printed. Our null is their NaN."""
    np.testing.assert_allclose(np.array(ours, dtype=float), theirs, rtol=1e-8, atol=1e-12)


def column(rows, key):
    return [row[key] for row in rows]


def logits_of(belfry, images, **model):
    belfry.run("predict", images, dump="logits", out="logits.npz", overwrite=True, **model)
    dump = np.load(belfry.folder / "logits.npz")
    return [Path(file) for file in dump["files"]], dump["logits"].astype(float)


def assert_same_calibration(result, truths, probabilities):
    accuracy, probability = calibration.calibration_curve(truths, probabilities, n_bins=10)
    same(column(result["calibration"], "accuracy"), accuracy)
    same(column(result["calibration"], "probability"), probability)
    counts = column(result["calibration"], "count")
    assert sum(counts) == len(truths)
    same(result["calibration_error"], np.average(abs(accuracy - probability), weights=counts))


def assert_same_figures(result, labels, logits):
    classes = list(range(logits.shape[1]))
    predictions, probabilities = logits.argmax(1), softmax(logits, axis=1)
    matrix = metrics.confusion_matrix(labels, predictions, labels=classes)
    assert 0 < matrix.trace() < len(labels)
    ours = np.zeros_like(matrix)
    for cell in result["confusion"]:
        ours[cell["label"], cell["prediction"]] = cell["count"]
    assert (ours == matrix).all()
    assert column(result["confusion"], "count") == sorted(matrix[matrix > 0], reverse=True)

    precision, recall, _, support = metrics.precision_recall_fscore_support(
        labels, predictions, labels=classes, zero_division=np.nan
    )
    same(column(result["classes"], "precision"), precision)
    same(column(result["classes"], "recall"), recall)
    same(column(result["classes"], "samples"), support)
    same(column(result["classes"], "correct"), matrix.diagonal())
    same(result["top1"], metrics.accuracy_score(labels, predictions))
    same(result["balanced_accuracy"], metrics.balanced_accuracy_score(labels, predictions))
    # Among equal logits Belfry prefers the lower class, as argmax does, and this function the higher.
    mirrored = classes[-1] - np.array(labels)
    same(result["top5"], metrics.top_k_accuracy_score(mirrored, logits[:, ::-1], k=5, labels=classes))
    assert result["loss"] == pytest.approx(metrics.log_loss(labels, probabilities, labels=classes), rel=1e-6)
    assert_same_calibration(result, predictions == labels, probabilities.max(1))


def test_one_label_for_each_image(module_belfry, run):
    belfry = module_belfry
    result = json.loads(belfry.run("eval", weights=run, data="data", json=True).stdout)
    files, logits = logits_of(belfry, "data/val", weights=run)
    assert column(result["classes"], "name") == NAMES
    assert_same_figures(result, [NAMES.index(file.parent.name) for file in files], logits)
    assert result["balanced_accuracy"] != result["top1"]


def test_ties_and_classes_that_are_never_seen_or_never_predicted(module_belfry, run):
    belfry, tensors = module_belfry, read_safetensors(run)[0]
    rows = [0, 1, 2, 1, 4, 5, 4]  # d always ties with b, and g with e.
    model = with_head(
        run, belfry.folder / "tied.safetensors", tensors["fc.weight"][rows], tensors["fc.bias"][rows]
    )
    shutil.copytree(
        belfry.folder / "data/val", belfry.folder / "some", ignore=shutil.ignore_patterns("a", "g")
    )
    (belfry.folder / "names.txt").write_text("\n".join(NAMES))
    result = json.loads(belfry.run("eval", data="some", classes="names.txt", json=True, **model).stdout)
    files, logits = logits_of(belfry, "some", **model)
    assert (logits[:, 1] == logits[:, 3]).all()
    assert_same_figures(result, [NAMES.index(file.parent.name) for file in files], logits)
    assert (result["classes"][0]["recall"], result["classes"][3]["precision"]) == (None, None)


def test_a_background_class_is_the_last_and_always_wrong(module_belfry, run):
    belfry, tensors = module_belfry, read_safetensors(run)[0]
    rows = [2, *range(len(NAMES))]  # It takes every image from c.
    model = with_head(
        run, belfry.folder / "eight.safetensors", tensors["fc.weight"][rows], tensors["fc.bias"][rows]
    )
    model["background_class"] = True
    result = json.loads(belfry.run("eval", data="data/val", json=True, **model).stdout)
    files, logits = logits_of(belfry, "data/val", **model)
    labels, predictions = (
        [NAMES.index(file.parent.name) for file in files],
        (logits.argmax(1) - 1) % len(rows),
    )
    assert column(result["classes"], "name") == [*NAMES, "(background)"]
    assert result["classes"][-1]["predicted"] == (predictions == len(NAMES)).sum() > 0
    same(result["top1"], metrics.accuracy_score(labels, predictions))
    same(result["balanced_accuracy"], metrics.balanced_accuracy_score(labels, predictions))


def test_several_labels_with_ties_and_an_absent_class(belfry):
    make_label_tables(belfry.folder / "all", count=96)
    run = belfry.train(data="all/lists.csv", steps=4, **JOB)
    # New images, none of them blue. Every third is a copy of the one before, and so ties with it.
    marks = make_label_tables(belfry.folder / "new", count=60, seed=1)
    for index in range(2, len(marks), 3):
        shutil.copy(belfry.folder / f"new/images/{index - 1}.png", belfry.folder / f"new/images/{index}.png")
    marks[:, 0] = 0
    rows = [f"{index}.png,{green},{red}" for index, (_, green, red) in enumerate(marks)]
    (belfry.folder / "new/two.csv").write_text("\n".join(["file,green,red", *rows]))

    result = json.loads(belfry.run("eval", weights=run, data="new/two.csv", json=True, out="rows.csv").stdout)
    files, logits = logits_of(belfry, "new/images", weights=run)
    truths, found = marks[[int(file.stem) for file in files]], logits > 0
    assert len(set(logits[:, 1])) == 40 and result["samples"] == 60
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        truths, found, zero_division=np.nan
    )
    same(column(result["classes"], "precision"), precision)
    same(column(result["classes"], "recall"), recall)
    same(column(result["classes"], "samples"), support)
    each = metrics.average_precision_score(truths[:, 1:], logits[:, 1:], average=None)
    same(column(result["classes"], "average_precision"), [np.nan, *each])
    same(result["mean_average_precision"], metrics.average_precision_score(truths[:, 1:], logits[:, 1:]))
    assert 0 < result["mean_average_precision"] < 1 and "top1" not in result
    same(result["accuracy"], metrics.accuracy_score(truths, found))
    assert result["loss"] == pytest.approx(metrics.log_loss(truths.ravel(), expit(logits).ravel()), rel=1e-6)
    assert_same_calibration(result, truths.ravel(), expit(logits).ravel())

    printed = belfry.run("eval", weights=run, data="new/two.csv").stdout
    assert printed.startswith(f"mAP {result['mean_average_precision']:.2%}")
    assert printed.splitlines()[3].split()[0] == f"{min(each):.2%}"
    table = {row["file"]: (row["label"], row["prediction"]) for row in read_csv(belfry.folder / "rows.csv")}
    names = np.array(["blue", "green", "red"])
    for file, truth, answer in zip(files, truths, found, strict=True):
        assert table[str(file)] == ("|".join(names[truth > 0]), "|".join(names[answer]) or "(none)")
