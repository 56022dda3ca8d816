"""Several labels and class weights against PyTorch, and such a model in timm and ONNX Runtime."""

import numpy as np
import pytest
import timm
import torch
from draws import SEED, mix_up
from onnx_files import open_onnx
from torch.nn import functional
from twins import Images, assert_alike, condition, make_twin, train_belfry, train_twin

from harness.judged import probabilities

SHAPE = {"steps": 2, "batch": 12, "towers": 2}
# A smaller step would be lost in the rounding of scales that start at 1.
SGD = {"lr": 0.2, "momentum": 0.9, "weight_decay": 0}
CLASSES, SMOOTHING = 4, 0.1


def write_table(belfry, marks, side=16):
    images = Images.write(belfry.folder / "images", len(marks), side, 1)
    rows = [f"{index:03}.png," + ",".join(map(str, row)) for index, row in enumerate(marks.tolist())]
    table = images.folder / "class-00/labels.csv"
    table.write_text("\n".join(["file,a,b,c,d", *rows]))
    return Images(table, images.inputs, torch.arange(len(marks)))


def compare(belfry, marks, loss, **options):
    """`loss` takes a tower's logits and targets."""
    torch.manual_seed(0)
    start, images = condition(make_twin("resnet8", CLASSES)), write_table(belfry, marks)
    ours = train_belfry(belfry, "resnet8", start, images, workers=2, seed=SEED, **SHAPE, **SGD, **options)

    def tower_loss(model, inputs, rows, step, tower):
        targets = marks[rows].double()
        if alpha := options.get("mixup"):
            inputs, own = mix_up(inputs, alpha, step, tower)
            targets = torch.lerp(targets.flip(0), targets, own)
        return loss(model(inputs), targets)

    assert_alike(start, ours, train_twin(start, images, loss=tower_loss, **SHAPE, **SGD))


def several_marks():
    chances = torch.tensor([0.15, 0.3, 0.4, 0.6])
    marks = (torch.rand(24, CLASSES, generator=torch.Generator().manual_seed(1)) < chances).int()
    assert marks.sum(1).min() == 0 and marks.sum(1).max() > 1
    return marks


@pytest.mark.parametrize(("weights", "mixup"), [(None, 0), ("balanced", 2), ("b=5,d=0.5", 0)])
def test_several_labels(belfry, weights, mixup):
    marks = several_marks()
    positives = marks.sum(0).double()
    pos_weight = {"balanced": (24 - positives) / positives, "b=5,d=0.5": torch.tensor([1, 5, 1, 0.5])}.get(
        weights
    )

    def loss(logits, targets):
        smoothed = targets * (1 - SMOOTHING) + SMOOTHING / 2
        return functional.binary_cross_entropy_with_logits(logits, smoothed, pos_weight=pos_weight)

    compare(belfry, marks, loss, label_smoothing=SMOOTHING, class_weights=weights, mixup=mixup)


@pytest.mark.parametrize("weights", ["balanced", "b=5,d=0.5"])
def test_weighted_cross_entropy(belfry, weights):
    labels = torch.tensor([0, 3, 2, 3, 1, 3, 2, 3, 3, 2, 3, 3] * 2)
    weight = (
        1 / labels.bincount().double() if weights == "balanced" else torch.tensor([1, 5, 1, 0.5]).double()
    )

    # Each step's batch has the data's proportions, so PyTorch's own mean over it has this divisor too.
    def loss(logits, targets):
        total = functional.cross_entropy(
            logits, targets.argmax(1), weight, reduction="sum", label_smoothing=SMOOTHING
        )
        return total / (len(logits) * weight[labels].mean())

    compare(belfry, functional.one_hot(labels), loss, label_smoothing=SMOOTHING, class_weights=weights)


def test_exports_give_independent_probabilities(belfry):
    images = write_table(belfry, several_marks(), side=32)
    run = belfry.train(
        model="mobilenetv3_small_100", data=images.folder, batch=12, steps=2, lr=0.01, recompute_bn=12
    )
    files = sorted(images.folder.parent.glob("*.png"))

    ours, inputs = probabilities(belfry, run, files), images.inputs.float()
    belfry.run("export", run, out="model.onnx")
    session = open_onnx(belfry.folder / "model.onnx")
    np.testing.assert_allclose(session.run(["probabilities"], {"input": inputs.numpy()})[0], ours, atol=1e-4)
    assert session.get_modelmeta().custom_metadata_map["labels-per-image"] == "several"

    belfry.run("export", run, out="timm")
    model = timm.create_model(f"local-dir:{belfry.folder / 'timm'}", pretrained=True).eval()
    with torch.no_grad():
        np.testing.assert_allclose(model(inputs).sigmoid(), ours, atol=1e-4)
    assert "sigmoid" in model.pretrained_cfg["description"]
    torch.save(model.state_dict(), belfry.folder / "timm/plain.pth")
    np.testing.assert_allclose(
        probabilities(belfry, "timm/plain.pth", files, exif_orientation=False), ours, atol=1e-6
    )
