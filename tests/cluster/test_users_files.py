"""Belfry touches only what is provably the job's own, and otherwise refuses unless it has --overwrite."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import (
    Cluster,
    assert_same_tensors,
    checkpoints,
    endless_job,
    last_step,
    read_metrics,
    read_safetensors,
    wait_for_step,
    wait_until,
)
from harness.disk_faults import contents, failing_disk, matched_calls

EMPTY_SAFETENSORS = b"\x08\0\0\0\0\0\0\0{}      "


@pytest.fixture(scope="module")
def job(tiny_data):
    return endless_job(tiny_data, steps=4, checkpoint_steps=1, device="cpu")


@pytest.fixture(scope="module")
def finished(module_belfry, job):
    return module_belfry.train(**job)


@pytest.fixture(scope="module")
def other(module_belfry, job):
    return module_belfry.train("other", **job, seed=1)


@pytest.fixture
def run(belfry, finished):
    """As if killed after step 4, with checkpoints up to step 2."""
    folder = shutil.copytree(finished, belfry.folder / "run")
    for name in ("model", "checkpoint-3", "checkpoint-4"):
        (folder / f"{name}.safetensors").unlink()
    return folder


def assert_refused(belfry, folder, *arguments, **options):
    before = contents(folder)
    line = belfry.refused(*arguments, **options)
    assert contents(folder) == before
    return line


def test_overwrite_goes_on_after_ctrl_c(belfry, tiny_data):
    job = endless_job(tiny_data, dir="run", device="cpu", overwrite=True)
    run = belfry.folder / "run"
    train = belfry.start("train", **job)
    wait_for_step(run, 2, train)
    train.signal(signal.SIGINT)
    assert "the same command goes on" in train.wait(130).stderr
    before = read_metrics(run, "step")
    train = belfry.start("train", **job)
    wait_for_step(run, len(before) + 1, train)
    assert read_metrics(run, "step")[: len(before)] == before


@pytest.mark.parametrize("history", ["another job", "finished", "changed on the way", "damaged"])
def test_overwrite_discards_all_other_runs(belfry, job, run, finished, other, history):
    if history in ("finished", "changed on the way"):
        job = job | {"seed": int(history != "finished")}
        belfry.train(**job, allow_changes=True)
    if history == "changed on the way":
        (run / "model.safetensors").unlink()
    if history == "another job":
        job = job | {"seed": 1}
    for path in checkpoints(run).values() if history == "damaged" else ():
        path.write_bytes(path.read_bytes()[:-1])
    (run / "trace.json").write_text("the user's own")
    first = read_metrics(run)[0]
    belfry.train(**job, overwrite=True)
    assert read_metrics(run)[0]["time"] > first["time"]
    assert_same_tensors(run, other if job.get("seed") else finished)
    assert (run / "trace.json").read_text() == "the user's own"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metrics.jsonl", b'{"step": 1, "loss": 2.3}\n'),
        ("status.json", b'{"state": "reviewed"}'),
        ("trace.json", b'{"traceEvents": []}'),
        ("changes.jsonl", b'{"ticket": 7}\n'),
        ("mlperf.log", b':::MLLOG {"key": "cache_clear", "value": true, "metadata": {"file": "a.py"}}\n'),
        ("checkpoint-5000.safetensors", EMPTY_SAFETENSORS),
        ("checkpoint-1.safetensors", EMPTY_SAFETENSORS),
        ("model.safetensors", EMPTY_SAFETENSORS),
        (".claim", b"mine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_train_refuses_a_file_that_is_in_its_way(belfry, job, run, name, content):
    fresh = belfry.folder / "project"
    fresh.mkdir()
    for folder in (fresh, run):
        (folder / name).write_bytes(content)
        assert name in assert_refused(
            belfry, folder, "train", **job, dir=folder, mllog=True, trace_steps="1,2"
        )


def test_overwrite_replaces_such_files_and_still_keeps_the_run(belfry, job, run, finished):
    first = read_metrics(run)[0]
    (run / "checkpoint-5000.safetensors").write_bytes(EMPTY_SAFETENSORS)
    (run / "status.json").write_text("{}")
    belfry.train(**job, overwrite=True)
    assert read_metrics(run)[0] == first
    assert_same_tensors(run, finished)


def test_logs_without_a_checkpoint_are_replaced_only_by_their_own_job(belfry, job, run, finished):
    for path in checkpoints(run).values():
        path.unlink()
    assert "logs of another job" in assert_refused(belfry, run, "train", **job, dir=run, seed=1)
    assert_same_tensors(belfry.train(**job), finished)


@pytest.mark.parametrize("name", ["metrics.jsonl", "events.*"])
def test_a_checkpoint_does_not_adopt_another_jobs_logs(belfry, job, run, other, name):
    theirs = Path(shutil.copy(next(other.glob(name)), run))
    assert "another run" in assert_refused(belfry, run, "train", **job, dir=run)
    belfry.train(**job, overwrite=True)
    assert [record["step"] for record in read_metrics(run, "step")][:2] == [3, 4] or not theirs.exists()


@pytest.mark.parametrize("owner", ["", ',"job":"0123456789abcdef"'])
def test_another_runs_live_changes_are_not_obeyed(belfry, job, run, owner):
    fresh = belfry.folder / "fresh"
    fresh.mkdir()
    for folder in (fresh, run) if owner else (fresh,):
        (folder / "changes.jsonl").write_text(f'{{"step":3,"lr":0.5,"lr_scale":1{owner}}}\n')
        assert "changes.jsonl belongs to another run" in assert_refused(
            belfry, folder, "train", **job, dir=folder
        )
        belfry.train(folder, **job, overwrite=True)
        assert 0.5 not in [record["lr"] for record in read_metrics(folder, "step")]


def test_a_run_knows_every_file_that_it_wrote(belfry, job):
    job = job | {"schedule": "constant", "mllog": True, "trace_steps": "1,4"}
    run = belfry.train(**job | {"steps": 2})
    assert (run / "trace.json").exists()
    belfry.train(**job)


def test_pruning_spares_another_runs_checkpoint(belfry, job, run, other):
    shutil.copy(checkpoints(other)[1], run)
    belfry.train(**job, keep_last=1)
    assert list(checkpoints(run)) == [1, 4]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["checkpoint-*", "metrics.jsonl", "events.*"])
def test_a_read_error_at_resume_changes_nothing_that_it_hid(belfry, job, run, name, overwrite):
    before = contents(run)
    disk = failing_disk(belfry, f"read */run/{name}")
    assert "cannot read" in belfry.refused("train", **job, dir=run, overwrite=overwrite, prefix=disk)
    now = contents(run)
    kept = [file for file in before if file != "metrics.jsonl" or name != "events.*"]
    assert [file for file in kept if now.get(file) != before[file]] == []


def test_a_rollback_outlasts_a_read_error(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2, chief={"checkpoint_steps": 2})
    cluster.configure("chief", prefix=failing_disk(belfry, "read */run/metrics.jsonl", nth=1))
    cluster.start().train_until(3)
    cluster.restart("ps-2")
    cluster["chief"].wait_for_log("(?s)cannot read .*keeps trying.*go on from the checkpoint")
    cluster.train_on()


def test_a_failed_open_during_pruning_keeps_the_best(belfry, job):
    job = job | {"lr": 0, "bn_momentum": 0, "eval_steps": 1, "keep_last": 1}
    run = belfry.train(**job, prefix=failing_disk(belfry, "openat */checkpoint-3.safetensors", nth=1))
    assert matched_calls(belfry)
    assert read_safetensors(run)[1]["best-step"] == "1"
    assert list(checkpoints(run)) == [1, 4]


def test_a_run_whose_checkpoints_are_all_damaged_stops(belfry, job, run):
    for path in checkpoints(run).values():
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    assert "damaged" in assert_refused(belfry, run, "train", **job, dir=run)


def test_a_refused_job_sets_nothing_aside(belfry, job, run):
    checkpoints(run)[2].write_bytes(b"")
    assert "different job" in assert_refused(belfry, run, "train", **job, dir=run, seed=1)


@pytest.mark.parametrize("saved", [True, False])
def test_a_refused_job_leaves_a_suspended_chief_its_folder(belfry, tiny_data, saved):
    job = endless_job(tiny_data, dir="run", device="cpu", keep_best=False, checkpoint_steps=2 * saved)
    run = belfry.folder / "run"
    photos = shutil.copytree(tiny_data, belfry.folder / "photos")
    next((photos / "train").rglob("*.png")).unlink()
    train = belfry.start("train", **job)
    wait_for_step(run, 5, train)
    chief = train.children()["chief"]
    os.kill(chief, signal.SIGSTOP)
    change = {"data": photos} if saved else {"seed": 1}
    assert " job" in belfry.refused("train", **job | change, silence_seconds=1, status=2)
    os.kill(chief, signal.SIGCONT)
    wait_for_step(run, last_step(run) + 5, train)


@pytest.mark.parametrize("own_run", ["new", "ahead", "overwritten"])
def test_a_server_leaves_another_jobs_run_alone(belfry, tiny_data, other, own_run):
    theirs = shutil.copytree(other, belfry.folder / "theirs")
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2, chief={"checkpoint_steps": 2})
    if own_run == "ahead":
        cluster.start().train_until(6)
        cluster.stop_chief()
        cluster.kill_all()
    cluster.configure("chief", overwrite=own_run == "overwritten")
    cluster.configure("ps-2", dir=theirs, keep_last=1)
    refuser = cluster.start()["ps-2" if own_run == "overwritten" else "chief"]
    wait_until(lambda: not refuser.running or checkpoints(theirs).keys() != {1, 2, 3, 4}, "a refusal")
    assert contents(theirs) == contents(other)
    assert "another run" in refuser.wait(2).error_line()
    assert own_run == "ahead" or not checkpoints(cluster.run)


def test_a_server_that_joins_late_does_so_too(belfry, tiny_data, other):
    theirs = shutil.copytree(other, belfry.folder / "theirs")
    cluster = Cluster(belfry, endless_job(tiny_data), chief={"checkpoint_steps": 2}).start()
    cluster.train_until(3)
    late = belfry.start("ps", join=cluster.address, dir=theirs, keep_last=1)
    wait_until(lambda: not late.running or checkpoints(theirs).keys() != {1, 2, 3, 4}, "a refusal")
    assert contents(theirs) == contents(other)
    assert "another run" in late.wait(2).error_line()
    belfry.start("ps", join=cluster.address, dir=theirs, overwrite=True)
    wait_until(lambda: max(checkpoints(theirs), default=0) > 4, "a copy", *cluster.processes.values())
    assert (theirs / "model.safetensors.superseded").read_bytes() == contents(other)["model.safetensors"]


@pytest.mark.parametrize("out", ["m.safetensors", "m.npz", "m.onnx", "timm"])
def test_export_replaces_only_the_same_export(belfry, finished, other, out):
    folder = belfry.folder / "out"
    folder.mkdir()
    belfry.run("export", other, out=folder / out)
    belfry.run("export", other, out=folder / out)
    before = contents(folder)
    assert "--overwrite" in assert_refused(belfry, folder, "export", finished, out=folder / out)
    for name in before:
        (folder / name).chmod(0o600)
    belfry.run("export", finished, out=folder / out, overwrite=True)
    assert {(folder / name).stat().st_mode & 0o777 for name in before} == {0o600}
    assert contents(folder).keys() == before.keys()
    assert contents(folder) != before


@pytest.mark.parametrize(
    "name",
    ["checkpoint-1.safetensors", "checkpoint-9.safetensors", "model.safetensors", "model-2.safetensors", ""],
)
def test_export_never_writes_a_runs_files(belfry, finished, run, name):
    assert "run's folder" in assert_refused(belfry, run, "export", finished, out=run / name)
    assert "run's folder" in assert_refused(belfry, run, "export", finished, out=run / name, overwrite=True)


@pytest.mark.parametrize("out", ["m.safetensors", "photo.png"])
def test_predict_never_replaces_what_it_reads(belfry, tiny_data, finished, out):
    folder = belfry.folder / "mine"
    folder.mkdir()
    weights = shutil.copy(finished / "model.safetensors", folder / "m.safetensors")
    photo = shutil.copy(next(tiny_data.rglob("*.png")), folder / "photo.png")
    options = {"weights": weights, "device": "cpu", "dump": "logits", "overwrite": True}
    assert "reads" in assert_refused(belfry, folder, "predict", photo, **options, out=folder / out)


def test_the_best_checkpoint_outlasts_a_full_disk(belfry, job):
    job = job | {"lr": 0, "bn_momentum": 0, "eval_steps": 1, "keep_last": 1}
    full = failing_disk(belfry, "openat */checkpoint-1.safetensors.*", errno.ENOSPC, nth=1)
    run = belfry.train(**job, prefix=full)
    assert list(checkpoints(run)) == [1, 4]
    assert_same_tensors(checkpoints(run)[1], checkpoints(belfry.train("undisturbed", **job))[1])


def test_export_keeps_a_config_json(belfry, finished):
    folder = belfry.folder / "app"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"port": 80}))
    assert "config.json" in assert_refused(belfry, folder, "export", finished, out=folder)


@pytest.mark.parametrize("command", ["predict", "preview", "dump"])
def test_other_outputs_replace_only_themselves(belfry, tiny_data, finished, command):
    out = belfry.folder / "out" / "result"
    out.parent.mkdir()
    out.write_text("the user's own")
    arguments = ["data", command, "--data", tiny_data, "--count", 4, "--out", out]
    if command == "predict":
        image = next(tiny_data.rglob("*.png"))
        arguments = ["predict", image, "--weights", finished, "--device=cpu", "--dump=logits", "--out", out]
    assert "--overwrite" in assert_refused(belfry, out.parent, *arguments)
    belfry.run(*arguments, overwrite=True)
    belfry.run(*arguments)
    assert "--overwrite" in assert_refused(belfry, out.parent, *arguments, image_size=16)
    assert "plain file" in belfry.refused(*arguments[:-1], out.parent, overwrite=True)
