"""Start orders, other numbers of shards, lost disks, and a chief that does not come back."""

import itertools
import random
import shutil
import signal
import time

import pytest

from harness import (
    Cluster,
    assert_same_tensors,
    checkpoints,
    endless_job,
    figures,
    free_address,
    last_step,
    read_metrics,
    wait_until,
)
from harness.disk_faults import fill_disk, free_disk

ROLES = ["chief", "ps-2", "feeder-1", "worker-1"]
# Each role comes first once and last once.
ROTATIONS = [tuple(ROLES[first:] + ROLES[:first]) for first in range(len(ROLES))]


@pytest.fixture(scope="module")
def short_job(tiny_data):
    return {"model": "resnet8", "data": tiny_data, "batch": 8, "towers": 4, "steps": 6}


@pytest.fixture(scope="module")
def undisturbed(module_belfry, short_job):
    return module_belfry.train(**short_job)


@pytest.mark.parametrize(
    "order",
    [
        pytest.param(order, marks=[] if order in ROTATIONS else pytest.mark.long)
        for order in itertools.permutations(ROLES)
    ],
    ids=",".join,
)
def test_any_start_order(belfry, short_job, undisturbed, order):
    cluster = Cluster(belfry, short_job, shards=2)
    cluster.start(order[0])[order[0]].wait_for_log("waiting for")
    for name in order[1:]:
        cluster.start(name)
        time.sleep(0.1)
    cluster.wait_until_done()
    assert_same_tensors(cluster.run, undisturbed)


def test_members_follow_a_chief_that_comes_back_with_other_numbers_of_shards(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data, optimizer="adam", lr=0.001), shards=3, workers=2).start()
    cluster.train_on(5)
    for shards in (1, 2, 3):
        cluster.stop_chief()
        cluster.configure("chief", ps=shards)
        cluster.start("chief")
        cluster.train_on(5)
    cluster.assert_undisturbed()


def test_a_chief_with_an_empty_disk_recovers_from_a_shards_copy(belfry, tiny_data):
    cluster = Cluster(
        belfry, endless_job(tiny_data), shards=2, chief={"checkpoint_steps": 10, "keep_last": 0}
    )
    mirror = belfry.folder / "mirror"
    cluster.configure("ps-2", dir=mirror)
    cluster.start()
    wait_until(lambda: max(checkpoints(mirror), default=0) >= 30, "a copy", *cluster.processes.values())
    cluster.kill("chief", "ps-2")
    copied, path = checkpoints(mirror).popitem()
    lost = shutil.move(cluster.run, belfry.folder / "lost")
    assert_same_tensors(path, checkpoints(lost)[copied])

    cluster.start("chief", "ps-2").train_until(copied + 10)
    cluster.assert_undisturbed(logged_after=copied)


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(belfry, tiny_data):
    cluster = Cluster(
        belfry, endless_job(tiny_data), shards=2, chief={"checkpoint_steps": 5, "keep_best": False}
    )
    cluster.start().train_until(12)
    cluster.stop_chief()
    step, newest = checkpoints(cluster.run).popitem()
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    cluster.start("chief")["chief"].wait_for_log(f"warning: .*{newest.name}")
    cluster.train_until(step + 5)
    cluster.assert_undisturbed()


def test_a_full_disk_keeps_the_old_checkpoints_and_training_goes_on(belfry, tiny_data):
    cluster = Cluster(
        belfry, endless_job(tiny_data), shards=2, chief={"checkpoint_steps": 20, "keep_last": 1}
    ).start()
    chief = cluster["chief"]
    wait_until(lambda: checkpoints(cluster.run), "a checkpoint", chief)
    fill_disk(chief)
    chief.wait_for_log("warning: .*tried again")
    kept = checkpoints(cluster.run)
    cluster.train_on(45)
    assert checkpoints(cluster.run) == kept != {}
    free_disk(chief)
    chief.wait_for_log("being written again")
    assert chief.stderr.count("tried again") == 1
    cluster.assert_undisturbed()


@pytest.mark.long
@pytest.mark.parametrize("victim", ROLES)
def test_a_kill_around_the_end_of_the_job(belfry, short_job, undisturbed, victim):
    """In the last steps, the last evaluation, the last checkpoint or the farewells."""
    chance = random.Random(victim)
    for _ in range(10):
        cluster = Cluster(belfry, short_job, shards=2, silence_seconds=2, give_up_seconds=8)
        shutil.rmtree(cluster.run, ignore_errors=True)
        cluster.start().train_until(short_job["steps"] - 1)
        time.sleep(chance.uniform(0, 0.08))
        cluster.restart(victim)
        successor = cluster.processes.pop(victim)
        cluster.wait_until_done()
        too_late = victim != "chief" and successor.wait(None).returncode == 1
        assert "no chief has answered" in successor.error_line() if too_late else successor.wait(0)
        assert_same_tensors(cluster.run, undisturbed)
        assert figures(cluster.run) == figures(undisturbed)


@pytest.mark.parametrize("command", ["worker", "feeder", "ps"])
def test_a_role_gives_up_on_a_chief_that_never_comes(belfry, command):
    address = free_address()
    line = belfry.refused(command, join=address, give_up_seconds=0.3, status=1)
    assert address in line
    assert "--give-up-seconds" in line


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=lambda n: n.name)
def test_roles_give_up_on_a_lost_chief_after_the_stated_time(belfry, tiny_data, number):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2, give_up_seconds=2, silence_seconds=1).start(
        "chief"
    )
    cluster["chief"].wait_for_log("waiting for")
    cluster.start(*ROLES[1:]).train_on()
    struck = time.monotonic()
    cluster["chief"].signal(number)
    for name in ROLES[1:]:
        assert "--give-up-seconds" in cluster[name].wait(1).error_line()
    assert time.monotonic() - struck > 1.5


def test_a_chief_restarted_on_a_finished_run_tells_members_so(belfry, short_job, undisturbed):
    cluster = Cluster(belfry, short_job, shards=2)
    shutil.copytree(undisturbed, cluster.run)
    for name in ROLES[1:]:
        cluster.start(name)[name].wait_for_log("waiting for")
    cluster.start("chief").wait_until_done()
    assert last_step(cluster.run) == short_job["steps"]
    assert_same_tensors(cluster.run, undisturbed)


def test_a_finished_job_stays_finished_when_its_last_checkpoint_is_damaged(belfry, tiny_data):
    job = endless_job(tiny_data, steps=4, checkpoint_steps=2)
    run = belfry.train(**job)
    before = read_metrics(run)
    (run / "checkpoint-4.safetensors").write_bytes(b"damaged")
    assert "already finished" in belfry.run("train", **job, dir=run, device="cpu").stderr
    assert read_metrics(run) == before
