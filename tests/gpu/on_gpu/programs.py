"""Runs the bundle's programs and PyTorch against a deadline, and logs what they print."""

import contextlib
import copy
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Without graphs, and with each launch waited for, a failure names its layer.
FOR_DIAGNOSIS = {
    "CUDNN_LOGLEVEL_DBG": "2",
    "CUDNN_LOGDEST_DBG": "stderr",
    "CUDA_LAUNCH_BLOCKING": "1",
    "BELFRY_CUDA_GRAPHS": "false",
}


class CheckError(Exception):
    pass


class OutOfTimeError(CheckError):
    pass


class SkipError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise CheckError(message)


def records(run, event):
    found = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return [record for record in found if record["event"] == event]


class Programs:
    def __init__(self, sizes, results, scratch):
        self.sizes, self.results, self.scratch = sizes, results, scratch
        self.log = (results / "log.txt").open("w", buffering=1)
        self.deadline = 0
        self.variables = {}
        # Belfry gets the very cuDNN and cuBLAS that PyTorch has.
        wheels = [Path(root, "nvidia", name, "lib") for root in sys.path for name in ("cudnn", "cu13")]
        inherited = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
        self.bare_path = [HERE / "lib", *inherited]
        self.full_path = [HERE / "lib", *filter(Path.is_dir, wheels), *inherited]

    def for_diagnosis(self):
        other = copy.copy(self)
        other.variables = FOR_DIAGNOSIS
        return other

    def run(self, *command, libraries=None):
        """Returns standard output and standard error. `libraries` replaces LD_LIBRARY_PATH."""
        command = [str(word) for word in command]
        left = self.deadline - time.monotonic()
        if left <= 1:
            raise OutOfTimeError("no time was left for it")
        env = {name: value for name, value in os.environ.items() if not name.startswith("BELFRY_")}
        env["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, self.full_path if libraries is None else libraries))
        env |= self.variables
        # Files, since a child that outlives the command would hold a pipe open.
        with (
            tempfile.TemporaryFile("w+", errors="replace") as out,
            tempfile.TemporaryFile("w+", errors="replace") as err,
        ):
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=env,
                cwd=self.scratch,
                start_new_session=True,
            )
            try:
                status = process.wait(left)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            out.seek(0)
            err.seek(0)
            output, errors = out.read(), err.read()
        self.log.write(f"$ {' '.join(command)}\n{output[-30000:]}{errors[-30000:]}[status {status}]\n\n")
        if status is None:
            raise OutOfTimeError(f"stopped after {left:.0f} s")
        complaints = re.findall(r"^.*(?:error|Error|ERROR|stand-in:).*$", errors + output, re.MULTILINE)
        require(status == 0, (complaints or [f"status {status}"])[0])
        return output, errors

    def train(self, libraries=None, **options):
        """Returns the run's folder, and the log."""
        run = Path(tempfile.mkdtemp(dir=self.scratch), "run")
        options = {"device": "cuda:0", "data": "synthetic", "dir": run, "verbose": "true"} | options
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        return run, self.run(HERE / "bin" / "belfry", "train", *flags, libraries=libraries)[1]

    def torch(self, script, *arguments):
        """Returns the JSON that one of the PyTorch scripts prints."""
        if not all(importlib.util.find_spec(package) for package in ("torch", "torchvision")):
            raise SkipError(f"{sys.executable} has no torch and torchvision")
        command = [sys.executable, HERE / script, f"--device={self.sizes['torch_device']}", *arguments]
        return json.loads(self.run(*command, libraries=self.bare_path[1:])[0].splitlines()[-1])
