"""eval numbers labels as the weights' training data did."""

import json

import pytest

from harness import read_metrics
from harness.data_tools import grey_png, put
from harness.formats import tf_record


def records(labels, first, key, shade):
    return b"".join(
        tf_record({"image/encoded": grey_png(shade + 100 * label), key: first + label}) for label in labels
    )


def evaluate(belfry, weights, **options):
    process = belfry.run("eval", weights=weights, data="val.tfrecord", json=True, **options)
    return json.loads(process.stdout)["loss"], process.stderr


@pytest.mark.parametrize(
    ("key", "first", "options"),
    [("image/class/label", 0, {}), ("image/class/label", 1, {}), ("label", 1, {"first_label": 1})],
)
def test_eval_numbers_labels_as_training_did(belfry, key, first, options):
    files = {"train.tfrecord": ([0, 1, 2] * 4, 20), "val.tfrecord": ([1, 1], 21)}
    put(belfry, {name: records(labels, first, key, shade) for name, (labels, shade) in files.items()})
    run = belfry.train(
        model="resnet8", data="train.tfrecord", val="val.tfrecord", image_size=8, batch=6, steps=4, **options
    )
    logged = pytest.approx(read_metrics(run, "eval")[-1]["loss"], rel=1e-4)
    belfry.run("export", run, out="w.npz")
    for weights in (run, "w.npz"):
        loss, log = evaluate(belfry, weights)
        assert loss == logged
        assert ("taken to count from 1" in log) == (first == 1 and not options)
    assert evaluate(belfry, run, first_label=1 - first)[0] != logged
