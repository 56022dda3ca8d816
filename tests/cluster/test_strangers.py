"""Callers without the key hold little, and a process that runs out of descriptors says so."""

import contextlib
import resource
import select
import struct

import pytest

from harness import Cluster, endless_job, wait_until
from harness.clients import connect
from harness.proxy import COMMAND, LONG, MORE, Proxy

GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"PLAIN".ljust(20, b"\0") + bytes(32)
MEBIBYTE = bytes(2**20)


@pytest.fixture
def cluster(belfry, tiny_data):
    belfry.run("keygen", "key")
    return Cluster(belfry, endless_job(tiny_data), key="key")


def wait_for_hang_up(caller):
    with contextlib.suppress(ConnectionError):
        while caller.recv(4096):
            pass


def limit_descriptors(process, count):
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (count, count))


def test_large_and_endless_messages_are_not_buffered(cluster):
    cluster.start("chief")["chief"].wait_for_log("listening")
    before = cluster["chief"].memory_bytes("VmHWM")
    large = struct.pack(">BQ", COMMAND | LONG, 61 * 2**20), MEBIBYTE
    endless = b"", (struct.pack(">BQ", MORE | LONG, 2**17) + bytes(2**17)) * 8
    with contextlib.ExitStack() as callers:
        for opening, piece in [large, endless] * 8:
            caller = callers.enter_context(connect(cluster.address))
            with pytest.raises(ConnectionError):
                caller.sendall(GREETING + opening)
                for _ in range(60):
                    caller.sendall(piece)
        assert cluster["chief"].memory_bytes("VmHWM") < before + 16 * 2**20


def test_a_recorded_password_is_good_for_a_handshakes_bytes_only(cluster):
    cluster.start("chief")["chief"].wait_for_log("listening")
    with Proxy(cluster.address) as proxy:
        cluster.belfry.run("status", proxy.address, key="key")
    with connect(cluster.address) as caller:
        caller.sendall(GREETING)
        for command, answer in zip(proxy.first_stream.commands, (b"WELCOME", b"READY"), strict=True):
            caller.sendall(command)
            heard = b""
            while answer not in heard:
                heard += caller.recv(256) or pytest.fail("the password was refused")
        with pytest.raises(ConnectionError):
            for _ in range(10_000):
                caller.sendall(struct.pack(">BQ", MORE | LONG, 2**14) + bytes(2**14))
                select.select([caller], [], [], 0.001)


def test_a_silent_caller_is_cut_off(cluster):
    cluster.configure("chief", silence_seconds=0.5)
    cluster.start("chief")["chief"].wait_for_log("listening")
    with connect(cluster.address) as caller:
        caller.settimeout(20)  # ZeroMQ itself would give up after 30 s.
        wait_for_hang_up(caller)


def test_a_crowd_of_idle_callers_stops_neither_checkpoints_nor_members(cluster):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    cluster.start().train_on()
    limit_descriptors(cluster["chief"], 1024)
    with contextlib.ExitStack() as crowd:
        callers = []
        for number in range(1100):
            callers.append(crowd.enter_context(connect(cluster.address)))
            if number >= 500 and number % 100 == 0:
                wait_for_hang_up(callers[number - 500])
        cluster["chief"].wait_for_log("callers have not said who they are")
        wait_until(lambda: cluster["chief"].descriptor_count() < 400, "the crowd to shrink", cluster["chief"])
        cluster.restart("worker-1")
        cluster.train_on()
        cluster.assert_undisturbed()


@pytest.mark.parametrize("name", ["chief", "worker-1"])
def test_a_process_without_descriptors_says_so_and_the_chief_still_saves(cluster, name):
    cluster.start().train_on()
    limit_descriptors(cluster[name], cluster[name].descriptor_count() + 3)
    for number in (2, 3, 4):
        cluster.add(f"feeder-{number}")
        cluster.start(f"feeder-{number}")
    cluster[name].wait_for_log("out of file descriptors")
    cluster.train_on()
    assert "open that port" not in cluster[name].stderr
    cluster.assert_undisturbed()


def test_each_role_says_what_it_listens_on_and_dials(cluster):
    cluster.configure("feeder-1", host_name="elsewhere")
    cluster.start().train_on()
    feeder = cluster.roles["feeder-1"][1]["listen"]
    assert f"listening on {cluster.address}" in cluster["chief"].stderr
    assert f"listening on {feeder}" in cluster["feeder-1"].stderr
    for line in (
        f"looking for a chief at {cluster.address}, by TCP, encrypted",
        f"dialling the server at {cluster.address}, by a local socket",
        f"dialling the feeder at {feeder}, by TCP, encrypted",
    ):
        assert cluster["worker-1"].stderr.count(line) == 1
