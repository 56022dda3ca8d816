"""`belfry run` and `belfry host`: the supervisor with a program's copies, and as one host of several."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from harness import (
    TINY_JOB,
    assert_same_tensors,
    assert_undisturbed,
    checkpoints,
    endless_job,
    flags,
    free_address,
    free_port,
    last_step,
    read_metrics,
    wait_for_step,
    wait_until,
)
from harness.library import build_uninstalled
from harness.processes import ROOT

SHORT = flags(steps=20, batch=64, towers=4, lr=0.1, schedule="constant")
ENDLESS = flags(steps=10**8, batch=64, towers=4, lr=0.1, schedule="constant")


@pytest.fixture(scope="module")
def spiral(module_belfry):
    return build_uninstalled(module_belfry, ROOT / "examples/spiral.c")


@pytest.fixture
def asking(spiral):
    def command(*jobs):
        script = Path(__file__).with_name("asking_program.py")
        return ["--", sys.executable, script, spiral, *map(json.dumps, jobs)]

    return command


def job(folder, *options, flags=SHORT, **behaviour):
    return {"options": ["--dir", folder, *options], "flags": flags} | behaviour


def answers(process):
    return [json.loads(line) for line in process.stdout.splitlines() if line.startswith("{")]


def copies(process):
    """The processes that have no --name."""
    return [pid for name, pid in process.children().items() if name.isdigit()]


def test_a_plain_program_has_the_same_bits_through_kills_and_a_resume(belfry, spiral):
    run = belfry.folder / "run"
    command = ["run", "--dir=run", "--workers=2", "--ps=2", "--", spiral, *ENDLESS]
    first = belfry.start(*command)
    wait_for_step(run, 3, first)
    os.kill(copies(first)[0], signal.SIGKILL)
    first.wait_for_log(r"worker-\d died of SIGKILL; starting it again")
    wait_until(lambda: len(copies(first)) == 2, "the copy's return", first)
    first.signal(signal.SIGINT)
    assert not first.wait(130).children()
    assert "error" not in first.stderr
    assert max(checkpoints(run)) == last_step(run)

    steps = f"--steps={last_step(run) + 5}"
    assert "resuming after" in belfry.run(*command, steps).stderr
    belfry.run("run", "--dir=alone", "--", spiral, *ENDLESS, steps)
    assert_same_tensors(run / "model.safetensors", belfry.folder / "alone/model.safetensors")


def test_a_plain_program_that_comes_after_the_end_does_not_wait_for_a_chief(belfry, spiral):
    late = (
        '[ $BELFRY_WORKER_INDEX = 0 ] || until grep -qs done run/status.json; do sleep .05; done; exec "$@"'
    )
    run = belfry.run("run", "--dir=run", "--workers=2", "--", "sh", "-c", late, "sh", spiral, *SHORT)
    assert "warning" not in run.stderr
    assert not run.children()


def test_jobs_in_turn_reach_copies_that_work_idle_or_come_late(belfry, asking):
    jobs = job("one", idle=[1], late=[2]), job("two", "--checkpoint-steps", "10", "--keep-last", "1")
    run = belfry.run("run", "--workers=3", "--ps=2", "--keep-last=0", *asking(*jobs))
    assert sorted(answers(run), key=lambda answer: (answer["job"], answer["name"])) == [
        {"job": number, "over": True, "dir": str(belfry.folder / name), "name": f"worker-{copy}"}
        for number, name in enumerate(["one", "two"])
        for copy in (1, 2, 3)
    ]
    assert {10, 20} <= set(checkpoints(belfry.folder / "two"))
    assert_same_tensors(belfry.folder / "one/model.safetensors", belfry.folder / "two/model.safetensors")


def test_the_programs_options_count_although_the_command_line_names_the_folder(belfry, asking):
    belfry.run("run", "--dir=given", "--workers=2", *asking(job("asked", "--checkpoint-steps=10")))
    assert {10, 20} <= set(checkpoints(belfry.folder / "given"))
    assert not (belfry.folder / "asked").exists()


def test_a_traceback_is_shown_once_and_its_status_kept(belfry):
    script = "import atexit, os; atexit.register(os._exit, 7); raise ValueError('no such column')"
    run = belfry.run("run", "--workers=3", "--", sys.executable, "-c", script, status=7)
    assert run.stderr.count("Traceback") == run.stderr.count("ValueError: no such column") == 1
    assert run.error_line().endswith("exited with status 7")


def test_a_copy_that_fails_in_mid_run_leaves_a_checkpoint(belfry, spiral):
    script = '[ $BELFRY_WORKER_INDEX = 0 ] && exec "$@"; until [ -e fail ]; do sleep .05; done; exit 3'
    run = belfry.start("run", "--dir=run", "--workers=2", "--", "sh", "-c", script, "sh", spiral, *ENDLESS)
    wait_for_step(belfry.folder / "run", 3, run)
    (belfry.folder / "fail").touch()
    assert run.wait(3).error_line().startswith("worker-2: ")
    assert max(checkpoints(belfry.folder / "run")) == last_step(belfry.folder / "run")
    assert not run.children()


def test_a_copy_that_fails_after_the_job_lets_the_others_finish(belfry, asking):
    _, *program = asking(job("run"))
    script = '"$@"; [ $BELFRY_WORKER_INDEX = 1 ] && { sleep .2; touch failing; exit 3; }\n'
    script += "until [ -e failing ]; do sleep .05; done; sleep .5; touch saved"
    belfry.run("run", "--workers=2", "--", "sh", "-c", script, "sh", *program, status=3)
    assert (belfry.folder / "saved").exists()


def test_a_refused_job_reaches_the_program_and_is_shown_once(belfry, asking):
    run = belfry.run("run", "--workers=2", *asking(job("run", "--keep-last=many")), status=2)
    assert run.stderr.count("Traceback") == run.stderr.count("many") == 1


def test_belfry_stop_ends_the_program_too(belfry, asking):
    run = belfry.start("run", "--workers=2", *asking(job("run", flags=ENDLESS), job("next")))
    wait_for_step(belfry.folder / "run", 3, run)
    belfry.run("stop", "run")
    assert not run.wait(0).children()
    assert "Traceback" not in run.stderr
    assert not (belfry.folder / "next").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["run"], 2, "no program is named"),
        (["run", "python", "train.py"], 2, "put -- before"),
        (["run", "--", "no-such-program"], 2, "cannot run no-such-program: No such file"),
        (["run", "--lr=1", "--", "true"], 2, "set it in the program"),
        (["host", "--recipe=mnist", "--", "true"], 2, "set it in the program"),
        (["run", "--serve-fd=0"], 2, "no stream socket"),
        (["run", "--dir=run", "--", "true"], 1, "has ended before its job"),
    ],
)
def test_misuse_gets_one_line(belfry, arguments, status, expected):
    assert expected in belfry.refused(*arguments, status=status)


def test_a_served_socket_gets_its_answers_and_closing_it_checkpoints(belfry, spiral):
    run = belfry.folder / "run"
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile("rw") as lines:
        server = belfry.start(
            "run", workers=0, serve_fd=theirs.fileno(), popen_options={"pass_fds": [theirs.fileno()]}
        )

        def ask(line):
            print(line, file=lines, flush=True)
            return json.loads(lines.readline())

        assert "malformed" in ask("[1, 2")["error"]
        assert "--dir" in ask('{"job": 0, "options": []}')["error"]
        address = ask('{"job": 1, "options": ["--dir", "run"]}')["join"]
        worker = belfry.start_program([spiral, "--join", address, *ENDLESS], "worker")
        wait_for_step(run, 3, server, worker)
        ours.shutdown(socket.SHUT_WR)
        assert json.loads(lines.readline())["stopped"]
    assert not server.wait(None).children()
    assert max(checkpoints(run)) == last_step(run)


def test_a_server_ends_with_its_owner_although_a_fork_holds_the_socket(belfry):
    script = """if True:
        import os, socket, subprocess, sys, time
        ours, theirs = socket.socketpair()
        subprocess.Popen([sys.argv[1], "run", f"--serve-fd={theirs.fileno()}"], pass_fds=[theirs.fileno()])
        theirs.close()
        ours.sendall(b'{"job": 0, "options": ["--dir", "run"]}\\n')
        ours.recv(1)
        if os.fork() == 0:
            ours.makefile().readlines()
    """
    owner = belfry.run(prefix=[sys.executable, "-c", script])
    wait_until(lambda: not owner.children(), "the end of the chief, its supervisor and the fork")


@pytest.fixture
def hosts(belfry):
    """Starts pretended hosts with one key. The one without `join` is the first."""
    belfry.run("keygen", "key")
    address = free_address()

    def start(name, *command, join=False, **options):
        where = {"join": address, "listen": "127.0.0.1"} if join else {"listen": address}
        return belfry.start(
            "host", *flags(key="key", name=name, host_name=name, **where, **options), *command
        )

    return start


def test_hosts_restart_their_roles_and_leave_without_losing_a_step(belfry, hosts, tiny_data):
    job, run = endless_job(tiny_data), belfry.folder / "run"
    feeder_port = free_port()
    second = hosts("b", join=True, device="cpu", data=tiny_data, feeder_port=feeder_port)
    first = hosts("a", **job, dir=run, ps=2, device="cpu")
    wait_for_step(run, 3, first, second)
    assert first.children().keys() == {"chief@a", "worker-1@a", "feeder-1@a"}
    assert second.children().keys() == {"ps@b", "worker-1@b", "feeder-1@b"}
    socket.create_connection(("127.0.0.1", feeder_port)).close()
    os.kill(second.children()["worker-1@b"], signal.SIGKILL)
    second.wait_for_log("worker-1 died of SIGKILL; starting it again")

    second.signal(signal.SIGTERM)
    assert not second.wait(143).children()
    third = hosts("c", join=True, workers=0)
    first.wait_for_log("ps@c has joined")
    wait_for_step(run, last_step(run) + 3, first, third)
    wait_until(lambda: "ps@c" in belfry.run("status", "run", key="key").stdout, "its joining", third)
    assert third.children().keys() == {"ps@c"}
    belfry.run("stop", "run", key="key")
    first.wait(0), third.wait(0)
    steps = [record["step"] for record in read_metrics(run, "step")]
    assert steps == sorted(set(steps))
    assert_undisturbed(belfry, run, job)


def test_a_host_without_the_data_says_so_and_leaves(belfry, hosts):
    hosts("a", **TINY_JOB, steps=10**6, dir="run", device="cpu")
    second = hosts("b", join=True, device="cpu", data="nowhere").wait(None)
    assert second.returncode in (1, 2)
    assert "nowhere" in second.error_line()
    assert not second.children()


def test_hosts_run_a_program(belfry, hosts, spiral, asking):
    second = hosts("b", "--", spiral, *SHORT, join=True, workers=2)
    first = hosts("a", *asking(job("run", idle=[0]), job("next")), ps=2)
    second.wait(0)
    first.wait(1)
    done, refused = answers(first)
    assert done == {"job": 0, "over": True, "dir": str(belfry.folder / "run"), "name": "worker-1@a"}
    assert "runs one job" in refused["error"]


def test_a_program_goes_on_under_the_heir_when_the_first_host_is_lost(belfry, hosts, spiral):
    command, run = ["--", spiral, *ENDLESS], belfry.folder / "heir"
    first = hosts("a", *command, dir="first", ps=2, replicas=2)
    second = hosts("b", *command, join=True, dir=run)
    status = ["status", "first", "--key=key", "--json"]
    wait_until(lambda: '"heir":"ps@b"' in belfry.run(*status, status=None).stdout, "an heir", first, second)
    wait_for_step(belfry.folder / "first", 20, first, second)
    first.kill()
    wait_for_step(run, last_step(belfry.folder / "first") + 20, second)
    belfry.run("stop", run, key="key")
    assert not second.wait(0).children()
    assert [record["step"] for record in read_metrics(run, "step")] == list(range(1, last_step(run) + 1))
