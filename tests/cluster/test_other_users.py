"""Without --key or --insecure, a process works only with its own user. These tests need root."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from harness import TINY_JOB, Belfry, Cluster, free_address, last_step, wait_for_step, wait_until
from harness.processes import output_of

JOB = TINY_JOB | {"steps": 100_000, "val": "none", "lr": 0.01}


class User(Belfry):
    """Runs everything under an id that no account has, in a folder of its own."""

    def __init__(self, uid):
        super().__init__(tempfile.mkdtemp(prefix="belfry-user-"))
        self.prefix = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        # The build may lie in a private home.
        self.binary = Path(shutil.copy(self.binary, self.folder))
        for folder in (self.folder, self.scratch):
            os.chown(folder, uid, uid)

    def __exit__(self, *details):
        super().__exit__(*details)
        shutil.rmtree(self.folder)

    def start(self, *arguments, prefix=(), **options):
        return super().start(*arguments, prefix=[*self.prefix, *prefix], **options)

    def get(self, address, page):
        script = 'exec 3<>"/dev/tcp/${0/://}"; printf "GET $1 HTTP/1.0\\r\\n\\r\\n" >&3; cat <&3'
        return output_of(*self.prefix, "bash", "-c", script, address, page)


def user(uid):
    if os.geteuid() != 0:
        pytest.skip("taking another user's id needs root")
    with User(uid) as runner:
        yield runner


@pytest.fixture
def owner():
    yield from user(61001)


@pytest.fixture
def stranger():
    yield from user(61002)


@pytest.mark.parametrize("local_sockets", [True, False])
def test_a_plain_train_admits_its_user_and_nobody_else(owner, stranger, local_sockets):
    address, run = free_address(), owner.folder / "run"
    train = owner.start("train", **JOB, dir=run, listen=address, device="cpu", local_sockets=local_sockets)
    wait_for_step(run, 3, train)
    wait_until((run / "status.json").exists, "a status", train)
    for words in (["set", address, "lr=9"], ["stop", address], ["status", address]):
        assert "another user" in stranger.refused(*words)
        assert "only its own user" in stranger.refused(*words, insecure=True)
    for role in ("worker", "feeder", "ps"):
        listen = None if role == "worker" else "127.0.0.1:0"
        line = stranger.refused(role, join=address, listen=listen, insecure=True, name="stranger")
        assert re.search("only its own user.*--key", line)
    assert train.stderr.count("another user (uid 61002)") == 1
    assert not (run / "changes.jsonl").exists()

    # Another login, such as cron's, has other folders for local sockets.
    elsewhere = dict.fromkeys(("XDG_RUNTIME_DIR", "TMPDIR"), owner.folder)
    assert "stranger" not in owner.run("status", address, env=elsewhere).stdout
    owner.run("set", run, "lr=0.02", env=elsewhere)
    owner.run("stop", run)
    train.wait(0)


@pytest.mark.parametrize("name", ["ps-2", "feeder-1"])
def test_servers_and_feeders_check_their_callers_too(owner, stranger, name):
    """The chief is open to all, and hands the stranger the others' addresses."""
    cluster = Cluster(owner, JOB, shards=2, workers=0, insecure=True)
    cluster.configure(name, insecure=False)
    cluster.start()
    stranger.start("worker", join=cluster.address, insecure=True, device="cpu")
    cluster[name].wait_for_log("another user")
    assert last_step(cluster.run) == 0


@pytest.mark.parametrize("role", ["worker", "feeder", "ps"])
def test_a_member_does_not_join_a_stranger_who_holds_the_port(owner, stranger, role):
    cluster = Cluster(stranger, JOB, insecure=True).start("chief")
    assert "another user" in owner.refused(role, join=cluster.address, name="victim")
    assert "victim" not in stranger.run("status", cluster.address).stdout


def test_a_worker_takes_no_images_from_a_strangers_feeder(owner, stranger):
    cluster = Cluster(owner, JOB, feeders=0, chief={"insecure": True}).start()
    stranger.start("feeder", join=cluster.address, listen="127.0.0.1:0", insecure=True)
    cluster["chief"].wait_for_log("another user")
    assert last_step(cluster.run) == 0


def test_root_is_another_user_too(belfry, owner):
    cluster = Cluster(owner, JOB).start("chief")
    assert "another user" in belfry.refused("stop", cluster.address)


@pytest.mark.parametrize("option", ["key", "insecure"])
def test_a_key_or_insecure_lets_users_work_together(owner, stranger, option):
    owner.run("keygen", "key")
    shutil.chown(shutil.copy(owner.folder / "key", stranger.folder), 61002)
    admission, http = {option: "key" if option == "key" else True}, free_address()
    cluster = Cluster(owner, JOB, workers=0, chief={"http": http}, **admission).start()
    stranger.start("worker", join=cluster.address, device="cpu", **admission)
    cluster.train_on()
    assert "belfry_loss" in stranger.get(http, "/metrics")


def test_the_http_pages_are_their_users(owner, stranger):
    cluster = Cluster(owner, JOB)
    addresses = {name: free_address() for name in cluster.roles}
    for name, address in addresses.items():
        cluster.configure(name, http=address)
    cluster.start().train_on()
    for address in addresses.values():
        assert "belfry_ready 1" in owner.get(address, "/metrics")
        page = stranger.get(address, "/metrics")
        assert page.startswith("HTTP/1.1 403")
        assert "belfry_" not in page


def test_a_socket_folder_that_a_stranger_has_made_is_not_used(owner, stranger):
    trap = owner.scratch / "belfry-61001"
    trap.mkdir()
    trap.chmod(0o777)
    os.chown(trap, 61002, 61002)
    fallback = {"TMPDIR": owner.folder}
    Cluster(owner, JOB, env=fallback).start().train_on()
    assert not list(trap.iterdir())


def test_a_sandbox_without_sock_diag_tells_users_apart_too(owner, stranger):
    script = Path(__file__).parents[1] / "harness/no_sock_diag.py"
    sandbox = [sys.executable, "-I", "-c", script.read_text()]
    cluster = Cluster(owner, JOB, local_sockets=False, prefix=sandbox).start()
    cluster.train_on()
    owner.run("status", cluster.address, prefix=sandbox)
    assert "another user" in stranger.refused("stop", cluster.address, prefix=sandbox)
    assert "only its own user" in stranger.refused("stop", cluster.address, insecure=True)
