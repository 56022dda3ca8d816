"""Nobody reads a process's output: a full pipe, or a terminal after Ctrl-S."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import termios
import time

import pytest

from harness import TINY_JOB, Cluster, checkpoints, endless_job, last_step, wait_for_step, wait_until


class FullPipe:
    def __init__(self):
        self.reader, self.writer = os.pipe()
        os.write(self.writer, bytes(fcntl.fcntl(self.writer, fcntl.F_GETPIPE_SZ)))
        self.streams = dict.fromkeys(("stdout", "stderr"), self.writer)

    def read_all(self):
        os.close(self.writer)
        with open(self.reader, "rb") as reader:
            return reader.read().lstrip(b"\0").decode()


class StoppedTerminal:
    def __init__(self):
        self.keyboard, self.screen = pty.openpty()
        termios.tcflow(self.screen, termios.TCOOFF)
        self.streams = dict.fromkeys(("stdout", "stderr"), self.screen)

    def read_all(self):
        termios.tcflow(self.screen, termios.TCOON)
        os.close(self.screen)
        text = b""
        with contextlib.suppress(OSError):
            while more := os.read(self.keyboard, 4096):
                text += more
        os.close(self.keyboard)
        return text.decode()


def test_train_ends_with_its_pipe_unread_and_a_late_reader_gets_every_line(belfry):
    pipe = FullPipe()
    run = belfry.train(**TINY_JOB, steps=30, val="none", log_steps=1, popen_options=pipe.streams)
    assert (run / "model.safetensors").exists()
    text = pipe.read_all()
    assert re.findall(r"^step (\d+)/", text, re.M) == [str(step) for step in range(1, 31)]
    assert "done: the model is" in text


def test_under_ctrl_s_the_supervisor_still_restarts_and_stops(belfry, tiny_data):
    terminal, run = StoppedTerminal(), belfry.folder / "run"
    options = {"dir": run, "device": "cpu", "env": {"TERM": "xterm"}, "popen_options": terminal.streams}
    train = belfry.start("train", **endless_job(tiny_data), **options)
    wait_for_step(run, 3, train)
    os.kill(train.children()["worker-1"], signal.SIGKILL)
    wait_for_step(run, last_step(run) + 20, train)
    train.signal(signal.SIGTERM)
    wait_until(lambda: checkpoints(run), "a checkpoint")
    assert "worker-1 died of SIGKILL" in terminal.read_all()
    train.wait(143)


def test_no_role_waits_for_its_reader(belfry, tiny_data):
    """The unknown variable gives each role a warning to print."""
    pipe = FullPipe()
    job = endless_job(tiny_data, steps=10)
    cluster = Cluster(belfry, job, shards=2, env={"BELFRY_TYPO": 1}, popen_options=pipe.streams)
    cluster.start().wait_until_done()
    assert pipe.read_all().count("BELFRY_TYPO") == len(cluster.roles)


def test_a_stalled_standard_output_does_not_hold_up_the_log(belfry, tiny_data):
    streams = {"stdout": FullPipe().writer}
    cluster = Cluster(belfry, endless_job(tiny_data), chief={"popen_options": streams}).start()
    cluster.train_on()
    belfry.run("set", cluster.address, "lr=0.5")
    cluster["chief"].wait_for_log("the learning rate is 0.5")


@pytest.mark.parametrize("command", ["train", "ps"])
def test_the_last_error_reaches_a_slow_reader(belfry, command):
    terminal = StoppedTerminal()
    process = belfry.start(command, **TINY_JOB, steps=3, key="missing", popen_options=terminal.streams)
    time.sleep(0.5)
    assert "error: cannot read the key missing" in terminal.read_all().splitlines()[-1]
    process.wait(1)


@pytest.mark.long
def test_a_terminal_that_stays_stopped_does_not_keep_a_process(belfry):
    terminal = StoppedTerminal()
    belfry.train(**TINY_JOB, steps=3, val="none", popen_options=terminal.streams)


def test_closed_streams_do_not_send_output_into_other_files(belfry):
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    run = belfry.train(**TINY_JOB, steps=3, val="none", prefix=closing)
    assert last_step(run) == 3
