"""A disk that is full, or that fails chosen system calls; fail_files.c says how."""

import errno
import resource
from pathlib import Path

from harness.processes import ROOT

EVERY, NONE = 0, -1


def failing_disk(belfry, pattern, number=errno.EIO, nth=EVERY):
    """A `prefix` for a command. `pattern` is matched against "CALL PATH", as in "read */checkpoint-*"."""
    builds = (belfry.build, ROOT / "build")
    tool = next(path for build in builds if (path := build / "tests" / "fail_files").exists())
    return [tool, belfry.folder / "file-calls.log", pattern, number, nth]


def matched_calls(belfry):
    """What the last command with that prefix has matched so far."""
    return (belfry.folder / "file-calls.log").read_text().splitlines()


def fill_disk(process, file_bytes=500_000):
    """Limits the size of its files. By default that leaves room for resnet8's metrics, but no checkpoint."""
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (file_bytes, resource.RLIM_INFINITY))


def free_disk(process):
    fill_disk(process, resource.RLIM_INFINITY)


def contents(folder):
    """The bytes of every file under a folder, by relative path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
