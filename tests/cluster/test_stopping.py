"""A stop that cannot save the job does not drop the steps since its last checkpoint."""

import signal

import pytest

from harness import Cluster, assert_undisturbed, checkpoints, endless_job, last_step, read_metrics
from harness.disk_faults import fill_disk, free_disk


@pytest.fixture
def cluster(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2, chief={"keep_best": False}, silence_seconds=1)
    cluster.start().train_on()
    return cluster


def assert_stops_with_every_step(cluster):
    cluster.belfry.run("stop", cluster.address)
    cluster.wait_until_done()
    assert_undisturbed(cluster.belfry, cluster.run, cluster.job)


def test_stop_fails_on_a_full_disk_and_the_job_runs_on(belfry, cluster):
    fill_disk(cluster["chief"])
    assert "not stopped" in belfry.refused("stop", cluster.address, status=1)
    cluster.train_on()
    free_disk(cluster["chief"])
    assert_stops_with_every_step(cluster)


def test_stop_fails_while_a_server_is_missing_and_the_job_runs_on_when_it_is_back(belfry, cluster):
    cluster["ps-2"].signal(signal.SIGSTOP)
    assert "ps-2 does not answer" in belfry.refused("stop", cluster.address, status=1)
    cluster["ps-2"].signal(signal.SIGCONT)
    cluster.train_on()
    assert "go on from the checkpoint" not in cluster["chief"].stderr
    assert_stops_with_every_step(cluster)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signalled_chief_waits_for_room_on_the_disk_and_needs_no_server_for_that(cluster, number):
    chief = cluster["chief"]
    fill_disk(chief)
    chief.signal(number)
    chief.wait_for_log("stops once it has saved")
    cluster.kill("ps-2")
    free_disk(chief)
    chief.wait(128 + number)
    assert max(checkpoints(cluster.run)) == last_step(cluster.run)
    assert_undisturbed(cluster.belfry, cluster.run, cluster.job)


def test_a_server_that_leaves_while_the_disk_is_full_costs_no_step(cluster):
    before = read_metrics(cluster.run, "step")
    fill_disk(cluster["chief"])
    cluster["ps-2"].signal(signal.SIGTERM)
    cluster["ps-2"].wait(143)
    cluster.start("ps-2").train_on()
    assert read_metrics(cluster.run, "step")[: len(before)] == before
    free_disk(cluster["chief"])
    cluster.assert_undisturbed()
