"""Evaluation at a size of its own, and with batch-norm statistics that are recomputed for it."""

import json

import numpy as np
import pytest

from harness import assert_same_tensors, checkpoints, make_class_folders, read_metrics, read_safetensors
from harness.data_tools import dump
from harness.judged import read_csv

FIGURES = ("samples", "correct1", "correct5", "loss")


def logged(run, step=None):
    records = {record["step"]: record for record in read_metrics(run, "eval")}
    return [records[step or max(records)][name] for name in FIGURES]


def evaluated(belfry, weights, data, **options):
    result = json.loads(belfry.run("eval", weights=weights, data=data, json=True, **options).stdout)
    return pytest.approx([result[name] for name in FIGURES], rel=1e-6)


@pytest.fixture(scope="module")
def job(tiny_data):
    return {"model": "resnet8", "data": tiny_data, "batch": 12, "towers": 3, "steps": 6, "image_size": 16}


@pytest.fixture(scope="module")
def plain_run(module_belfry, job):
    return module_belfry.train("plain", **job)


@pytest.mark.parametrize(("size", "cluster"), [(24, {"workers": 2, "cache": "1M"}), (9, {})])
def test_an_evaluation_size_changes_only_evaluation(belfry, job, plain_run, size, cluster):
    run = belfry.train(**job, **cluster, eval_size=size, eval_steps=2)
    assert f"16 px, evaluated at {size}" in belfry.processes[-1].stdout
    assert_same_tensors(run, plain_run)
    assert logged(run) == evaluated(belfry, plain_run, job["data"], image_size=size) != logged(plain_run)
    assert logged(run) == evaluated(belfry, run, job["data"])
    assert logged(plain_run) == evaluated(belfry, run, job["data"], image_size=16)


def test_every_tool_takes_the_evaluation_size_from_the_weights(belfry, job):
    job = job | {"steps": 1}
    run = belfry.train(**job, eval_size=24)
    image = next(job["data"].rglob("*.png"))
    answers = [belfry.run("predict", image, weights=run, image_size=size).stdout for size in (None, 24, 16)]
    assert answers[0] == answers[1] != answers[2]
    belfry.run("export", run, out="exported.safetensors")
    assert read_safetensors(belfry.folder / "exported.safetensors")[1]["image-size"] == "24"

    for name, size, sizes in (("both", None, ("16", "24")), ("own", 20, ("20", None))):
        tuned = belfry.train(name, **job | {"image_size": size}, weights=run)
        assert tuple(map(read_safetensors(tuned)[1].get, ("image-size", "eval-size"))) == sizes
    sizes = {"image_size": 16, "eval_size": 24}
    assert dump(belfry, job["data"], **sizes)[0].shape[1] == 24
    assert dump(belfry, job["data"], **sizes, augment="flip")[0].shape[1] == 16


def test_a_network_that_is_made_for_one_size_is_refused(belfry, job):
    job = job | {"model": "mnist_convnet", "image_size": 28, "eval_size": 40}
    assert "--eval-size" in belfry.refused("train", **job, dir="run")


def parameters(path):
    return {
        name: values.tobytes() for name, values in read_safetensors(path)[0].items() if "running" not in name
    }


@pytest.mark.parametrize("more", [{}, {"ema": 0.6, "optimizer": "lamb", "lr": 0.01}], ids=["plain", "ema"])
def test_the_log_and_the_files_have_the_same_recomputed_statistics(belfry, job, more):
    job, data = job | more | {"recompute_bn": 30}, job["data"]
    often = belfry.train("often", **job, eval_steps=1, workers=3, ps=2)
    best = max(read_metrics(often, "eval"), key=lambda record: record["correct1"])["step"]
    assert logged(often) == evaluated(belfry, often, data)
    assert logged(often, best) == evaluated(belfry, checkpoints(often)[best], data)

    # Without validation data, only the final model is recomputed.
    never = belfry.train("never", **job, val="none")
    assert not read_metrics(never, "eval")
    for model in often.glob("model*.safetensors"):
        assert_same_tensors(model, never / model.name)

    running = belfry.train("running", **job | {"recompute_bn": 0})
    assert parameters(running) == parameters(often)
    assert logged(running) != logged(often)


@pytest.mark.parametrize("more", [{"workers": 2}, {"background_class": True, "num_classes": 6}])
def test_the_balanced_accuracy_is_the_mean_recall_of_the_classes_with_images(belfry, job, more):
    data = make_class_folders(belfry.folder / "data")
    for name, kept in (("class-0", 1), ("class-1", 3), ("class-2", 0)):
        for image in sorted((data / "val" / name).iterdir())[kept:]:
            image.unlink()
    (data / "val/class-2").rmdir()
    next((data / "val/class-3").iterdir()).rename(data / "val/class-1/mislabelled.png")
    run = belfry.train(**job | {"data": data, "steps": 12, "recompute_bn": 48}, **more)
    belfry.run("eval", weights=run, data=data, out="rows.csv")
    rows = read_csv(belfry.folder / "rows.csv")
    recalls = [
        np.mean([row["prediction"] == name for row in rows if row["label"] == name])
        for name in {row["label"] for row in rows}
    ]
    record = read_metrics(run, "eval")[-1]
    assert record["balanced_accuracy"] == pytest.approx(np.mean(recalls), abs=1e-6) != record["top1"]
    assert json.loads(read_safetensors(run)[1]["class-counts"]) == [24] * 4
