"""From launch to resnet50's first committed step, in Belfry and under torchrun."""

import argparse
import signal
import tempfile
import time

from compare import compare
from recovery import start_torchrun
from training import imagenet_job

from harness import Belfry, read_metrics, wait_for_step

STEPS = 3


def measure(run, start):
    began = time.time()
    process = start()
    try:
        wait_for_step(run, STEPS, process)
    finally:
        process.signal(signal.SIGTERM)
        process.wait(None)
    times = [record["time"] for record in read_metrics(run, "step")[:STEPS]]
    step = (times[-1] - times[0]) / (STEPS - 1)
    return {"seconds to the first commit": times[0] - began, "beyond a usual step": times[0] - began - step}


def with_belfry():
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        job = imagenet_job("resnet50", 32, STEPS) | {"towers": 2, "dir": "run", "device": "cpu"}
        return measure(belfry.folder / "run", lambda: belfry.start("train", **job))


def with_torchrun():
    job = {"model": "resnet50", "image_size": 224, "num_classes": 300, "batch": 32, "checkpoint_steps": 100}
    with tempfile.TemporaryDirectory() as folder:
        return measure(folder, lambda: start_torchrun(folder, **job))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    contenders = {"Belfry": with_belfry, "torchrun": with_torchrun}
    compare("resnet50, 224 px, batch 32", contenders, parser.parse_args().rounds)
