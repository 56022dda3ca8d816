"""Servers come and go, the chief among them, and no step is repeated."""

import json
import os
import random
import re
import signal
import time
from collections import Counter

import pytest

from harness import (
    Cluster,
    assert_same_tensors,
    assert_undisturbed,
    checkpoints,
    endless_job,
    figures,
    free_address,
    last_step,
    read_metrics,
    wait_until,
)
from harness.clients import metrics_page
from harness.succession import NO_CHECKPOINTS, Relay, Succession


@pytest.fixture
def job(tiny_data):
    return endless_job(tiny_data, eval_steps=4, optimizer="adam", lr=0.001)


def shares(cluster):
    members = cluster.status()["members"]
    return {member["name"]: member["chunks"] for member in members if member["role"] == "server"}


def test_servers_join_and_leave_without_replicas_or_a_checkpoint(belfry, job):
    cluster = Succession(belfry, job, heirs=False, chief={"replicas": 1}).start()
    cluster.train_on()
    for name in ("ps-2", "ps-3"):
        cluster.add_server(name)
    wait_until(lambda: len(held := shares(cluster)) == 3 and min(held.values()) > 0, "three shares")
    cluster.train_on()
    before = read_metrics(cluster.run)
    leavers = [cluster.processes.pop(name) for name in ("ps-2", "ps-3")]
    for process in leavers:
        process.signal(signal.SIGTERM)
    for process in leavers:
        process.wait(143)
    cluster.train_on()
    assert read_metrics(cluster.run)[: len(before)] == before
    assert not checkpoints(cluster.run)
    assert "warning" not in cluster["chief"].stderr
    cluster.assert_undisturbed()


def test_a_host_that_only_serves_comes_to_own_half_beside_two_with_workers(belfry, job):
    cluster = Cluster(belfry, job | {"model": "resnet110_he"}, shards=3, workers=2)  # In many chunks.
    for host, names in {
        "a": ["chief", "worker-1", "feeder-1"],
        "b": ["ps-2", "worker-2"],
        "c": ["ps-3"],
    }.items():
        for name in names:
            cluster.configure(name, host_name=host)
    cluster.start().train_on()

    def part_of_ps_3():
        held = {
            name: re.findall(r"\(([\d.]+) MB of", cluster[name].stderr) for name in ("chief", "ps-2", "ps-3")
        }
        return float(held["ps-3"][-1]) / sum(float(sizes[-1]) for sizes in held.values())

    wait_until(lambda: 0.45 < part_of_ps_3() < 0.55, "new shares", *cluster.processes.values())
    cluster.train_on()
    cluster.assert_undisturbed()


def test_servers_die_and_a_restarted_chief_adopts_what_the_others_hold(belfry, job):
    http = free_address()
    cluster = Succession(belfry, job, shards=3, heirs=False, chief={"http": http}).start()
    cluster.wait_until_whole()
    belfry.run("set", cluster.address, "lr-scale=1")
    for victim in ("ps-2", "chief"):
        cluster.lose(victim, then=cluster.start if victim == "chief" else None)
        cluster.wait_until_whole()
    metrics = metrics_page(http)
    assert {"belfry_copies 2", "belfry_has_heir 0", "belfry_rollbacks_total 0"} <= set(metrics.splitlines())
    assert not checkpoints(cluster.run)
    cluster.assert_undisturbed()


def test_with_both_copies_lost_the_job_rolls_back(belfry, job):
    cluster = Succession(
        belfry, job, shards=3, heirs=False, chief={"checkpoint_steps": 5}, silence_seconds=1
    ).start()
    cluster.train_until(12)
    cluster.kill("ps-2", "ps-3")
    cluster.start("ps-2", "ps-3")["chief"].wait_for_log("go on from the checkpoint")
    cluster.train_on(10)
    cluster.assert_undisturbed()


def test_the_heir_takes_over_and_former_chiefs_come_back_as_servers(belfry, job):
    cluster = Succession(belfry, job, shards=3, silence_seconds=1).start()
    cluster.wait_until_whole()
    belfry.run("set", cluster.join, "lr-scale=1")
    assert "copies      2 of 2\nheir        ps-" in belfry.run("status", cluster.join).stdout
    first = cluster.run
    cluster.lose("chief")
    assert cluster.run != first
    assert (cluster.run / "changes.jsonl").read_text() == (first / "changes.jsonl").read_text()

    cluster.start("chief")["chief"].wait_for_log("joins it as a server")
    cluster.wait_until_whole()
    frozen = cluster[cluster.chief]
    frozen.signal(signal.SIGSTOP)
    cluster.follow_heir()
    frozen.signal(signal.SIGCONT)
    frozen.wait_for_log("joins it as a server")
    cluster.wait_until_whole()
    assert sum((folder / "metrics.jsonl").exists() for folder in cluster.folders.values()) == 1

    # A latecomer that knows only the first chief's address.
    cluster.kill("worker-1")
    cluster.configure("worker-1", join=cluster.address)
    cluster.start("worker-1").train_on()
    cluster.assert_undisturbed()


@pytest.mark.parametrize("shared", [False, True], ids=["own folder", "the chief's folder"])
def test_the_heirs_folder_ends_as_a_complete_run(belfry, job, shared):
    job |= {"steps": 30}
    cluster = Succession(belfry, job, shards=2, chief={"keep_best": True})
    if shared:
        cluster.configure("ps-2", dir=cluster.run)
        cluster.folders["ps-2"] = cluster.run
    cluster.start().train_until(2)
    cluster["worker-1"].signal(signal.SIGSTOP)  # So that the job cannot end too soon.
    wait_until(lambda: cluster.status()["heir"], "an heir")
    cluster.kill("chief")
    cluster["worker-1"].signal(signal.SIGCONT)
    cluster.wait_until_done()
    run, oracle = cluster.folders["ps-2"], belfry.train("oracle", **job)
    assert_same_tensors(run, oracle)
    assert figures(run) == figures(oracle)
    assert json.loads((run / "status.json").read_text())["state"] == "done"
    assert "already finished" in belfry.run("train", **job, dir=run, device="cpu").stderr


def test_a_shared_folder_has_one_writer_while_chiefs_freeze_and_come_back(belfry, job):
    cluster = Cluster(belfry, job, shards=2, chief=NO_CHECKPOINTS | {"replicas": 2}, silence_seconds=1)
    cluster.configure("ps-2", dir=cluster.run)
    cluster.start().train_on()
    wait_until(lambda: belfry.status(cluster.address)["heir"], "an heir")
    cluster["chief"].signal(signal.SIGSTOP)
    cluster["ps-2"].wait_for_log("from what the servers hold")
    cluster.train_on()
    cluster["chief"].signal(signal.SIGCONT)
    cluster["chief"].wait_for_log("joins it as a server")
    cluster.train_on()
    cluster.restart("chief")
    cluster["chief"].wait_for_log("(?s)joins it as a server.*holds")
    cluster.train_on()
    belfry.run("stop", cluster.run)
    cluster.wait_until_done()
    assert_undisturbed(belfry, cluster.run, job)


def test_an_heir_that_missed_the_stop_leaves_the_shared_folder_alone(belfry, job):
    cluster = Cluster(
        belfry, job, shards=2, workers=2, chief=NO_CHECKPOINTS | {"replicas": 2}, silence_seconds=1
    )
    cluster.configure("ps-2", dir=cluster.run)
    cluster.start().train_on()

    def is_whole():
        status = belfry.status(cluster.address)
        return status["heir"] and sum(member["ready"] for member in status["members"]) == 5

    wait_until(is_whole, "an heir and both workers")
    cluster.train_on(10)
    absent = [cluster["ps-2"], cluster["worker-2"]]
    for process in absent:
        process.signal(signal.SIGSTOP)
    cluster["chief"].wait_for_log("lost ps-2")
    cluster["chief"].wait_for_log("lost worker-2")  # Or it hears of the stop, and never seeks the heir.
    belfry.run("stop", cluster.address)
    cluster["chief"].wait(0)
    before = read_metrics(cluster.run)
    for process in absent:
        process.signal(signal.SIGCONT)
    assert "has ended the job" in cluster["ps-2"].wait(0).stderr
    assert read_metrics(cluster.run) == before


def test_a_signal_to_every_process_saves_every_step_and_the_same_commands_go_on(belfry, job):
    cluster = Succession(belfry, job, shards=3).start()
    cluster.wait_until_whole()
    cluster.lose("chief")
    cluster.start("chief").wait_until_whole()
    heirs_run = cluster.run
    for name in sorted(cluster.processes, key=lambda name: name == cluster.chief):
        cluster[name].signal(signal.SIGTERM)
    for process in cluster.processes.values():
        process.wait(143)
    step = last_step(heirs_run)
    assert max(checkpoints(heirs_run)) == step

    cluster.become("chief")
    cluster.start()["chief"].wait_for_log(f"resuming after step {step}")
    cluster.wait_until_whole()
    cluster.train_on()
    cluster.assert_undisturbed()


def test_a_chief_that_cannot_reach_its_heir_acknowledges_no_change(belfry, job):
    cluster = Succession(belfry, job, shards=2, silence_seconds=1).start()
    cluster.wait_until_whole()
    cluster["ps-2"].signal(signal.SIGSTOP)
    cluster["chief"].wait_for_log("lost ps-2")
    cluster.train_on()
    assert "ps-2 is out of reach" in belfry.refused("set", cluster.address, "lr=0.5", status=1)
    cluster["ps-2"].signal(signal.SIGCONT)
    cluster.wait_until_whole()
    belfry.run("set", cluster.address, "lr-scale=1")
    cluster.assert_undisturbed()


def test_train_restarts_its_chief_without_repeating_a_step(belfry, job):
    run = belfry.folder / "run"
    train = belfry.start("train", **job, **NO_CHECKPOINTS, dir=run, device="cpu", ps=2, replicas=2)
    wait_until(lambda: last_step(run) >= 5, "five steps", train)
    before = read_metrics(run)[:-1]
    os.kill(train.children()["chief"], signal.SIGKILL)
    train.wait_for_log("from what the servers hold")
    wait_until(lambda: len(read_metrics(run)) > len(before) + 5, "further steps", train)
    train.signal(signal.SIGINT)
    train.wait(130)
    assert read_metrics(run)[: len(before)] == before
    assert_undisturbed(belfry, run, job)


@pytest.mark.long
def test_every_host_is_killed_for_good_and_replaced(belfry, job):
    cluster = Relay(belfry, job).start()
    cluster.replace_all_hosts()
    cluster.assert_undisturbed()


@pytest.mark.long
def test_a_chief_that_is_cut_off_changes_nothing_and_then_joins_its_heir(belfry, job):
    cluster = Relay(belfry, job, silence_seconds=1).start()
    cluster.wait_until_whole()
    host = cluster.hosts["chief"]
    cluster.network.cut_off(host)
    belfry.refused("set", "127.0.0.1:7464", "lr=0.5", key="key", prefix=host.prefix, status=1)
    cluster.follow_heir()
    cluster.ask("set", "lr-scale=1")
    cluster.network.reconnect(host)
    cluster["chief"].wait_for_log("joins it as a server")
    cluster.wait_until_whole()
    cluster.assert_undisturbed()


def strike(cluster, name, fault):
    """Undoes the fault once training has gone on without that process."""
    process = cluster.processes.pop(name)
    process.signal(fault)
    if fault != signal.SIGSTOP:
        process.wait(None)
    if name == cluster.chief:
        cluster.follow_heir()
    cluster.train_on(2)
    if fault == signal.SIGSTOP:
        process.signal(signal.SIGCONT)
        cluster.processes[name] = process
    elif name in cluster.servers:  # For good: another takes its place, with a new name, port and folder.
        del cluster.roles[name]
        cluster.add_server(f"ps-{len(cluster.folders) + 1}")
    else:
        cluster.configure(name, join=cluster.join)
        cluster.start(name)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_a_hundred_random_faults_repeat_no_step(belfry, job, seed):
    belfry.run("keygen", "key")
    options = {"local_sockets": False, "key": "key", "silence_seconds": 1}
    job |= {"optimizer": ["adam", "lars", "momentum"][seed], "clip_norm": [None, None, 2][seed]}
    chief = {"checkpoint_steps": 25 if seed == 1 else None}
    cluster = Succession(belfry, job, shards=4, workers=2, feeders=2, chief=chief, **options).start()
    chance, tally = random.Random(seed), Counter()
    for _ in range(int(os.environ.get("BELFRY_TEST_FAULTS", "100"))):
        cluster.wait_until_whole()
        time.sleep(chance.uniform(0, 0.05))
        name = chance.choice([cluster.chief, *cluster.servers, *cluster.roles])
        fault = chance.choices([signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], [5, 2, 2])[0]
        tally.update([fault.name, "chief" if name == cluster.chief else cluster.roles[name][0]])
        before = read_metrics(cluster.run)[:-1]
        strike(cluster, name, fault)
        assert read_metrics(cluster.run)[: len(before)] == before
    cluster.wait_until_whole()
    print(f"\nseed {seed}, {last_step(cluster.run)} steps: {dict(sorted(tally.items()))}")
    cluster.assert_undisturbed()


@pytest.mark.parametrize("join", ["a:1,,b:2", "a:1,", ",".join(f"h{i}" for i in range(17))])
def test_a_bad_list_of_addresses_is_refused(belfry, join):
    assert "--join" in belfry.refused("worker", join=join)
