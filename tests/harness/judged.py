"""For tests of eval and predict: data on which a model makes mistakes, other heads, and the results."""

import csv
import json

import numpy as np

from harness.datasets import write_png
from harness.runs import read_safetensors, write_safetensors

SCRIPT = "<img src=x onerror=console.error(1)><script>console.error('ran');\" autofocus a='&amp;"
JOB = {"model": "resnet8", "batch": 16, "towers": 2, "augment": "none", "lr": 0.05, "threads": 1}


def make_noisy_folders(root, names, train=16, val=12, seed=0):
    """ROOT/train/NAME/*.png and ROOT/val/..., where noise nearly hides each class's colour.

    Class i has val + i validation images, so that balanced accuracy is not plain accuracy.
    """
    random = np.random.default_rng(seed)
    for place, name in enumerate(names):
        colour = random.integers(100, 156, 3)
        for split, count in (("train", train), ("val", val + place)):
            for index in range(count):
                pixels = colour + random.integers(-25, 25, 3) + random.integers(-70, 70, (8, 8, 3))
                write_png(root / split / name / f"{index}.png", pixels.astype(np.uint8))
    return root


def with_head(run, path, weight, bias):
    """Writes the run's network with another classifier, as a foreign file. Returns the flags that use it."""
    tensors = read_safetensors(run)[0] | {"fc.weight": np.float32(weight), "fc.bias": np.float32(bias)}
    write_safetensors(path, tensors)
    return {"weights": path, "model": "resnet8", "image_size": 8, "crop_fraction": 1, "device": "cpu"}


def make_many_classes(run, folder, classes, images):
    """A random head of so many outputs, and an image for each of the first. Returns the flags for eval."""
    random = np.random.default_rng(1)
    folder.mkdir()
    names = [f"kind {i} of many" for i in range(classes)]
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names))
    for name in names[:images]:
        write_png(folder / "val" / name / "0.png", random.integers(0, 256, (8, 8, 3), dtype=np.uint8))
    flags = with_head(run, folder / "many.safetensors", random.normal(size=(classes, 64)), np.zeros(classes))
    return flags | {"data": folder / "val", "classes": folder / "classes.txt"}


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def probabilities(belfry, weights, files, **options):
    """What `predict` gives each file, in the order of the classes."""
    lines = belfry.run("predict", *files, weights=weights, json=True, **options).stdout.splitlines()
    return np.array(
        [np.array(line["probabilities"])[np.argsort(line["indices"])] for line in map(json.loads, lines)]
    )
