"""Whichever file operation fails, earlier files are intact and the same command reaches the same bits."""

import errno
import random
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Belfry, checkpoints, endless_job, figures, read_metrics
from harness.disk_faults import NONE, contents, failing_disk, matched_calls

RANDOM_PARTS = r"(?<=\.)[0-9a-f]{8}(?=\.partial)|(?<=\.partial\.)\w+(\.part)?|(?<=tfevents\.)[\d.]+(?=\.job-)"
LOGS = ("metrics.jsonl", "mlperf.log", "events.out.")


class Scenario:
    """A command, the folder `disk` as it is beforehand, and what the command makes of it undisturbed."""

    def __init__(self, belfry, *arguments, **options):
        self.arguments, self.options = arguments, options
        self.start = shutil.copytree(belfry.folder / "disk", belfry.folder / "start")
        self.before = contents(self.start)
        self.run(belfry, prefix=failing_disk(belfry, f"* {belfry.folder}/disk*", nth=NONE))
        self.end = belfry.folder / "disk"
        self.after = contents(self.end)
        calls = (call.replace(str(belfry.folder), "*") for call in matched_calls(belfry))
        counts = Counter(re.sub(RANDOM_PARTS, "*", call) for call in calls)
        self.operations = [(call, nth) for call, count in counts.items() for nth in range(1, count + 1)]

    def run(self, belfry, **extra):
        return belfry.run(*self.arguments, **self.options, **extra)

    def check_earlier_files(self, disk):
        """A checkpoint may be pruned, and a model renamed, only as the undisturbed command does it."""
        now = contents(disk)
        for name, content in self.before.items():
            if any(log in name for log in LOGS):
                assert now[name].startswith(content), name
            elif name.endswith("status.json"):
                assert now[name].startswith(b'{"state"')
            elif content in self.after.values():
                assert content in now.values(), name
            elif now.get(name) != content:
                assert name not in now
                assert max(checkpoints(disk / "run")) > int(re.search(r"checkpoint-(\d+)", name)[1])
        assert not [name for name in now if name.endswith(".damaged")]

    def check_result(self, disk):
        now = contents(disk)
        results = [name for name in self.after if not re.search("|".join([*LOGS, "status.json"]), name)]
        last = max(checkpoints(self.end / "run"))
        for name in results:
            # One that the disk refused is made up for by a later one.
            if name in now or "checkpoint-" not in name or f"checkpoint-{last}." in name:
                assert now[name] == self.after[name], name
        assert figures(disk / "run") == figures(self.end / "run")

    def fail(self, folder, call, nth, number):
        """Returns whether the command came to that operation, which for those on a timer is not certain."""
        with Belfry(folder) as belfry:
            disk = shutil.copytree(self.start, folder / "disk")
            try:
                first = self.run(belfry, prefix=failing_disk(belfry, call, number, nth), status=None)
                assert first.returncode in (0, 1, 2), first.describe()
                self.check_earlier_files(disk)
                if first.returncode == 0:
                    self.check_result(disk)
                else:
                    first.error_line()
                    self.run(belfry)
                    self.check_result(disk)
            except Exception as failure:
                failure.add_note(f"with {errno.errorcode[number]} at number {nth} of `{call}`")
                raise
            reached = len(matched_calls(belfry)) >= nth
        shutil.rmtree(folder)
        return reached


def make_scenario(belfry, data, kind):
    job = endless_job(data, steps=3, schedule="constant", dir="disk/run", device="cpu", threads=1, mllog=True)
    job |= {"checkpoint_steps": 1, "keep_last": 1, "eval_steps": 2, "eval_samples": 4}
    (belfry.folder / "disk").mkdir()
    (belfry.folder / "disk" / "notes.txt").write_text("the user's own")
    if kind == "run":
        return Scenario(belfry, "train", **job)
    run = belfry.train(**job | {"steps": 2, "keep_last": 2})
    assert len(read_metrics(run, "step")) == 2
    if kind == "resume":
        return Scenario(belfry, "train", **job)
    if kind == "overwrite":
        (run / "model.safetensors").unlink()
        return Scenario(belfry, "train", **job, overwrite=True)
    return Scenario(belfry, "export", "disk/run", out=f"disk/{kind}")


def sweep(belfry, data, kind, sample=None):
    scenario = make_scenario(belfry, data, kind)
    faults = [
        (*operation, number) for operation in scenario.operations for number in (errno.EIO, errno.ENOSPC)
    ]
    if sample:
        faults = random.Random(kind).sample(faults, sample)
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(scenario.fail, belfry.folder / str(i), *fault) for i, fault in enumerate(faults)]
    failures = [failure for attempt in tries if (failure := attempt.exception())]
    if failures:
        raise BaseExceptionGroup(f"{len(failures)} of {len(faults)} faults did harm", failures)
    reached = sum(attempt.result() for attempt in tries)
    print(f"{kind}: {len(scenario.operations)} operations; {reached} of {len(faults)} faults struck")
    assert reached > len(faults) / 2


@pytest.mark.parametrize("kind", ["run", "resume", "exported"])
def test_some_operations(belfry, tiny_data, kind):
    sweep(belfry, tiny_data, kind, sample=8)


@pytest.mark.long
@pytest.mark.parametrize(
    "kind", ["run", "resume", "overwrite", "exported", "m.npz", "m.onnx", "m.safetensors"]
)
def test_every_operation(belfry, tiny_data, kind):
    sweep(belfry, tiny_data, kind)
