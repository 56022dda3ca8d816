"""Clusters across hosts made of network namespaces, with a key."""

import re
import signal
import time

import pytest

from harness import Cluster, assert_same_tensors, endless_job, last_step, read_metrics, wait_until
from harness.chaos import inflict_faults
from harness.network import Network

CHIEF_PORT = 7464


class Site:
    """Each role on a host of its own, finding the chief by name, with default ports and addresses."""

    def __init__(self, belfry, job, network=None, **options):
        self.network = network or Network(belfry)
        belfry.run("keygen", "key")
        self.cluster = Cluster(belfry, job, **{"key": belfry.folder / "key"} | options)
        self.hosts = {name: self.network.add_host(name) for name in self.cluster.roles}
        self.network.point_name("belfry-chief", self.hosts["chief"])
        for name, host in self.hosts.items():
            join = None if name == "chief" else "belfry-chief"
            self.cluster.configure(name, prefix=host.prefix, listen=None, join=join)


@pytest.fixture
def job(tiny_data):
    return endless_job(tiny_data, eval_steps=4)


@pytest.mark.parametrize("command", ["ps", "train"])
def test_listening_beyond_loopback_needs_a_key_or_insecure(belfry, job, command):
    host = Network(belfry).add_host("open")
    for address in ("0.0.0.0", host.address):
        line = belfry.refused(
            command, **job, listen=f"{address}:{CHIEF_PORT}", prefix=host.prefix, dir=belfry.folder / "run"
        )
        assert "--key" in line
        assert "--insecure" in line


def test_a_worker_on_another_host_joins_a_local_cluster(belfry, job):
    network = Network(belfry)
    near, far = network.add_host("near"), network.add_host("far")
    run = belfry.folder / "run"
    train = belfry.start(
        "train",
        **job,
        dir=run,
        workers=0,
        ps=2,
        listen=f"0.0.0.0:{CHIEF_PORT}",
        insecure=True,
        prefix=near.prefix,
    )
    worker = belfry.start("worker", join=f"{near.address}:{CHIEF_PORT}", device="cpu", prefix=far.prefix)
    wait_until(lambda: last_step(run) >= 3, "three steps", train, worker)


@pytest.mark.parametrize("command", ["ps", "feeder"])
def test_a_role_with_data_does_not_trust_another_host_unasked(belfry, job, command):
    site = Site(belfry, job, key=None, chief={"insecure": True})
    site.cluster.start("chief")
    options = {"join": "belfry-chief", "listen": "127.0.0.1:0", "prefix": site.hosts["feeder-1"].prefix}
    assert re.search("another host.*--key", belfry.refused(command, **options))


@pytest.mark.parametrize(
    ("options", "listen"),
    [({}, None), ({}, "0.0.0.0:7464"), ({"key": None, "insecure": True}, None)],
    ids=["key", "key and 0.0.0.0", "insecure"],
)
def test_a_chief_whose_name_has_only_an_ipv6_address(belfry, job, options, listen):
    site = Site(belfry, job, Network(belfry, ipv4=False, ipv6=True), shards=2, **options)
    for name in ("chief", "ps-2", "feeder-1"):
        site.cluster.configure(name, listen=listen)
    site.cluster.start().train_on()


@pytest.mark.parametrize("key", ["key", None])
def test_a_host_with_ipv6_turned_off_as_in_many_containers(belfry, job, key):
    host = Network(belfry).add_host("alone")
    host.run("sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
    belfry.run("keygen", "key")
    listen = "0.0.0.0:0" if key else None
    options = {"ps": 2, "key": key, "listen": listen, "local_sockets": False, "prefix": host.prefix}
    belfry.train(**job | {"steps": 3}, **options)


def test_a_local_chief_whose_name_has_only_the_ipv6_loopback_address(belfry, job):
    host = Network(belfry).add_host("alone")
    (belfry.folder / "hosts").write_text("::1 six\n")
    cluster = Cluster(belfry, job, shards=2, prefix=host.prefix, local_sockets=False)
    for name in cluster.roles:
        cluster.configure(name, listen=None, join=None if name == "chief" else "six")
    cluster.start().train_on()


def test_without_a_key_an_ipv4_listener_stays_one_and_says_so(belfry, job):
    site = Site(belfry, job, Network(belfry, ipv4=False, ipv6=True), key=None, insecure=True)
    site.cluster.configure("feeder-1", listen="0.0.0.0:7466")
    site.cluster.start("chief", "feeder-1")
    assert "--listen [::]:7466" in site.cluster["feeder-1"].wait(2).error_line()


def test_a_member_that_reaches_the_chief_by_ipv6_still_announces_ipv4(belfry, job):
    site = Site(belfry, job, Network(belfry, ipv6=True))
    site.hosts["worker-1"].run("ip", "-6", "address", "flush", "dev", "eth0")
    site.hosts["chief"].run("ip", "route", "add", "blackhole", site.hosts["feeder-1"].address)
    site.cluster.configure("feeder-1", silence_seconds=1)
    site.cluster.start().train_on()


def test_the_chief_returns_at_a_new_address_under_the_same_name(belfry, job):
    site = Site(belfry, job, shards=2, chief={"checkpoint_steps": 5}, silence_seconds=1)
    site.cluster.start().train_on(7)
    assert site.hosts["worker-1"].received_bytes() > 7 * 4 * 70_000  # The weights crossed the wire.
    for name in ("chief", "ps-2"):
        site.network.cut_off(site.hosts[name])
        site.cluster.kill(name)
        host = site.network.add_host(f"new-{name}")
        if name == "chief":
            site.network.point_name("belfry-chief", host)
        site.cluster.configure(name, prefix=host.prefix)
        site.cluster.start(name).train_on(10)
    site.cluster.assert_undisturbed()


def test_a_thawed_chief_yields_to_its_successor(belfry, job):
    site = Site(belfry, job, chief={"checkpoint_steps": 5}, silence_seconds=1)
    site.cluster.start().train_on(7)
    frozen, host = site.cluster["chief"], site.network.add_host("successor")
    frozen.signal(signal.SIGSTOP)
    site.network.point_name("belfry-chief", host)
    site.cluster.configure("chief", prefix=host.prefix)
    site.cluster.start("chief").train_on(10)
    frozen.signal(signal.SIGCONT)
    assert "another has taken over" in frozen.wait(2).error_line()
    site.cluster.train_on(10)
    site.cluster.assert_undisturbed()


def test_through_a_port_forwarder_that_resets_its_connections(belfry, job):
    site = Site(belfry, job, shards=2, workers=2, chief={"checkpoint_steps": 5})
    cluster, gateway = site.cluster, site.network.add_host("gateway")
    ports = {"chief": 9000, "ps-2": 9001, "feeder-1": 9002}
    routes = {port: f"{site.hosts[name].address}:{CHIEF_PORT}" for name, port in ports.items()}
    forwarder = site.network.forward(gateway, routes)
    for name in cluster.roles.keys() - {"chief"}:
        cluster.configure(name, join=f"{gateway.address}:{ports['chief']}")
        for server in ports.keys() - {name}:
            site.hosts[name].run("ip", "route", "add", "blackhole", site.hosts[server].address)
        if name in ports:
            cluster.configure(
                name, listen=f"0.0.0.0:{CHIEF_PORT}", advertise=f"{gateway.address}:{ports[name]}"
            )
    cluster.start()
    for _ in range(5):
        cluster.train_on(8)
        forwarder.signal(signal.SIGUSR1)
    cluster.train_on(8)
    assert min(map(int, forwarder.stdout.split())) >= len(ports)
    cluster.assert_undisturbed()


@pytest.mark.parametrize(
    ("seconds", "silence", "victims"),
    [
        (1.5, 1, ["ps-2"]),
        *[
            pytest.param(30, 5, [name], marks=pytest.mark.long)
            for name in ("chief", "ps-2", "feeder-1", "worker-1")
        ],
    ],
    ids=str,
)
def test_a_partition(belfry, job, seconds, silence, victims):
    site = Site(belfry, job, shards=2, chief={"checkpoint_steps": 5}, silence_seconds=silence)
    site.cluster.start().train_on(7)
    for name in victims:
        site.network.cut_off(site.hosts[name])
        time.sleep(seconds)
        stalled_at, healed = last_step(site.cluster.run), time.monotonic()
        site.network.reconnect(site.hosts[name])
        site.cluster.train_until(stalled_at + 1)
        print(f"\n{name} cut off for {seconds} s: a new step {time.monotonic() - healed:.2f} s later")
        site.cluster.train_on(10)
    site.cluster.assert_undisturbed()


@pytest.mark.long
def test_a_slow_link_is_not_taken_for_a_death(belfry, tiny_data):
    """resnet18's 45 MB take 3.6 s each way, much longer than a peer may be silent."""
    job = {
        "model": "resnet18",
        "data": tiny_data,
        "image_size": 32,
        "batch": 8,
        "towers": 2,
        "steps": 5,
        "val": "none",
    }
    site = Site(belfry, job, shards=2, chief={"checkpoint_steps": 2}, silence_seconds=2)
    for name in ("worker-1", "ps-2"):
        site.network.limit(site.hosts[name], "100mbit")
    site.cluster.start().wait_until_done()
    assert all("warning" not in process.stderr for process in site.cluster.processes.values())
    times = [record["time"] for record in read_metrics(site.cluster.run, "step")]
    print(f"\n{(times[-1] - times[0]) / (len(times) - 1):.1f} s a step at 100 Mbit/s")
    assert_same_tensors(site.cluster.run, belfry.train("undisturbed", **job))


@pytest.mark.long
def test_random_faults_across_hosts(belfry, job):
    chief = {"checkpoint_steps": 3, "keep_best": False}
    site = Site(belfry, job, shards=2, workers=2, feeders=2, chief=chief, silence_seconds=1)
    site.network.limit(site.hosts["worker-2"], "100mbit")
    print(f"\n{dict(inflict_faults(site.cluster.start(), faults=60, seed=9))}")
    site.cluster.assert_undisturbed()
