"""Starts the real binary, and ends what it started."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Only a hang should reach this, however loaded the machine is.
PATIENCE_SECONDS = 120

TINY_JOB = {
    "model": "resnet8",
    "data": "synthetic",
    "image_size": 8,
    "num_classes": 4,
    "batch": 8,
    "towers": 4,
}

_reserved_ports = []


def flags(**options):
    """flags(image_size=8, overwrite=True, val=None) gives ["--image-size=8", "--overwrite=true"]."""
    return [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in options.items()
        if value is not None
    ]


def free_port():
    """A loopback port that the kernel gives to nobody else while the tests run, and that a role can bind."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved_ports.append(holder)
    return holder.getsockname()[1]


def free_address():
    return f"127.0.0.1:{free_port()}"


def output_of(*command, **options):
    """The standard output of another program, which must succeed."""
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def wait_until(condition, what, *processes, timeout=PATIENCE_SECONDS, interval=0.005):
    """Returns the condition's first true value. Fails at once if one of `processes` ends first."""
    deadline = time.monotonic() + timeout
    while True:
        ended = [process for process in processes if not process.running]
        if value := condition():
            return value
        assert not ended, f"while waiting for {what}, {ended[0].describe()}"
        assert time.monotonic() < deadline, f"no {what} within {timeout} s"
        time.sleep(interval)


class Process:
    """A process in a group of its own, whose output goes to LOG.out and LOG.err."""

    def __init__(self, command, log, **popen_options):
        self.command = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]
        self._out, self._err = Path(f"{log}.out"), Path(f"{log}.err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            options = {
                "stdin": subprocess.DEVNULL,
                "stdout": out,
                "stderr": err,
                "process_group": 0,
            } | popen_options
            # Descendants inherit the mark, which finds them even as orphans.
            self._mark = uuid.uuid4().hex
            options["env"] = (options.get("env") or os.environ) | {"HARNESS_MARK": self._mark}
            self._popen = subprocess.Popen(self.command, **options)
        self.pid = self._popen.pid

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    @property
    def stdout(self):
        return self._out.read_bytes().decode(errors="replace")

    @property
    def stderr(self):
        return self._err.read_bytes().decode(errors="replace")

    def describe(self):
        state = "runs" if self.running else f"ended with {self.returncode}"
        return f"`{' '.join(self.command)}` {state}; {self._err} ends:\n{self.stderr[-2000:]}"

    def signal(self, number):
        self._popen.send_signal(number)

    def wait(self, status=0, timeout=PATIENCE_SECONDS):
        """Asserts that the process ends with this status; None accepts any."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(timeout)
        assert not self.running, self.describe()
        assert status in (None, self.returncode), self.describe()
        return self

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.stderr), f"{pattern!r} in {self._err}", self)

    def error_line(self):
        """Asserts that the process printed exactly one error, last, and returns it."""
        lines = self.stderr.splitlines()
        assert [line for line in lines if ": error: " in line] == lines[-1:] != [], self.describe()
        return lines[-1]

    def children(self):
        """The live processes that this one started, even once it has ended: their --name to their id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if int(folder.name) != self.pid and self._mark.encode() in (folder / "environ").read_bytes():
                    names = re.findall(rb"\0--name=([^\0]*)", (folder / "cmdline").read_bytes())
                    found[names[-1].decode() if names else folder.name] = int(folder.name)
        return found

    def memory_bytes(self, field):
        """A field of /proc/PID/status: "VmRSS" is what is resident now, and "VmHWM" the most so far."""
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024

    def descriptor_count(self):
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def kill(self):
        self.signal(signal.SIGKILL)
        self._popen.wait()


class Belfry:
    """Runs $BELFRY_BUILD/belfry (default: build/) in `folder`. Leaving the context ends all that it started.

    Keyword arguments become flags, except `env`, `prefix` (a wrapper command) and `popen_options`.
    """

    def __init__(self, folder):
        self.build = Path(os.environ.get("BELFRY_BUILD", ROOT / "build")).resolve()
        self.binary = self.build / "belfry"
        self.folder = Path(folder)
        self.processes = []
        # Killed processes cannot remove their sockets, whose paths must be short.
        self.scratch = Path(tempfile.mkdtemp(prefix="belfry-test-"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        shutil.rmtree(self.scratch, ignore_errors=True)
        for process in self.processes:
            assert not re.search(r"SUMMARY: \w+Sanitizer", process.stderr), process.describe()

    def environment(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BELFRY_")}
        # ThreadSanitizer cannot see how ZeroMQ's and oneDNN's own threads synchronise.
        suppressions = Path(__file__).with_name("tsan.supp")
        inherited.setdefault(
            "TSAN_OPTIONS", f"ignore_noninstrumented_modules=1 suppressions='{suppressions}'"
        )
        # No test may call Hugging Face's hub by accident, or use the developer's account and cache.
        inherited = {
            name: value for name, value in inherited.items() if not name.startswith(("HF_", "HUGGINGFACE_"))
        }
        inherited["HF_HUB_OFFLINE"] = "1"
        # Only the tests of the report need to wait for one.
        inherited["BELFRY_REPORT"] = "false"
        return inherited | dict.fromkeys(("TMPDIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME"), str(self.scratch))

    def start_program(self, command, label, env=None, **popen_options):
        """Starts any command, with the folder, environment and logs that `belfry` gets."""
        logs = self.folder / "logs"
        logs.mkdir(parents=True, exist_ok=True)
        process = Process(
            command,
            logs / f"{len(self.processes):03}-{label}",
            cwd=self.folder,
            env=self.environment() | {name: str(value) for name, value in (env or {}).items()},
            **popen_options,
        )
        self.processes.append(process)
        return process

    def start(self, *arguments, env=None, prefix=(), popen_options=None, **options):
        label = re.sub(r"\W+", "-", str(options.get("name") or (arguments or ["belfry"])[0]))[:40]
        command = [*prefix, self.binary, *arguments, *flags(**options)]
        return self.start_program(command, label, env, **(popen_options or {}))

    def run(self, *arguments, status=0, timeout=PATIENCE_SECONDS, **options):
        return self.start(*arguments, **options).wait(status, timeout)

    def refused(self, *arguments, status=None, **options):
        """Asserts status 1 or 2, or the given one, and a single error line, which it returns."""
        process = self.run(*arguments, status=status, **options)
        assert process.returncode in (1, 2), process.describe()
        return process.error_line()

    def status(self, target):
        """What `belfry status --json` says of an address or a run's folder."""
        return json.loads(self.run("status", target, json=True).stdout)

    def wait_until_ready(self, address, name, *processes):
        """Until the chief at `address` lists that member as ready."""

        def is_ready():
            return any(row["name"] == name and row["ready"] for row in self.status(address)["members"])

        wait_until(is_ready, f"{name} to be ready", *processes)

    def train(self, dir="run", **options):
        """Trains to the end, on the CPU unless told otherwise, and returns the run's folder."""
        self.run("train", dir=dir, **{"device": "cpu"} | options)
        return self.folder / dir
