"""A copy of a run's folder is a run of its own: nothing done to one reaches the other."""

import subprocess

from harness import Cluster, endless_job, wait_until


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
