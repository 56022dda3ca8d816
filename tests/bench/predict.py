"""`belfry predict` on JPEG files with resnet50, beside ONNX Runtime on the export. Both decode the files."""

import argparse
import itertools
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from compare import TUNED_ALLOCATOR, compare, watch
from training import real_data

from harness import Belfry, Process

JOB = Path(__file__).with_name("predict_onnx_job.py")
MODES = {"streams": "ONNX, a core an image", "batches": "ONNX, batches of 8"}


def link_images(folder, count):
    folder.mkdir()
    photographs = itertools.cycle(sorted(real_data("imagenet-300").glob("*/*")))
    for number in range(count):
        (folder / f"{number:05}.jpg").symlink_to(next(photographs).resolve())


def save_weights(path):
    """Speed does not depend on the values, so none are downloaded."""
    import safetensors.torch
    import torchvision

    safetensors.torch.save_file(torchvision.models.resnet50(zero_init_residual=True).state_dict(), path)


def with_belfry(belfry, count):
    process = belfry.start("predict", "images", weights="resnet50.safetensors", device="cpu", json=True)
    seconds, memory = watch(process)
    assert len(process.stdout.splitlines()) == count
    return {"images/s, start to finish": count / seconds, "memory, MiB": memory}


def with_onnx_runtime(folder, count, mode):
    command = [sys.executable, JOB, mode, folder / "resnet50.onnx", folder / "images"]
    process = Process(command, folder / mode, env=os.environ | TUNED_ALLOCATOR)
    seconds, memory = watch(process)
    assert len(json.loads(process.stdout)) == count
    return {"images/s, start to finish": count / seconds, "memory, MiB": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=MODES, default=list(MODES))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Belfry(scratch) as belfry:
        folder = Path(scratch)
        try:
            link_images(folder / "images", arguments.images)
        except FileNotFoundError as error:
            print(f"skipped: {error}")
            return
        save_weights(folder / "resnet50.safetensors")
        belfry.run("export", "resnet50.safetensors", out="resnet50.onnx")
        contenders = {"Belfry": partial(with_belfry, belfry, arguments.images)}
        for mode in arguments.peers:
            contenders[MODES[mode]] = partial(with_onnx_runtime, folder, arguments.images, mode)
        compare(f"resnet50 on {arguments.images} JPEG files", contenders, arguments.rounds)


if __name__ == "__main__":
    main()
