"""Runs programs on the stand-in GPUs."""

import os
import struct
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from harness import PATIENCE_SECONDS, read_metrics, read_safetensors
from harness.processes import ROOT

BUILD = Path(os.environ.get("BELFRY_BUILD", ROOT / "build")).resolve()
STAND_IN = BUILD / "tests" / "stand-in"
MISUSE_STATUS = 99

needs_stand_in = pytest.mark.skipif(
    not (STAND_IN / "libcudart.so.13").exists(), reason="the CUDA backend was not built: there is no toolkit"
)
needs_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", "-rmnpf", "--mount-proc", "true"], capture_output=True, check=False).returncode
    != 0,
    reason="this user may not make namespaces",
)


def on_stand_in(*first_folders, **settings):
    """An environment in which libraries and the module come from `first_folders`, or else the stand-in."""
    folders = os.pathsep.join(map(str, [*first_folders, STAND_IN, BUILD]))
    return {"LD_LIBRARY_PATH": folders} | {
        f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()
    }


def run_tool(name, *arguments, env):
    """One of the programs in tests/gpu, with standard error in `stdout` too."""
    return subprocess.run(
        [BUILD / "tests" / name, *map(str, arguments)],
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )


def new_report(folder):
    folder.mkdir()
    return folder


def read_report(folder):
    """The stand-in's counters, summed over all processes."""
    counters = Counter()
    for file in folder.iterdir():
        for name, amount in struct.iter_unpack("56sQ", file.read_bytes()):
            counters[name.rstrip(b"\0").decode()] += amount
    return +counters


def train(belfry, dir, stand_in=None, **options):
    """On both GPUs, unless told otherwise. Returns the run's folder and the stand-in's counters."""
    report = new_report(belfry.folder / f"report-{len(belfry.processes)}")
    env = on_stand_in(report=report, **stand_in or {})
    process = belfry.run("train", dir=dir, verbose=True, env=env, **{"device": "cuda"} | options)
    assert "stand-in:" not in process.stderr
    return belfry.folder / dir, read_report(report)


def losses(run):
    return [record["loss"] for record in read_metrics(run, "step")]


def update_error(run, expected_run, start_run):
    """How far the run's change to the tensors is from the expected change, as a share of that."""
    actual, expected, start = (read_safetensors(path)[0] for path in (run, expected_run, start_run))
    trained = [name for name in expected if name.endswith(("weight", "bias"))]
    difference = np.concatenate([(actual[name] - expected[name]).ravel() for name in trained])
    update = np.concatenate([(expected[name] - start[name]).ravel() for name in trained])
    return np.linalg.norm(difference) / np.linalg.norm(update)
