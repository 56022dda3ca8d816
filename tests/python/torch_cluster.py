"""A chief and servers by hand, with forked workers that call fit; and scripts as users start them."""

import json
import multiprocessing
import os
import sys
import textwrap
import time
from pathlib import Path

import safetensors.torch

from belfry_torch import fit, library
from harness import PATIENCE_SECONDS, free_address
from harness.processes import ROOT


class Worker:
    """Leaves its model in LOG.safetensors, or its error in LOG.error."""

    def __init__(self, make_job, address, log):
        self._model, self._error = log.with_suffix(".safetensors"), log.with_suffix(".error")
        self._process = multiprocessing.get_context("fork").Process(
            target=self._run, args=[make_job, address]
        )
        self._process.start()
        self.pid = self._process.pid

    def _run(self, make_job, address):
        os.environ["BELFRY_JOIN"] = address
        try:
            job = make_job()
            fit(**job)
            state = {name: tensor.clone() for name, tensor in job["model"].state_dict().items()}
            safetensors.torch.save_file(state, self._model)
        except BaseException as error:
            self._error.write_text(f"{type(error).__name__}: {error}")
        os._exit(0)

    @property
    def running(self):
        return self._process.is_alive()

    def describe(self):
        return f"worker {self.pid}: {self._error.read_text() if self._error.exists() else 'no error'}"

    def _wait(self):
        self._process.join(PATIENCE_SECONDS)
        assert not self.running

    def model(self):
        self._wait()
        assert self._model.exists(), self.describe()
        return safetensors.torch.load_file(self._model)

    def error(self):
        self._wait()
        return self._error.read_text()

    def kill(self):
        self._process.kill()
        self._process.join()


class TorchCluster:
    def __init__(self, belfry):
        self.belfry = belfry
        belfry.binary = library.program_path()
        self.workers = []
        self.address = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    def chief(self, dir, again=False, **options):
        self.address = self.address if again else free_address()
        return self.belfry.start("ps", dir=dir, listen=self.address, **options)

    def server(self):
        return self.belfry.start("ps", join=self.address)

    def worker(self, make_job):
        self.workers.append(
            Worker(make_job, self.address, self.belfry.folder / f"worker-{len(self.workers)}")
        )
        return self.workers[-1]

    def workers_at_work(self):
        status = self.belfry.run("status", self.address, json=True, status=None)
        members = json.loads(status.stdout)["members"] if status.returncode == 0 else []
        return sum(member["role"] == "worker" and member["ready"] for member in members)

    def python(self, *arguments, prefix=(), **env):
        """Starts Python afresh. `prefix` may be the words of `belfry run ... --`."""
        if not os.environ.get("BELFRY_TEST_INSTALLED"):
            env |= {"BELFRY_BUILD": str(self.belfry.build), "PYTHONPATH": str(ROOT / "python")}
        return self.belfry.start_program([*prefix, sys.executable, *arguments], "python", env)

    def script(self, text, **options):
        (self.belfry.folder / "train.py").write_text(textwrap.dedent(text))
        return self.python("train.py", **options)


def gated(job):
    """No tower of a step gets past the number in the file `gate`, so that faults fall within the run."""
    loss = job["loss"]
    sys.argv.append(f"--cache={os.getpid()}")  # Workers may differ in their arguments.

    def waiting_loss(batch, tower):
        while tower.step >= int(Path("gate").read_text() or 0):
            time.sleep(0.005)
        return loss(batch, tower)

    return job | {"loss": waiting_loss}
