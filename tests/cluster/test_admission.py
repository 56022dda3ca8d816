"""Who may join: keys, other jobs, other data, and bytes that are no message at all."""

import contextlib
import random

import pytest

from harness import Cluster, endless_job, last_step, make_class_folders
from harness.clients import connect
from harness.proxy import protocol_version, with_checksum


@pytest.fixture
def keyed_cluster(belfry, tiny_data):
    """On loopback, but with TCP in place of local sockets."""
    belfry.run("keygen", "key")
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2, key="key", local_sockets=False)
    cluster.start().train_on()
    return cluster


def test_only_holders_of_the_key_are_admitted(belfry, keyed_cluster):
    belfry.run("keygen", "other-key")
    for command, key in [
        ("worker", "other-key"),
        ("feeder", "other-key"),
        ("ps", "other-key"),
        ("worker", None),
    ]:
        listen = None if command == "worker" else "127.0.0.1:0"
        line = belfry.refused(command, join=keyed_cluster.address, key=key, listen=listen, name="stranger")
        assert "key" in line
    assert "stranger" not in keyed_cluster["chief"].stderr
    keyed_cluster.train_on()
    keyed_cluster.assert_undisturbed()


def test_members_outwait_another_job_on_their_chiefs_port(belfry, keyed_cluster):
    belfry.run("keygen", "other-key")
    keyed_cluster.kill("chief")
    other = belfry.start("ps", dir="other", listen=keyed_cluster.address, key="other-key")
    for name in ("ps-2", "worker-1"):
        keyed_cluster[name].wait_for_log("another process answers")
    other.kill()
    keyed_cluster.start("chief").train_on()
    keyed_cluster.assert_undisturbed()


def test_a_keys_text_in_place_of_its_file_is_not_logged(belfry):
    belfry.run("keygen", "key")
    text = (belfry.folder / "key").read_text().strip()
    line = belfry.refused("ps", dir="run", env={"BELFRY_KEY": text})
    assert "name of the file" in line and text[-16:] not in line


def test_a_key_is_refused_by_a_chief_that_has_none(belfry, tiny_data):
    belfry.run("keygen", "key")
    cluster = Cluster(belfry, endless_job(tiny_data)).start("chief")
    assert "key" in belfry.refused("worker", join=cluster.address, key="key")


def test_a_key_file_is_private_and_never_overwritten(belfry):
    belfry.run("keygen", "key")
    key = belfry.folder / "key"
    content = key.read_bytes()
    assert key.stat().st_mode & 0o077 == 0
    assert "key" in belfry.refused("keygen", "key")
    assert key.read_bytes() == content


@pytest.mark.parametrize("content", [None, b"", b"not a key\n"])
def test_a_missing_or_wrong_key_file(belfry, tiny_data, content):
    if content is not None:
        (belfry.folder / "bad-key").write_bytes(content)
    line = belfry.refused("train", **endless_job(tiny_data), key="bad-key", workers=2)
    assert "bad-key" in line
    assert "keygen" in line


def test_local_sockets_lie_in_private_folders(belfry, tiny_data):
    Cluster(belfry, endless_job(tiny_data), shards=2).start().train_on()
    sockets = [path for path in belfry.scratch.rglob("*") if path.is_socket()]
    assert sockets
    assert all(path.parent != belfry.scratch and path.parent.stat().st_mode & 0o077 == 0 for path in sockets)


def test_a_feeder_with_other_data_is_refused(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data)).start()
    cluster.train_on()
    other = make_class_folders(belfry.folder / "other", train=25)
    assert "data" in belfry.refused("feeder", join=cluster.address, data=other)
    cluster.train_on()
    cluster.assert_undisturbed()


def test_members_do_not_slip_into_another_job_at_the_same_address(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2).start()
    cluster.train_on()
    cluster.kill("chief")
    cluster.configure("chief", model="resnet20", dir="another-run")
    cluster.start("chief")
    for name in ("ps-2", "feeder-1", "worker-1"):
        assert "another job" in cluster[name].wait(1).error_line()
    assert last_step(belfry.folder / "another-run") == 0


def read_until(connection, wanted):
    heard = b""
    while wanted not in heard and (more := connection.recv(256)):
        heard += more
    return heard


def send_frames(address, frames):
    """Speaks ZeroMQ's own protocol, as a DEALER without a key. Returns the open connection."""
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(20, b"\0") + bytes(32)
    stranger = connect(address)
    with contextlib.suppress(ConnectionError):
        stranger.sendall(greeting + b"\x04\x1c\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER")
        read_until(stranger, b"READY")
        stranger.sendall(b"".join(bytes([0, len(frame)]) + frame for frame in frames))
    return stranger


def send_noise(address):
    with connect(address) as browser:
        browser.sendall(b"GET / HTTP/1.1\r\n\r\n")
    return send_frames(address, [random.Random(seed).randbytes(64) for seed in range(50)])


def test_another_protocol_version_is_told_so(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data)).start("chief")
    cluster["chief"].wait_for_log("listening")
    hello = b"\x0a\x04\x08\x63\x20\x01"  # Envelope {hello {protocol: 99, connections: 1}}
    with send_frames(cluster.address, [hello]) as newcomer:
        assert b"version 99; run the same release" in read_until(newcomer, b"everywhere")
    cluster["chief"].wait_for_log("another protocol version")


def test_malformed_messages_are_logged_once_and_change_nothing(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2).start()
    for name in ("chief", "ps-2", "feeder-1"):
        cluster.train_on()
        with send_noise(cluster.roles[name][1]["listen"]):
            cluster[name].wait_for_log("malformed")
            cluster.train_on()
        assert cluster[name].stderr.count("malformed") <= 2  # Once for each connection.
    cluster.assert_undisturbed()


def test_with_a_key_no_strangers_message_is_read(keyed_cluster):
    for name in ("chief", "ps-2", "feeder-1"):
        with send_noise(keyed_cluster.roles[name][1]["listen"]):
            keyed_cluster[name].wait_for_log("turned away")
            keyed_cluster.train_on()
        assert "malformed" not in keyed_cluster[name].stderr
    keyed_cluster.assert_undisturbed()


def test_a_message_on_half_a_link_harms_nobody(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data)).start()
    cluster.train_on()
    # Envelope {hello {protocol: ..., connection: 1, connections: 2}}
    hello = b"\x0a\x06\x08%c\x18\x01\x20\x02" % protocol_version()
    with send_frames(cluster.address, [with_checksum(hello, 0), with_checksum(hello, 1)]):
        cluster["chief"].wait_for_log("malformed")
        cluster.train_on()
