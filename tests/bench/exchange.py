"""Exchange and update of resnet50's 102 MB without the compute, beside bare ZeroMQ and Gloo."""

import argparse
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from compare import TUNED_ALLOCATOR, compare

from harness import Belfry, Process, free_port

PARAMETERS = 25_557_032


def belfry_step(workers, keyed=False, model="resnet50", **options):
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        if keyed:
            belfry.run("keygen", "key")
            options |= {"key": "key", "local_sockets": False}
        result = belfry.run(
            "bench", "exchange", "--json", model=model, workers=workers, timeout=600, **options
        )
        return {"ms a step": json.loads(result.stdout)["step_ms"]}


def bare_step(workers):
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        command = [belfry.build / "tests/bare_zeromq", workers, PARAMETERS, f"ipc://{belfry.scratch}/bare"]
        return {"ms a step": float(Process(command, Path(folder, "bare")).wait(timeout=600).stdout)}


def gloo_step(workers):
    command = [
        sys.executable,
        Path(__file__).with_name("exchange_gloo_job.py"),
        str(workers),
        str(free_port()),
    ]
    with tempfile.TemporaryDirectory() as folder:
        process = Process(command, Path(folder, "gloo"), env=os.environ | TUNED_ALLOCATOR)
        return {"ms a step": float(process.wait(timeout=600).stdout)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for count in arguments.workers:
        contenders = {
            "Belfry": partial(belfry_step, count),
            "bare ZeroMQ": partial(bare_step, count),
            "Gloo and fused SGD": partial(gloo_step, count),
            "Belfry, --wire bf16": partial(belfry_step, count, wire="bf16"),
            "Belfry, TCP": partial(belfry_step, count, local_sockets=False),
            "Belfry, TCP and --key": partial(belfry_step, count, keyed=True, steps=12),
        }
        compare(f"{count} workers", contenders, arguments.rounds)
