"""Progress as a user sees it: a bar on a real pseudo-terminal, plain lines in a pipe."""

import fcntl
import os
import pty
import re
import select
import termios

import pytest

from harness import PATIENCE_SECONDS, checkpoints, endless_job, last_step, read_metrics

BAR = r"step +(\d+)/(\d+) \[#*\.*\]  loss \d+\.\d+  [\d.]+ img/s  \d+(:\d\d|h\d\dm) left"


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """The controlling terminal of one `belfry train`."""

    def __init__(self, belfry, columns, **options):
        self.keyboard, screen = pty.openpty()
        termios.tcsetwinsize(screen, (24, columns))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
        session = {"process_group": None, "start_new_session": True, "preexec_fn": take_terminal}
        options = {"dir": "run", "device": "cpu", "workers": 2, "ps": 2} | options
        self.train = belfry.start("train", **options, env={"TERM": "xterm"}, popen_options=streams | session)
        os.close(screen)
        self.text = ""

    def read(self, until=None):
        """Reads until a pattern shows, or until every process has left the terminal."""
        while not (until and re.search(until, self.text)):
            assert select.select([self.keyboard], [], [], PATIENCE_SECONDS)[0], self.text
            try:
                self.text += os.read(self.keyboard, 4096).decode()
            except OSError:
                assert not until, self.text
                os.close(self.keyboard)
                return

    def frames(self):
        return re.findall(r"\r(step [^\r\n\x1b]*)\x1b\[K", self.text)

    def screen(self):
        """The lines that remain visible; every redraw starts with a return and erases the rest."""
        return [line.rpartition("\r")[2].replace("\x1b[K", "") for line in self.text.split("\r\n")]


@pytest.fixture
def job(tiny_data):
    return {"model": "resnet8", "data": tiny_data, "batch": 8, "towers": 4, "epochs": 2}


def test_a_terminal_gets_one_bar_that_fills(belfry, job):
    terminal = Terminal(belfry, 80, **job)
    terminal.read()
    terminal.train.wait(0)
    assert all(re.fullmatch(BAR, frame) for frame in terminal.frames()), terminal.frames()
    assert re.match(r"step  1/24 \[#?\.+\]", terminal.frames()[0])
    screen = terminal.screen()
    [bar] = [line for line in screen if "img/s" in line]
    assert re.match(r"step 24/24 \[#+\].* 0:00 left$", bar)
    assert [line[:7] for line in screen if "top-1" in line] == ["epoch 1", "epoch 2"]
    assert screen[-1] == ""


@pytest.mark.parametrize("columns", [20, 66])
def test_the_bar_never_wraps(belfry, job, columns):
    terminal = Terminal(belfry, columns, **job)
    terminal.read()
    assert 0 < max(map(len, terminal.frames())) < columns


def test_ctrl_c_on_the_keyboard_checkpoints_and_the_same_command_goes_on(belfry, tiny_data):
    run, stopped_at = belfry.folder / "run", 0
    for _ in range(2):
        terminal = Terminal(belfry, 100, **endless_job(tiny_data))
        terminal.read(until=BAR)
        assert int(re.search(BAR, terminal.text)[1]) == stopped_at + 1
        os.write(terminal.keyboard, b"\x03")
        terminal.read()
        assert not terminal.train.wait(130).children()
        stopped_at = last_step(run)
        assert max(checkpoints(run)) == stopped_at
        assert "warning" not in terminal.text
        assert terminal.screen()[-1] == ""


def test_a_pipe_gets_plain_lines(belfry, job):
    train = belfry.run("train", **job, dir="run", device="cpu", log_steps=10)
    assert not re.search(r"[\r\x1b]", train.stdout + train.stderr)
    assert "96 training and 28 validation images, 4 classes, 8 px" in train.stdout
    assert "batch 8 in 4 towers of 2, 24 steps" in train.stdout
    lines = re.findall(
        r"^step (\d+)/24  epoch (\d)/2  lr \S+  loss \S+  \S+ img/s  \S+ left$", train.stdout, re.M
    )
    assert lines == [("10", "1"), ("20", "2"), ("24", "2")]
    final = read_metrics(belfry.folder / "run", "eval")[-1]
    assert f"epoch 2, step 24: top-1 {final['correct1'] / 28:.2%}" in train.stdout
