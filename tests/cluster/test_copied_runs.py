"""A copy of a run's folder is a run of its own: nothing done to one reaches the other."""

import subprocess

import pytest

from harness import Cluster, checkpoints, endless_job, last_step, wait_for_step, wait_until
from harness.disk_faults import contents


def copy(source, target, how="-a"):
    """A live run's temporary files may vanish under cp, so its status says nothing."""
    subprocess.run(["cp", how, source, target], check=False)
    return target


def test_set_and_stop_on_a_copy_leave_the_original_alone(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data)).start()
    cluster.train_until(2)
    wait_until((cluster.run / "status.json").exists, "a status")
    for how in ("-a", "-al", "-as"):
        twin = copy(cluster.run, belfry.folder / f"twin{how}", how)
        for command in [belfry.start("set", twin, "lr=0.5"), belfry.start("stop", twin)]:
            assert "is a copy" in command.wait(1).error_line()
    assert not (cluster.run / "changes.jsonl").exists()
    (belfry.folder / "alias").symlink_to(cluster.run)
    belfry.run("stop", "alias")
    cluster.wait_until_done()


@pytest.mark.parametrize("how", ["-al", "-as"])
def test_resuming_a_copy_made_of_links_leaves_the_original_alone(belfry, tiny_data, how):
    job = endless_job(tiny_data, schedule="constant", device="cpu", mllog=True, keep_best=False)
    original = belfry.folder / "original"
    train = belfry.start("train", **job, dir=original, checkpoint_steps=3, keep_last=0)
    wait_for_step(original, 8, train)
    train.kill()
    wait_until(lambda: not train.children(), "the end of its children")
    for step, path in checkpoints(original).items():
        if step > 3:
            path.unlink()
    before = contents(original)
    assert ".claim" in before
    twin = belfry.train(copy(original, belfry.folder / "twin", how), **job | {"steps": 5})
    assert last_step(twin) == 5
    assert contents(original) == before
