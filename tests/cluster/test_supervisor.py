"""`belfry train` as a parent of processes."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import (
    TINY_JOB,
    Cluster,
    assert_undisturbed,
    checkpoints,
    endless_job,
    free_address,
    last_step,
    read_metrics,
    wait_for_step,
    wait_until,
)
from harness.processes import output_of

NAMES = {"chief", "ps-2", "feeder-1", "worker-1", "worker-2"}


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def arguments(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().split("\0")


@pytest.fixture
def job(tiny_data):
    return endless_job(tiny_data)


@pytest.fixture
def run(belfry):
    return belfry.folder / "run"


@pytest.fixture
def training(belfry, job, run):
    def start(**options):
        train = belfry.start("train", **job, **{"dir": run, "workers": 2, "ps": 2, "device": "cpu"} | options)
        wait_for_step(run, 3, train)
        return train

    return start


def test_a_finished_job_is_quiet_and_leaves_nothing(belfry):
    train = belfry.run("train", **TINY_JOB, steps=3, val="none", workers=3, ps=2, feeders=2, device="cpu")
    assert not train.children()
    assert "warning" not in train.stderr
    assert len((train.stdout + train.stderr).splitlines()) <= 13, train.stdout + train.stderr
    assert len(list(belfry.folder.glob("runs/*/model.safetensors"))) == 1
    assert not [path for path in belfry.scratch.rglob("*") if path.is_socket()]


def test_a_finished_job_is_not_trained_again(belfry):
    run = belfry.train(**TINY_JOB, steps=3, val="none")
    before = read_metrics(run)
    belfry.train(**TINY_JOB, steps=3, val="none", workers=2, ps=2)
    assert read_metrics(run) == before
    assert not belfry.processes[-1].children()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGQUIT, signal.SIGTERM], ids=lambda n: n.name)
def test_no_child_outlives_it_even_a_frozen_one(training, number):
    train = training(prefix=["prlimit", "--core=0"])
    assert train.children().keys() == NAMES
    os.kill(train.children()["worker-2"], signal.SIGSTOP)
    train.signal(number)
    train.wait(128 + number if number == signal.SIGTERM else -number)
    wait_until(lambda: not train.children(), "the children's end")


@pytest.mark.parametrize("delay", [0, 0.003, 0.01, 0.03])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda n: n.name)
def test_a_signal_during_the_start_leaves_no_child(belfry, job, number, delay):
    train = belfry.start("train", **job, workers=3, ps=2, device="cpu")
    time.sleep(delay)
    train.signal(number)
    assert train.wait(None).returncode in (-number, 128 + number)
    assert "error" not in train.stderr
    wait_until(lambda: not train.children(), "the children's end")


def test_a_signal_to_the_whole_group_still_checkpoints(training, run):
    """As `timeout` sends it: to the process, and again to its group."""
    train = training()
    train.signal(signal.SIGTERM)
    os.killpg(train.pid, signal.SIGTERM)
    train.wait(143)
    assert max(checkpoints(run)) == last_step(run)


def test_a_signal_to_every_process_still_checkpoints(training, run):
    """As systemd and Slurm send it."""
    train = training()
    for pid in [*train.children().values(), train.pid]:
        os.kill(pid, signal.SIGTERM)
    train.wait(143)
    assert max(checkpoints(run)) == last_step(run)


def test_a_second_interrupt_does_not_wait_for_the_chief(training):
    train = training()
    os.kill(train.children()["chief"], signal.SIGSTOP)
    train.signal(signal.SIGINT)
    train.wait_for_log("second Ctrl-C")
    with contextlib.suppress(KeyError, ProcessLookupError):
        os.kill(train.children()["chief"], signal.SIGSTOP)
    time.sleep(0.3)
    train.signal(signal.SIGINT)
    assert not train.wait(130).children()


def test_stopping_the_chief_stops_all(training):
    train = training()
    os.kill(train.children()["chief"], signal.SIGTERM)
    assert not train.wait(143).children()


def test_suspending_it_suspends_all(training, run):
    train = training()
    train.signal(signal.SIGTSTP)
    pids = [train.pid, *train.children().values()]
    wait_until(lambda: all(state(pid) == "T" for pid in pids), "every process to be stopped", train)
    train.signal(signal.SIGCONT)
    wait_for_step(run, last_step(run) + 3, train)


def test_it_survives_a_hang_up_under_nohup_and_a_closed_pipe(training, run):
    reader = subprocess.Popen(["head", "-n", "1"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with reader:
        train = training(prefix=["nohup"], log_steps=1, popen_options={"stdout": reader.stdin})
    children = train.children()
    train.signal(signal.SIGHUP)
    wait_for_step(run, last_step(run) + 20, train)
    assert train.children() == children


def test_crashed_children_come_back_and_overwrite_applies_once(belfry, training, job, run):
    train = training(overwrite=True, checkpoint_steps=2, keep_last=0)
    wait_until(lambda: 2 in checkpoints(run), "a checkpoint", train)
    first_step = read_metrics(run, "step")[0]
    for name in sorted(NAMES):
        os.kill(train.children()[name], signal.SIGKILL)
        train.wait_for_log(f"{name} died of SIGKILL")
        wait_until(lambda: train.children().keys() == NAMES, f"{name}'s return", train)
        wait_for_step(run, last_step(run) + 3, train)
    train.signal(signal.SIGTERM)
    train.wait(143)
    assert read_metrics(run, "step")[0] == first_step
    assert_undisturbed(belfry, run, job)


def test_a_members_error_is_shown_once_however_late_the_supervisor_is(belfry, job, tmp_path):
    """The supervisor lingers on the chief's status channel, its first. Meanwhile a feeder fails, and the
    chief remarks on that."""
    (tmp_path / "linger.c").write_text("""
        #include <poll.h>
        #include <stdlib.h>
        #include <sys/socket.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        static int chiefs_channel = -1;
        __attribute__((constructor)) static void spare_the_children(void) { unsetenv("LD_PRELOAD"); }
        int socketpair(int domain, int type, int protocol, int ends[2])
        {
            int result = syscall(SYS_socketpair, domain, type, protocol, ends);
            if (chiefs_channel < 0) chiefs_channel = ends[0];
            return result;
        }
        ssize_t recv(int channel, void *data, size_t bytes, int flags)
        {
            if (channel == chiefs_channel) poll(&(struct pollfd){channel, POLLIN}, 1, 300);
            return recvfrom(channel, data, bytes, flags, NULL, NULL);
        }
    """)
    output_of("cc", "-shared", "-fPIC", "linger.c", "-o", "linger.so", cwd=tmp_path)
    options = job | {"data": "no-such-folder", "device": "cpu"}
    belfry.refused("train", **options, prefix=["env", f"LD_PRELOAD={tmp_path}/linger.so"])
    assert belfry.processes[-1].stderr.count("no-such-folder") == 1, belfry.processes[-1].stderr


def test_a_crash_loop_ends_with_the_childs_own_words(training, run):
    train = training(prefix=["prlimit", "--core=0"])
    while train.running:
        with contextlib.suppress(KeyError, OSError):
            pid = train.children()["worker-2"]
            Path(f"/proc/{pid}/fd/2").write_text("assertion `sound' failed\n")
            os.kill(pid, signal.SIGABRT)
        time.sleep(0.02)
    line = train.wait(1).error_line()
    assert line.startswith("worker-2: error: died of SIGABRT")
    assert "assertion `sound' failed" in line
    pauses = [line.split()[-2] for line in train.stderr.splitlines() if "starting it again" in line]
    assert pauses == ["0.1", "0.2", "0.4", "0.8", "1.6"]
    assert max(checkpoints(run)) == last_step(run)
    assert not train.children()


@pytest.mark.parametrize(("given", "expected"), [(None, "--threads=1"), (3, "--threads=3")])
def test_workers_share_the_cores_unless_threads_is_given(training, given, expected):
    two_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    children = training(prefix=["taskset", "-c", two_cores], threads=given).children()
    for name in ("worker-1", "worker-2"):
        assert [word for word in arguments(children[name]) if word.startswith("--threads")] == [expected]


def test_spares_leave_their_cores_to_the_workers_with_towers(belfry, tiny_data):
    cores = sorted(os.sched_getaffinity(0))[:2]
    job = endless_job(tiny_data, batch=16, towers=1, workers=3, device="cpu")
    train = belfry.start("train", **job, prefix=["taskset", "-c", ",".join(map(str, cores))])
    train.wait_for_log("worker-1: computing on")
    assert "towers for only 1 of its 3 workers" in train.stderr.splitlines()[0]
    assert train.stderr.splitlines()[0].endswith("train with --towers 3 --batch 24")
    assert f"--threads={len(cores)}" in arguments(train.children()["worker-1"])


def test_a_chief_says_how_to_use_the_workers_that_join(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data, batch=16, towers=1), workers=2).start()
    cluster["chief"].wait_for_log("towers for only 1 of its 2 workers.* --towers 2\n")


def test_variables_reach_only_the_roles_that_they_are_for(belfry, tiny_data, run):
    variables = {
        "BELFRY_DIR": run,
        "BELFRY_STEPS": 3,
        "BELFRY_PS": 2,
        "BELFRY_JOIN": free_address(),
    }
    train = belfry.run(
        "train", model="resnet8", data=tiny_data, batch=8, device="cpu", env=variables | {"BELFRY_TYPO": 1}
    )
    assert last_step(run) == 3
    assert train.stderr.count("warning") == train.stderr.count("BELFRY_TYPO") == 1


def test_a_worker_from_outside_can_join(belfry, job, run):
    address = free_address()
    train = belfry.start("train", **job, dir=run, workers=0, ps=2, listen=address)
    worker = belfry.start("worker", join=address, device="cpu")
    wait_for_step(run, 3, train, worker)
    assert train.children().keys() == {"chief", "ps-2", "feeder-1"}


def test_what_a_child_writes_to_stderr_is_shown_and_decides_nothing(training, run):
    train = training()
    Path(f"/proc/{train.children()['chief']}/fd/2").write_text("chief: error: only a library's words\n")
    train.wait_for_log("only a library's words")
    os.kill(train.children()["worker-2"], signal.SIGKILL)
    train.wait_for_log("worker-2 died of SIGKILL; starting it again")
    wait_until(lambda: train.children().keys() == NAMES, "the worker's return", train)
