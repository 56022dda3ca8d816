"""`belfry data`, with its results as Python values."""

import json
import re
import shlex
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from harness.datasets import write_png


@cache
def grey_png(shade):
    with tempfile.NamedTemporaryFile() as file:
        write_png(file.name, np.full((2, 2, 3), shade, np.uint8))
        return Path(file.name).read_bytes()


def put(belfry, files):
    """Maps paths to text, to bytes, or to the shade of a grey image."""
    for name, content in files.items():
        path = belfry.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = grey_png(content) if isinstance(content, int) else content
        path.write_bytes(data.encode() if isinstance(data, str) else data)


def put_data(belfry, files):
    """As `put`, in the folder `d`."""
    put(belfry, {f"d/{name}": content for name, content in files.items()})


def follow_advice(belfry, data, choices):
    """Asserts that `data check` refuses and offers each "--flag value" in turn. Returns all as options."""
    options = {"data": data}
    for choice in choices:
        assert choice in re.findall("`(.*?)`", belfry.refused("data", "check", **options))
        flag, value = shlex.split(choice)
        options[flag[2:].replace("-", "_")] = value
    return options


def dump(belfry, data, **options):
    """The images and the labels."""
    (belfry.folder / "dump.npz").unlink(missing_ok=True)
    belfry.run("data", "dump", data=data, out="dump.npz", **options)
    with np.load(belfry.folder / "dump.npz") as arrays:
        return arrays["images"], arrays["labels"]


def shades(belfry, data, **options):
    """A (shade, label) for each grey image."""
    images, labels = dump(belfry, data, **options)
    return list(zip(images[:, 0, 0, 0].tolist(), labels.tolist(), strict=True))


def check(belfry, data, status=0, **options):
    return json.loads(belfry.run("data", "check", data=data, json=True, status=status, **options).stdout)


def class_counts(belfry, data, **options):
    """A (name, training images, validation images) for each class."""
    return [(row["name"], row["train"], row["val"]) for row in check(belfry, data, **options)["classes"]]
