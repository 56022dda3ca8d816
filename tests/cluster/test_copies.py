"""A server's copies must never bring back a run that the user has left."""

import pytest

from harness import Cluster, checkpoints, endless_job, wait_until
from harness.runs import FIRST_DEFAULTS, as_first_released


def cluster_with_copies(belfry, tiny_data, **chief):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2, chief={"keep_best": False} | chief)
    copies = belfry.folder / "copies"
    cluster.configure("ps-2", dir=copies)
    cluster.start().train_until(3)
    belfry.run("set", cluster.address, "lr=0.5")
    cluster.stop_chief()
    assert checkpoints(copies).keys() == checkpoints(cluster.run).keys()
    return cluster, copies


def test_overwrite_sets_the_copies_aside(belfry, tiny_data):
    cluster, copies = cluster_with_copies(belfry, tiny_data)
    cluster.configure("chief", overwrite=True, seed=7)
    cluster.kill_all()
    cluster.start()
    wait_until(lambda: not checkpoints(copies), "an empty shelf", *cluster.processes.values())
    assert len(list(copies.glob("checkpoint-*.superseded"))) == 1
    wait_until(lambda: not (copies / "changes.jsonl").exists(), "no changes", *cluster.processes.values())


def test_overwrite_goes_on_from_a_copy_of_the_same_job(belfry, tiny_data):
    cluster, copies = cluster_with_copies(belfry, tiny_data)
    step = max(checkpoints(copies))
    cluster.configure("chief", overwrite=True, dir=belfry.folder / "new-disk")
    cluster.start("chief")["chief"].wait_for_log(f"resuming after step {step}")
    assert (belfry.folder / "new-disk" / "changes.jsonl").exists()


def test_a_copy_of_another_job_is_named_as_the_cause(belfry, tiny_data):
    cluster, copies = cluster_with_copies(belfry, tiny_data)
    kept = checkpoints(copies)
    cluster.kill_all()
    cluster.configure("chief", dir=belfry.folder / "other", seed=7)
    cluster.start()["chief"].wait(2)
    assert "a server's own --dir" in cluster["chief"].error_line()
    assert checkpoints(copies) == kept


@pytest.mark.parametrize("flag", ["keep_best", "overwrite", "allow_changes"])
def test_a_copy_whose_run_began_with_other_defaults_is_recovered_and_keeps_them(belfry, tiny_data, flag):
    cluster, copies = cluster_with_copies(belfry, tiny_data, **FIRST_DEFAULTS)
    cluster.kill_all()
    step, copy = checkpoints(copies).popitem()
    as_first_released(copy)
    for name in FIRST_DEFAULTS:
        del cluster.roles["chief"][1][name]
    cluster.configure("chief", dir=belfry.folder / "new-disk", **{flag: True})
    assert "nothing is lost" in cluster.start()["chief"].wait(1).error_line()
    cluster.kill_all()
    cluster.start()["chief"].wait_for_log(f"(?s)keeps --precision fp32.*resuming after step {step}")
