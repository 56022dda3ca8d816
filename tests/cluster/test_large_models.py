"""Models whose state is too large for the chief to hold: over 256 MiB, and in the long tests up to 4.2 GB."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import statistics
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from harness import checkpoints, flags, free_address, last_step, wait_for_step
from harness.disk_faults import fill_disk, free_disk
from harness.library import build_uninstalled

LAYER_BYTES = 4 * 2500 * 2001
JOB = {"batch": 2, "towers": 2, "lr": 0.01, "schedule": "constant", "weight_decay": 0}


def state_bytes(layers, optimizer):
    return layers * LAYER_BYTES * {"momentum": 2, "adamw": 3}[optimizer]


@pytest.fixture(scope="module")
def program(module_belfry):
    return build_uninstalled(module_belfry, Path(__file__).with_name("library_large.c"), "-O3")


@pytest.fixture(autouse=True)
def delete_runs(tmp_path):
    yield
    shutil.rmtree(tmp_path / "run", ignore_errors=True)


def processor_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Job:
    """Some servers, the chief first, and one worker."""

    def __init__(self, belfry, program, layers, servers, chief=None, **options):
        address, self.run = free_address(), belfry.folder / "run"
        self.chief = belfry.start("ps", dir="run", listen=address, ps=servers, keep_last=1, **chief or {})
        self.servers = [self.chief] + [belfry.start("ps", join=address) for _ in range(servers - 1)]
        command = [program, layers, *flags(join=address, **JOB | options)]
        self.worker = belfry.start_program(command, "worker")
        self.processor_seconds = {}  # That all had used when each step was logged.

    def finish(self):
        """Returns each process's peak bytes: `VmHWM` in all, and `RssAnon` without shared memory."""
        peaks = {process: Counter() for process in [*self.servers, self.worker]}
        deadline = time.monotonic() + 1200
        while running := [process for process in peaks if process.running]:
            assert time.monotonic() < deadline and not any(process.returncode for process in peaks), (
                self.chief.describe()
            )
            for process in running:
                found = re.findall(
                    r"(VmHWM|RssAnon):\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                peaks[process] |= Counter({key: int(value) * 1024 for key, value in found})
            if (step := last_step(self.run)) not in self.processor_seconds:
                with contextlib.suppress(OSError):
                    self.processor_seconds[step] = sum(processor_seconds(process) for process in peaks)
            time.sleep(0.02)
        for process in peaks:
            assert "warning" not in process.wait().stderr, process.describe()
        return peaks


def assert_weights(path, layers, steps, optimizer, towers=2):
    """The first and the last tensors, against the same updates in NumPy."""
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_bytes))
    for tensor, name in [
        (0, "layer0.weight"),
        (2 * layers - 2, f"layer{layers - 1}.weight"),
        (2 * layers - 1, f"layer{layers - 1}.bias"),
    ]:
        weights, first, second = np.arange(1009) / 1009, 0, 0
        for step in range(1, steps + 1):
            gradient = weights - (tensor + (towers - 1) / 2) / 8
            if optimizer == "momentum":
                first = 0.9 * first + gradient
                weights = weights - 0.01 * first
            else:
                first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
                weights = weights - 0.01 * first / (1 - 0.9**step) / (
                    np.sqrt(second / (1 - 0.999**step)) + 1e-8
                )
        begin, end = header[name]["data_offsets"]
        actual = np.fromfile(path, "f4", (end - begin) // 4, offset=8 + header_bytes + begin)
        np.testing.assert_allclose(actual, np.resize(weights, actual.size), atol=1e-5, err_msg=name)


def test_a_streamed_checkpoint_survives_a_full_disk_and_resumes_on_other_servers(belfry, program):
    job = Job(belfry, program, 7, servers=2, steps=10**6)
    wait_for_step(job.run, 1, job.chief, job.worker)
    fill_disk(job.chief, 10 * LAYER_BYTES)
    job.chief.signal(signal.SIGTERM)
    job.chief.wait_for_log("stops once it has saved")
    job.servers[1].kill()
    job.worker.kill()
    free_disk(job.chief)
    job.chief.wait(128 + signal.SIGTERM)
    saved = last_step(job.run)
    assert list(checkpoints(job.run)) == [saved] and not list(job.run.glob("*.partial"))

    job = Job(belfry, program, 7, servers=6, steps=saved + 3, chief={"checkpoint_steps": saved + 1})
    peaks = job.finish()
    assert f"resuming after step {saved}" in job.chief.stderr
    assert_weights(job.run / "model.safetensors", 7, saved + 3, "momentum")
    assert peaks[job.chief]["RssAnon"] < state_bytes(7, "momentum")


@pytest.mark.long
@pytest.mark.parametrize("optimizer", ["adamw", "momentum"])
@pytest.mark.parametrize("layers", [7, 70])
def test_35_and_350_million_weights_train_and_resume(belfry, program, layers, optimizer):
    """Prints the figures of docs/runs.md."""
    options = {"optimizer": optimizer, "batch": 1, "towers": 1}
    servers, step_seconds = Counter(), []
    for steps in (5, 7):
        job = Job(belfry, program, layers, servers=2, chief={"checkpoint_steps": 3}, steps=steps, **options)
        peaks = job.finish()
        servers |= sum((peaks[server] for server in job.servers), Counter())
        marks = sorted(job.processor_seconds.items())[1:]
        step_seconds += [(b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(marks)]
    assert "resuming after step 5" in job.chief.stderr
    assert_weights(job.run / "model.safetensors", layers, 7, optimizer, towers=1)
    own, in_all = (servers[key] / state_bytes(layers, optimizer) for key in ("RssAnon", "VmHWM"))
    print(
        f"{optimizer}, {layers * 5} M weights: servers hold {own:.2f} states, or {in_all:.2f} "
        f"with shared memory; a step takes {statistics.median(step_seconds):.3f} s of processors"
    )
    if layers == 70:
        # Shared memory has a gradient and the worker's next weights, which under momentum make a third state.
        assert (own if optimizer == "momentum" else in_all) < 3
