"""Roles started one by one, and the one oracle for all that happens to them: an undisturbed run."""

import signal

from harness.processes import free_address, wait_until
from harness.runs import assert_same_tensors, checkpoints, last_step, read_metrics, wait_for_step


def endless_job(data, **changes):
    """A job that no test outlasts, however fast the machine. Its rate differs at every step."""
    return {"model": "resnet8", "data": data, "batch": 8, "towers": 4, "steps": 100_000, "lr": 0.02} | changes


def figures(run):
    """The losses, rates and counts in a run's metrics, by step and event: all that no cluster may change."""
    kept = (
        "step",
        "event",
        "loss",
        "lr",
        "samples",
        "correct1",
        "correct5",
        "balanced_accuracy",
        "mean_average_precision",
    )
    return sorted([record.get(key, 0) for key in kept] for record in read_metrics(run) if "loss" in record)


def _history(run, after, until):
    """A stop may come between the last step and its evaluation."""
    return [row for row in figures(run) if after < row[0] < until or row[:2] == [until, "step"]]


def assert_undisturbed(belfry, run, job, logged_after=0):
    """The run's newest checkpoint, and its metrics until then, are those of a small cluster left in peace.

    A run that lost its folder has metrics only after some step.
    """
    step, path = checkpoints(run).popitem()
    oracle = belfry.folder / f"oracle-{len(belfry.processes)}"
    checkpointing = {"checkpoint_steps": step, "keep_last": 0, "keep_best": False}
    train = belfry.start("train", **job, dir=oracle, device="cpu", **checkpointing)
    wait_until(
        lambda: step in checkpoints(oracle), f"the oracle's step {step}", train, timeout=120 + step / 5
    )
    wait_for_step(oracle, step, train)
    train.kill()
    assert_same_tensors(path, checkpoints(oracle)[step])
    assert [record["step"] for record in read_metrics(run, "step")] == list(range(logged_after + 1, step + 1))
    assert _history(run, logged_after, step) == _history(oracle, logged_after, step)


class Cluster:
    """`roles` maps each name to what starts it, and `self[name]` is its latest process.

    `common` goes to every role, and `chief` adds options that are not the job's.
    """

    def __init__(self, belfry, job, shards=1, workers=1, feeders=1, chief=None, **common):
        self.belfry, self.job, self.common = belfry, job, common
        self.run = belfry.folder / "run"
        self.address = free_address()
        self.roles = {
            "chief": ("ps", job | {"ps": shards, "dir": self.run, "listen": self.address} | (chief or {}))
        }
        self.processes = {}
        for number in range(2, shards + 1):
            self.add(f"ps-{number}")
        for number in range(1, feeders + 1):
            self.add(f"feeder-{number}")
        for number in range(1, workers + 1):
            self.add(f"worker-{number}")

    def __getitem__(self, name):
        return self.processes[name]

    def add(self, name):
        """The name's first word is the subcommand."""
        command = name.split("-")[0]
        own = {"device": "cpu"} if command == "worker" else {"listen": free_address()}
        self.roles[name] = (command, {"join": self.address, "threads": 1} | own)

    def configure(self, name, **options):
        self.roles[name][1].update(options)

    def start(self, *names):
        """The named roles, or all."""
        for name in names or self.roles:
            command, options = self.roles[name]
            self.processes[name] = self.belfry.start(command, name=name, **self.common | options)
        return self

    def kill(self, *names):
        for name in names:
            self.processes.pop(name).kill()

    def kill_all(self):
        self.kill(*list(self.processes))

    def restart(self, name):
        self.kill(name)
        self.start(name)

    def train_until(self, step, **limits):
        """Also asserts that no role exits on the way."""
        wait_for_step(self.run, step, *self.processes.values(), **limits)

    def train_on(self, steps=3, **limits):
        self.train_until(last_step(self.run) + steps, **limits)

    def stop_chief(self):
        chief = self.processes.pop("chief")
        chief.signal(signal.SIGTERM)
        chief.wait(128 + signal.SIGTERM)

    def wait_until_done(self):
        for process in self.processes.values():
            process.wait(0)

    def assert_undisturbed(self, **options):
        """Ends the cluster at a checkpoint, and compares that with the oracle."""
        for process in self.processes.values():
            assert process.running, process.describe()
        self.stop_chief()
        self.kill_all()
        assert max(checkpoints(self.run)) == last_step(self.run)
        assert_undisturbed(self.belfry, self.run, self.job, **options)
