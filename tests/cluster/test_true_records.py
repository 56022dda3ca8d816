"""What a run's files and messages say is what happened."""

import json
import shutil
import signal

import numpy as np
import pytest

from harness import (
    assert_same_tensors,
    checkpoints,
    endless_job,
    read_metrics,
    read_safetensors,
    wait_for_step,
    wait_until,
)
from harness.disk_faults import contents
from harness.runs import write_safetensors


@pytest.fixture(scope="module")
def job(tiny_data):
    return endless_job(tiny_data, steps=4, schedule="constant", checkpoint_steps=2, device="cpu")


@pytest.fixture(scope="module")
def finished(module_belfry, job):
    return module_belfry.train(**job)


@pytest.fixture
def run(belfry, finished):
    return shutil.copytree(finished, belfry.folder / "run")


def write_without_metadata(source, target):
    write_safetensors(target, read_safetensors(source)[0])


def test_a_run_that_was_extended_and_stopped_stands_for_its_newest_weights(belfry, job, run, finished):
    train = belfry.start("train", **job | {"steps": 100_000}, dir=run)
    wait_for_step(run, 7, train)
    train.signal(signal.SIGINT)
    train.wait(130)
    step = max(checkpoints(run))
    evaluate = ["eval", "--weights", run, "--data", job["data"], "--device=cpu", "--json"]
    assert json.loads(belfry.run(*evaluate).stdout)["step"] == step
    assert not (run / "model.safetensors").exists()
    assert_same_tensors(run / "model-4.safetensors", finished)
    # So does a folder that still has the old model under the old name.
    shutil.copy(finished / "model.safetensors", run)
    assert json.loads(belfry.run(*evaluate).stdout)["step"] == step


def test_a_change_that_no_step_would_see_is_refused(belfry, job, run, finished):
    assert "no step would be trained" in belfry.refused(
        "train", **job | {"lr": 0.5}, dir=run, allow_changes=True
    )
    assert contents(run) == contents(finished)
    belfry.train(**job | {"lr": 0.5, "steps": 5}, allow_changes=True)
    assert read_safetensors(run)[1]["changed-step"] == "4"


def test_an_unfinished_run_can_still_be_ended_where_it_is(belfry, job):
    job = job | {"schedule": "cosine"}
    run = belfry.train(**job)
    for name in ("model", "checkpoint-4"):
        (run / f"{name}.safetensors").unlink()
    assert read_safetensors(belfry.train(**job | {"steps": 2}, allow_changes=True))[1]["step"] == "2"


def test_added_photos_keep_the_optimizers_state(belfry, job):
    data = shutil.copytree(job["data"], belfry.folder / "photos")
    job = job | {"data": data, "steps": None, "epochs": 1, "batch": 48, "momentum": 1, "weight_decay": 0}
    run = belfry.train(**job)
    elsewhere = shutil.copytree(run, belfry.folder / "elsewhere")
    (elsewhere / "model.safetensors").unlink()
    for photo in sorted((data / "train").rglob("*.png"))[:48]:
        shutil.copy(photo, photo.with_stem(f"more-{photo.stem}"))
    assert "no state" not in belfry.run("train", **job, dir=run, allow_changes=True).stderr
    assert_same_tensors(run, belfry.train(elsewhere, **job, allow_changes=True))


def test_running_a_finished_job_again_changes_nothing(belfry, job, run, finished):
    # A chief that waits for its members would have written its status by the time they are gone.
    assert "already finished" in belfry.run("train", **job, dir=run).stderr
    assert contents(run) == contents(finished)
    (run / "status.json").unlink()
    belfry.train(**job)
    assert belfry.status(run)["state"] == "done"


def test_classes_that_change_places_are_refused(belfry, job, run, finished):
    data = shutil.copytree(job["data"], belfry.folder / "photos")
    first, *others = json.loads(read_safetensors(run)[1]["classes"])
    for split in data.iterdir():
        (split / first).rename(split / "zebra")
    job = job | {"data": data, "steps": 5, "allow_changes": True}
    assert "old order" in belfry.refused("train", **job, dir=run)
    assert contents(run) == contents(finished)
    (belfry.folder / "classes.txt").write_text("\n".join(["zebra", *others]))
    belfry.train(**job, classes="classes.txt")


@pytest.mark.parametrize("loss", ["renamed", "unclaimed"])
def test_a_chief_that_has_lost_its_folder_says_so_in_the_status(belfry, job, loss):
    run = belfry.folder / "run"
    train = belfry.start("train", **job | {"steps": 100_000}, dir=run)
    wait_until((run / "status.json").exists, "a status", train)
    if loss == "renamed":
        run = run.rename(belfry.folder / "moved")
    else:
        (run / ".claim").unlink()
    train.wait(2)
    assert json.loads((run / "status.json").read_text())["state"] == "failed"


def test_files_that_are_deleted_during_a_run_are_named_and_the_metrics_put_back(belfry, job):
    run = belfry.folder / "run"
    train = belfry.start("train", **job | {"steps": 100_000, "checkpoint_steps": 0}, dir=run, keep_best=False)
    wait_for_step(run, 3, train)
    belfry.run("set", run, "lr=0.01")
    for path in [run / "changes.jsonl", *run.glob("events.*"), run / "metrics.jsonl"]:
        path.unlink()
    train.wait_for_log("metrics.jsonl was deleted")
    wait_until(lambda: list(run.glob("events.*")), "an event file", train)
    belfry.run("stop", run)
    train.wait(0)
    assert [record["step"] for record in read_metrics(run, "step")] == list(
        range(1, max(checkpoints(run)) + 1)
    )
    assert (run / "changes.jsonl").exists()

    train = belfry.start("train", **job | {"steps": 100_000, "checkpoint_steps": 0}, dir=run, keep_best=False)
    step, path = checkpoints(run).popitem()
    wait_for_step(run, step + 1, train)
    path.unlink()
    train.wait_for_log(f"{path.name} has been deleted")


def test_adams_first_update_after_unfreezing_is_the_rate(belfry, job):
    """With bias correction, a tensor's first update is lr * g / |g|."""
    job = job | {"optimizer": "adam", "lr": 0.001, "steps": 30, "checkpoint_steps": 31}
    run = belfry.train(**job, freeze="backbone")
    before = read_safetensors(run)[0]["conv1.weight"]
    twin = shutil.copytree(run, belfry.folder / "twin")
    belfry.train(**job | {"steps": 31}, allow_changes=True)
    assert np.median(abs(read_safetensors(run)[0]["conv1.weight"] - before)) == pytest.approx(0.001, rel=1e-3)
    # The tensor's own count survives a checkpoint.
    belfry.train(**job | {"steps": 33})
    assert_same_tensors(run, belfry.train(twin, **job | {"steps": 33}, allow_changes=True, ps=2))


@pytest.mark.parametrize(("given", "settled"), [(None, "kernels"), ("no-bn", "no-bn")])
def test_lars_decays_what_it_is_told_to(belfry, job, given, settled):
    run = belfry.train(**job, optimizer="lars", decay_on=given)
    assert json.loads(read_safetensors(run)[1]["job"])["decay-on"] == settled


def test_an_empty_list_of_drops_means_none(belfry, job):
    (belfry.folder / "job.yaml").write_text("lr-drops: []\nfreeze: []\ndata:\n")
    run = belfry.train(**job | {"schedule": "step"}, recipe="job.yaml")
    assert [record["lr"] for record in read_metrics(run, "step")] == [0.02] * 4


@pytest.mark.parametrize("line", ["weight-decay:", "mixup: ~", "seed: null", "weights: ''", "lr-points: []"])
def test_a_key_without_a_value_is_refused(belfry, job, line):
    (belfry.folder / "job.yaml").write_text(f"# mine\n{line}\n")
    assert f"line 2: {line.split(':')[0]} has no value" in belfry.refused("train", **job, recipe="job.yaml")


@pytest.mark.parametrize("folder", ["run", None])
def test_a_resume_does_not_need_the_starting_weights(belfry, job, finished, folder):
    start = belfry.folder / "start.safetensors"
    shutil.copy(finished / "model.safetensors", start)
    job = job | {"model": None, "weights": start, "dir": folder}
    undisturbed = belfry.train(**job | {"dir": "undisturbed"})
    belfry.run("train", **job | {"steps": 2})
    start.unlink()
    assert "typo" in belfry.refused("train", **job | {"weights": "typo"})
    belfry.run("train", **job)
    assert_same_tensors(belfry.folder / (folder or f"runs/resnet8-{job['data'].name}"), undisturbed)


def test_damaged_weights_are_refused(belfry, job, run):
    model = run / "model.safetensors"
    content = bytearray(model.read_bytes())
    content[-4] ^= 1
    model.write_bytes(content)
    assert "checksum" in belfry.refused("eval", weights=run, data=job["data"], device="cpu")
    assert "checksum" in belfry.refused("export", run, out="m.onnx")


def test_an_unknown_architecture_is_not_guessed_from_its_shapes(belfry, job, finished):
    write_without_metadata(finished / "model.safetensors", belfry.folder / "model.safetensors")
    (belfry.folder / "config.json").write_text('{"architecture": "resnetblur8"}')
    options = {"weights": "model.safetensors", "data": job["data"], "device": "cpu"}
    assert "--model" in belfry.refused("eval", **options)
    belfry.run("eval", **options, model="resnet8")


def test_an_exported_npz_says_what_its_shapes_cannot(belfry, job):
    run = belfry.train(**job, padding="same", mean="0.1,0.2,0.3")
    belfry.run("export", run, out="m.npz")
    assert np.array_equal(np.load(belfry.folder / "m.npz")["fc.bias"], read_safetensors(run)[0]["fc.bias"])
    results = [belfry.run("eval", weights=path, data=job["data"], device="cpu") for path in (run, "m.npz")]
    assert results[0].stdout == results[1].stdout
