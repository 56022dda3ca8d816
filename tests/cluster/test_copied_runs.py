"""A copy of a run's folder is a run of its own: nothing done to one reaches the other."""

import shutil
import subprocess

import pytest

from harness import Cluster, checkpoints, endless_job, last_step, read_metrics, wait_for_step, wait_until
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


@pytest.fixture(scope="module")
def job(tiny_data):
    return endless_job(tiny_data, steps=4, schedule="constant", checkpoint_steps=2)


@pytest.fixture(scope="module")
def finished(module_belfry, job):
    return module_belfry.train(**job)


def with_server(belfry, job, run, copies, **changes):
    cluster = Cluster(belfry, job | {"steps": 100_000} | changes, shards=2)
    cluster.run = belfry.folder / run
    cluster.configure("chief", dir=cluster.run, keep_best=False, keep_last=1)
    cluster.configure("ps-2", dir=belfry.folder / copies, keep_last=1)
    return cluster.start()


def end(cluster):
    cluster.stop_chief()
    cluster.kill_all()


@pytest.fixture(params=["allow-changes", "set"])
def diverged(request, belfry, job, finished):
    """`a` and `b` are copies of a run, and `a` has gone on differently, with copies in `copies`.

    Returns the options of a's job.
    """
    for name in "ab":
        copy(finished, belfry.folder / name)
    changes = {"lr": 0.01, "allow_changes": True} if request.param == "allow-changes" else {}
    cluster = with_server(belfry, job, "a", "copies", **changes)
    cluster.train_until(5)
    if not changes:
        cluster.train_until(int(belfry.run("set", cluster.address, "lr=0.01").stdout.split()[2]))
    end(cluster)
    return changes


def test_copies_that_went_separate_ways_are_two_runs(belfry, job, diverged):
    a, b, copies = (belfry.folder / name for name in ("a", "b", "copies"))
    before = [contents(folder) for folder in (a, b, copies)]
    for servers_folder in ("copies", "a"):
        cluster = with_server(belfry, job, "b", servers_folder, lr=0.03, allow_changes=True)
        wait_until(lambda c=cluster: not c["chief"].running or last_step(b) > 4, "a refusal")
        assert "another way" in cluster["chief"].wait(2, timeout=1).error_line()
        cluster.kill_all()
    assert [contents(folder) for folder in (a, copies)] == before[::2]
    assert checkpoints(b).keys() == {2, 4}

    # Nor are a's metrics b's, once a's checkpoint lies beside them.
    step, newest = checkpoints(a).popitem()
    belfry.train(b, **job | {"steps": step}, keep_last=1)
    shutil.copy(newest, b)
    longer = job | diverged | {"steps": step + 1}
    assert "metrics.jsonl belongs to another run" in belfry.refused("train", **longer, dir=b)

    # The run itself still gets its lost checkpoint back.
    for path in checkpoints(a).values():
        path.unlink()
    shutil.copy(a / "model-4.safetensors", a / "model.safetensors")
    with_server(belfry, job, "a", "copies", **diverged)["chief"].wait_for_log(f"resuming after step {step}")


def test_a_server_that_joins_late_keeps_the_copies_of_a_diverged_run(belfry, job, diverged):
    copies = belfry.folder / "copies"
    before, kept = contents(copies), checkpoints(copies)
    cluster = Cluster(belfry, job | {"steps": 100_000}, chief={"dir": "b"}).start()
    wait_for_step(belfry.folder / "b", 5)
    late = belfry.start("ps", join=cluster.address, dir=copies)
    wait_until(lambda: not late.running or checkpoints(copies) != kept, "a refusal")
    assert contents(copies) == before
    assert "another run" in late.wait(2).error_line()


@pytest.mark.parametrize("claimed", [False, True])
def test_a_server_changes_nothing_in_a_chiefs_folder(belfry, job, finished, claimed):
    a = copy(finished, belfry.folder / "a")
    copy(finished, belfry.folder / "b")
    if claimed:
        (a / ".claim").touch()
    before = contents(a)
    server = with_server(belfry, job, "b", "a")["ps-2"]
    wait_until(lambda: "run folder" in server.stderr or checkpoints(a).keys() != {2, 4}, "a word on it")
    assert contents(a) == before


def test_a_server_may_share_its_own_chiefs_folder(belfry, job):
    cluster = with_server(belfry, job, "run", "run", steps=6)
    cluster.wait_until_done()
    assert "warning" not in cluster["ps-2"].stderr
    assert list(checkpoints(cluster.run)) == [6]


def test_overwrite_trains_a_finished_job_again_despite_a_servers_copy(belfry, job):
    for overwrite in (False, True):
        shutil.rmtree(belfry.folder / "run", ignore_errors=True)
        cluster = with_server(belfry, job, "run", "copies", steps=4, overwrite=overwrite)
        cluster.wait_until_done()
        assert len(read_metrics(cluster.run, "step")) == 4
    assert "unfinished" not in cluster["chief"].stderr
