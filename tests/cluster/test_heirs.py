"""The run has moved to an heir's folder, and processes are started again: the newest folder wins."""

import json
import signal

import pytest

from harness import (
    assert_same_tensors,
    checkpoints,
    endless_job,
    figures,
    free_address,
    last_step,
    read_metrics,
    wait_for_step,
    wait_until,
)
from harness.disk_faults import contents
from harness.succession import Succession, read_log

WAITS = "ps-2 may have taken the job over"


@pytest.fixture
def job(tiny_data):
    return endless_job(tiny_data, eval_steps=4, optimizer="adam", lr=0.001)


def start_pair(belfry, job, chief=None, **options):
    """The chief would start without its heir, as it does by default."""
    cluster = Succession(belfry, job, shards=2, chief={"ps": 1} | (chief or {}), **options).start()
    cluster.wait_until_whole()
    return cluster, cluster.folders["chief"], cluster.folders["ps-2"]


def stop(cluster):
    cluster.ask("stop")
    cluster.wait_until_done()
    cluster.processes.clear()


def start_chief_first(cluster):
    cluster.become("chief")
    cluster.start("chief", "feeder-1", "worker-1")["chief"].wait_for_log(WAITS)


def assert_whole_log(run):
    assert [record["step"] for record in read_metrics(run, "step")] == list(range(1, last_step(run) + 1))
    assert [record["step"] for record in read_metrics(run, "eval")][: last_step(run) // 4 - 1] == list(
        range(4, last_step(run) - 3, 4)
    )


def results(run):
    """The log in order, without timings: an heir repeats a step that its chief had no time to announce."""
    timings = {"time", "seconds", "images_per_s", "data_wait_s", "compute_s", "exchange_s", "update_s"}
    return [{key: value for key, value in line.items() if key not in timings} for line in read_log(run)]


def finish_on_heir(belfry, job, fault, **options):
    cluster = Succession(belfry, job, shards=2, chief={"ps": 1}, **options).start("chief", "ps-2", "feeder-1")
    wait_until(lambda: cluster.status()["heir"], "an heir")
    cluster["chief"].signal(fault)
    chief = cluster.processes.pop("chief")
    cluster.configure("worker-1", join=cluster.address_of("ps-2"))
    cluster.start("worker-1").wait_until_done()
    cluster.processes.clear()
    cluster.configure("worker-1", join=cluster.address)
    return cluster, chief


def test_a_restarted_chief_waits_for_its_heir_and_keeps_all_steps_changes_and_lines(belfry, job):
    cluster, first, heirs = start_pair(belfry, job, chief={"checkpoint_steps": 4})
    wait_until(lambda: checkpoints(first), "a checkpoint")
    cluster.lose("chief")
    refusal = belfry.refused("stop", first, status=1)
    assert str(heirs) in refusal and cluster.address_of("ps-2") in refusal
    cluster.ask("set", "lr-scale=0.5")
    cluster.train_on(6)
    stop(cluster)
    log, changes, before = results(heirs), (heirs / "changes.jsonl").read_text(), contents(first)

    start_chief_first(cluster)
    # The chief renews its claim, and deletes any file that the kill left half written.
    kept = [name for name in before if name != ".claim" and not name.endswith(".partial")]
    assert [name for name in kept if (first / name).read_bytes() != before[name]] == []
    cluster.start("ps-2")["chief"].wait_for_log(f"resuming after step {log[-1]['step']}\n")
    cluster.wait_until_whole()
    cluster.lose("chief")
    stop(cluster)
    assert (heirs / "changes.jsonl").read_text() == (first / "changes.jsonl").read_text() == changes
    assert results(heirs)[: len(log)] == results(first)[: len(log)] == log
    assert_whole_log(heirs)
    assert not list(belfry.folder.glob("*/*.superseded"))


@pytest.mark.long
def test_a_change_outlasts_the_death_of_all_before_its_checkpoint(belfry, job):
    cluster, first, heirs = start_pair(belfry, job)
    stop(cluster)
    assert not (first / "heirs.json").exists()
    cluster.start().wait_until_whole()
    cluster.lose("chief")
    cluster.ask("set", "lr-scale=0.5")
    cluster.train_on()
    cluster.kill_all()
    step, done = last_step(heirs), results(heirs)
    start_chief_first(cluster)
    cluster.start("ps-2")["chief"].wait_for_log("resuming")
    cluster.train_until(step + 2)
    assert results(first)[: len(done)] == done


@pytest.mark.long
def test_a_chief_follows_the_run_through_two_heirs(belfry, job):
    cluster, first, _ = start_pair(belfry, job)
    cluster.lose("chief")
    cluster.add_server("ps-3")
    cluster.wait_until_whole()
    cluster.lose("ps-2")
    cluster.ask("set", "lr-scale=0.5")
    cluster.train_on()
    stop(cluster)
    log = results(cluster.run)
    start_chief_first(cluster)
    cluster.start("ps-2")["chief"].wait_for_log("ps-3 may have taken the job over")
    cluster.start("ps-3").wait_until_whole()
    assert results(first)[: len(log)] == log


@pytest.mark.long
def test_the_user_may_go_on_without_the_heir(belfry, job):
    cluster, first, heirs = start_pair(belfry, job)
    cluster.lose("chief")
    cluster.ask("set", "lr-scale=0.5")
    cluster.train_on()
    stop(cluster)
    before = contents(heirs)
    options = cluster.roles["chief"][1]
    assert f"delete {first}/heirs.json" in belfry.refused("ps", **options, give_up_seconds=0.5, status=1)
    start_chief_first(cluster)
    (first / "heirs.json").unlink()
    cluster.train_on()
    assert "holds another run" in cluster.start("ps-2").processes.pop("ps-2").wait(2).stderr
    assert contents(heirs) == before
    cluster.assert_undisturbed()


@pytest.mark.long
def test_a_chief_that_adopts_the_state_gets_the_missing_lines_later(belfry, job):
    cluster = Succession(belfry, job, shards=3)
    cluster.configure("ps-3", dir=None)
    cluster.start().wait_until_whole()
    cluster.lose("chief")
    wait_until(lambda: cluster.status()["copies"] == 2, "two copies")
    cluster.train_on(20)
    cluster.kill("ps-2")
    cluster.become("chief")
    cluster.configure("chief", ps=2)
    cluster.start("chief")["chief"].wait_for_log("are missing in")
    cluster.start("ps-2").wait_until_whole()
    cluster.assert_undisturbed()


@pytest.mark.long
@pytest.mark.parametrize("restarts", ["the chief too", "only the heir"])
def test_what_a_chief_has_trained_without_the_heirs_change_is_set_aside(belfry, job, restarts):
    chief = {"checkpoint_steps": 4}
    cluster = Succession(belfry, job, shards=2, chief=chief, silence_seconds=1).start()
    cluster.wait_until_whole()
    first, heirs = cluster.folders["chief"], cluster.folders["ps-2"]
    cluster["chief"].signal(signal.SIGSTOP)
    cluster.follow_heir()
    cluster.ask("set", "lr-scale=0.5")
    cluster.train_on(6)
    cluster.kill("ps-2", "worker-1", "feeder-1")
    saved, changes = max(checkpoints(heirs)), (heirs / "changes.jsonl").read_text()
    log = [line for line in results(heirs) if line["step"] < saved]
    cluster["chief"].signal(signal.SIGCONT)
    cluster.start("worker-1", "feeder-1").become("chief")
    cluster.train_until(saved + 9)
    if restarts == "only the heir":
        assert "a `belfry set` that this chief lacks" in cluster.start("ps-2")["chief"].wait(1).stderr
    cluster.kill_all()
    cluster.start()["chief"].wait_for_log(f"resuming after step {saved}\n")
    cluster.wait_until_whole()
    assert results(first)[: len(log)] == log
    assert (first / "changes.jsonl").read_text() == changes
    assert (first / "metrics.jsonl.superseded").exists() and list(first.glob("checkpoint-*.superseded"))


def test_after_the_end_under_the_heir_both_say_where_the_model_is(belfry, job):
    cluster, _ = finish_on_heir(belfry, job | {"steps": 9}, signal.SIGKILL)
    heirs = cluster.folders["ps-2"]
    before = contents(heirs)
    for name, process in cluster.start("chief", "ps-2").processes.items():
        said = process.wait(0).stderr
        assert "has already finished" in said and f"{heirs}/model.safetensors" in said, name
    assert contents(heirs) == before


@pytest.mark.long
def test_a_job_that_ended_under_the_heir_can_be_made_longer(belfry, job):
    job |= {"schedule": "constant", "warmup_epochs": 0}
    cluster, _ = finish_on_heir(belfry, job | {"steps": 8}, signal.SIGKILL)
    first, heirs = cluster.folders["chief"], cluster.folders["ps-2"]
    model = (heirs / "model.safetensors").read_bytes()
    alone = belfry.run("ps", **cluster.roles["ps-2"][1], give_up_seconds=0.5)
    assert "has already finished" in alone.stderr and "error" not in alone.stderr
    # Other options may mean more to train, so the chief fetches the run before it can tell.
    before = contents(heirs)
    cluster.configure("chief", patience=100)
    cluster.start().wait_until_done()
    assert contents(heirs) == before and figures(first) == figures(heirs)
    assert_same_tensors(first, heirs)
    cluster.configure("chief", steps=16, ps=2)
    cluster.start().wait_until_done()
    oracle = belfry.train("oracle", **job | {"steps": 16})
    assert_same_tensors(first, oracle)
    assert figures(first) == figures(oracle)
    assert (heirs / "model-8.safetensors").read_bytes() == model


@pytest.mark.long
@pytest.mark.parametrize("heir_returns", [False, True])
def test_a_chief_that_thaws_after_the_end_names_the_heirs_folder_and_exits(belfry, job, heir_returns):
    limits = {"silence_seconds": 1, "give_up_seconds": 6}
    cluster, chief = finish_on_heir(belfry, job | {"steps": 9}, signal.SIGSTOP, **limits)
    heirs = cluster.folders["ps-2"]
    chief.signal(signal.SIGCONT)
    chief.wait_for_log(f"even finished it; .*{heirs}")
    if heir_returns:
        cluster.start("ps-2").wait_until_done()
        assert f"{heirs}/model.safetensors" in chief.wait(0).stderr
    else:
        chief.wait(1)
    assert json.loads((heirs / "status.json").read_text())["state"] == "done"


@pytest.mark.long
def test_a_chief_that_thaws_after_the_end_in_its_own_folder_exits(belfry, job):
    cluster = Succession(belfry, job | {"steps": 9}, shards=2, silence_seconds=1)
    cluster.configure("ps-2", dir=cluster.run)
    cluster.configure("worker-1", join=cluster.address_of("ps-2"))
    cluster.start("chief", "ps-2", "feeder-1")
    wait_until(lambda: cluster.status()["heir"], "an heir")
    assert not (cluster.run / "heirs.json").exists()
    chief = cluster.processes.pop("chief")
    chief.signal(signal.SIGSTOP)
    cluster.start("worker-1").wait_until_done()
    chief.signal(signal.SIGCONT)
    assert f"{cluster.run}/model.safetensors" in chief.wait(0).stderr


def test_a_chief_with_other_options_is_refused_while_its_heir_leads(belfry, job):
    cluster, first, heirs = start_pair(belfry, job)
    cluster.lose("chief")
    log = read_log(first)
    for more in ({}, {"allow_changes": True}, {"overwrite": True}):
        refusal = belfry.refused("ps", **cluster.roles["chief"][1] | {"lr": 0.5} | more)
        assert f"goes on under its heir at {cluster.address_of('ps-2')}, with other options" in refusal
    assert read_log(first) == log
    wait_for_step(heirs, last_step(heirs) + 3, *cluster.processes.values())


@pytest.mark.long
def test_hosts_are_started_again_after_a_stop_and_after_the_end(belfry, job):
    job |= {"steps": 600}
    a, b = (free_address() for _ in range(2))
    first, heirs = belfry.folder / "a", belfry.folder / "b"

    def start_both(chief_says=None):
        chief = belfry.start("host", **job, replicas=2, dir=first, listen=a, device="cpu", threads=1)
        chief.wait_for_log(chief_says or "listening")
        return chief, belfry.start("host", join=a, dir=heirs, listen=b, device="cpu", threads=1)

    def lose(chief):
        wait_until(lambda: belfry.status(a)["heir"], "an heir", chief)
        chief.kill()
        wait_for_step(heirs, last_step(first) + 3)

    chief, heir = start_both()
    lose(chief)
    belfry.run("set", f"{a},{b}", "lr-scale=0.5")
    belfry.run("stop", heirs)
    heir.wait(0)
    log = read_log(heirs)
    chief, heir = start_both("may have taken the job over")
    lose(chief)
    heir.wait(0)
    assert read_log(heirs)[: len(log)] == log and last_step(heirs) == 600
    assert_whole_log(heirs)
    for process in start_both("may have taken the job over"):
        assert f"{heirs}/model.safetensors" in process.wait(0).stderr


@pytest.mark.long
def test_set_waits_until_the_heir_has_replaced_a_frozen_chief(belfry, job):
    cluster, _, heirs = start_pair(belfry, job, silence_seconds=7)
    cluster["chief"].signal(signal.SIGSTOP)
    belfry.run("set", cluster.join, "lr-scale=0.5")
    assert json.loads((heirs / "changes.jsonl").read_text())["lr_scale"] == 0.5
