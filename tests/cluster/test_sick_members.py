"""One member is alive but sick, and the job goes on as if it were not there."""

import shutil

import pytest

from harness import (
    Cluster,
    checkpoints,
    endless_job,
    free_address,
    last_step,
    make_class_folders,
    read_metrics,
    wait_until,
)
from harness.proxy import Proxy

PLAIN_TCP = {"local_sockets": False, "insecure": True}


@pytest.fixture
def cluster(belfry, tiny_data):
    return Cluster(belfry, endless_job(tiny_data), chief={"keep_best": False}, **PLAIN_TCP)


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.address) as running:
        yield running


def start_sick_worker(cluster, proxy):
    """Beside a healthy one. Returns once the chief has named it."""
    cluster.start().train_on()
    proxy.spoils = True
    cluster.add("worker-sick")
    cluster.configure("worker-sick", join=proxy.address)
    cluster.start("worker-sick")
    cluster["chief"].wait_for_log("worker-sick gave values that are not finite")


def test_a_worker_that_sends_nan_is_sidelined_and_no_step_is_skipped(cluster, proxy):
    start_sick_worker(cluster, proxy)
    cluster.train_on(15)
    assert "worker-1 gave" not in cluster["chief"].stderr
    cluster.assert_undisturbed()


def test_a_sick_worker_that_is_left_alone_skips_no_step_and_may_get_well(cluster, proxy):
    start_sick_worker(cluster, proxy)
    cluster.train_on()
    cluster.kill("worker-1")
    cluster["chief"].wait_for_log("waiting for another worker")
    proxy.spoils = False
    cluster.train_on()
    cluster.assert_undisturbed()


def test_a_job_that_fails_on_its_only_worker_names_it_and_goes_on_with_another(cluster, proxy):
    cluster.configure("chief", checkpoint_steps=1, max_skipped_steps=3)
    cluster.configure("worker-1", join=proxy.address)
    cluster.start().train_on()
    proxy.spoils = True
    assert "if worker-1 may be faulty" in cluster["chief"].wait(1).error_line()
    cluster.kill(*cluster.roles)
    proxy.spoils = False
    failed_at = len(read_metrics(cluster.run))
    cluster.start()["chief"].wait_for_log("resuming after")
    cluster.train_until(failed_at)
    cluster.assert_undisturbed()


def test_a_job_that_diverges_skips_the_same_steps_on_any_cluster(belfry, tiny_data):
    job = endless_job(tiny_data, lr=1e6, weight_decay=1000, max_skipped_steps=3, device="cpu")
    events = []
    for workers in (1, 4):
        assert "Lower --lr" in belfry.refused("train", **job, dir=workers, workers=workers, status=1)
        events.append([(row["step"], row["event"]) for row in read_metrics(belfry.folder / str(workers))])
    assert events[0] == events[1]


def test_a_further_server_causes_no_rollback_when_anothers_connection_is_reset(cluster, proxy):
    cluster.configure("chief", ps=2)
    cluster.add("ps-2")
    cluster.configure("ps-2", join=proxy.address)
    cluster.start().train_on()
    cluster.add("ps-3")
    cluster.start("ps-3")["ps-3"].wait_for_log("holds .* chunks")
    before = read_metrics(cluster.run, "step")
    chief = cluster["chief"]
    logged = len(chief.stderr)
    proxy.reset()
    wait_until(lambda: "ps-2 has joined" in chief.stderr[logged:], "the return of ps-2", chief)
    cluster.train_on(5)
    assert read_metrics(cluster.run, "step")[: len(before)] == before
    cluster.assert_undisturbed()


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_stale_feeder_that_reaches_a_restarted_chief_first_is_refused(belfry, cluster, overwrite):
    cluster.configure("chief", overwrite=overwrite)
    cluster.start().train_on()
    cluster.stop_chief()
    cluster.kill("feeder-1", "worker-1")
    cluster.start("chief")
    stale = belfry.start(
        "feeder", join=cluster.address, data=make_class_folders(belfry.folder / "old", train=25), name="stale"
    )
    cluster["chief"].wait_for_log("stale sees other data")
    cluster.start("feeder-1", "worker-1").train_on()
    assert "resuming after" in cluster["chief"].stderr
    assert "other data" in stale.wait(1).error_line()
    cluster.assert_undisturbed()


def test_data_that_have_really_changed_are_still_refused(belfry, tiny_data):
    data = shutil.copytree(tiny_data, belfry.folder / "data")
    job = endless_job(data, steps=2, schedule="constant")
    run = belfry.train(**job)
    next(data.glob("train/*/*.png")).unlink()
    line = belfry.refused("train", **job | {"steps": 4}, dir=run, device="cpu", feeders=2)
    assert "training images 96 -> 95" in line
    assert max(checkpoints(run)) == last_step(run) == 2


def test_a_feeder_whose_disk_hangs_is_named_and_worked_around(belfry, cluster, tiny_data):
    """It goes on trying to read files that have vanished."""
    copy = shutil.copytree(tiny_data, belfry.folder / "copy")
    cluster.add("feeder-hung")
    cluster.configure("feeder-hung", data=copy, retry_seconds=600, cache=0)
    cluster.start().train_on()
    belfry.wait_until_ready(cluster.address, "feeder-hung", *cluster.processes.values())
    shutil.rmtree(copy)
    cluster["chief"].wait_for_log("feeder-hung leaves worker-1 waiting")
    cluster.train_on(40)
    cluster.assert_undisturbed()


def test_a_worker_outlives_a_feeders_refusal(belfry, cluster, tiny_data):
    """The feeder's address leads to another job, which has a key."""
    belfry.run("keygen", "key")
    address = free_address()
    belfry.start("ps", **endless_job(tiny_data), dir="other", listen=address, key="key").wait_for_log(
        "listening"
    )
    cluster.start().train_on()
    cluster.add("feeder-astray")
    cluster.configure("feeder-astray", advertise=address)
    cluster.start("feeder-astray")
    wait_until(
        lambda: "worker-1 cannot use feeder-astray" in cluster["chief"].stderr,
        "a warning",
        cluster["worker-1"],
    )
    cluster.train_on()
    cluster.assert_undisturbed()
