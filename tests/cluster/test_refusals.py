"""What cannot work ends soon, with one line that names the cause and the remedy, and harms no earlier run."""

import os
import shutil
import socket

import pytest

from harness import checkpoints, endless_job, last_step, wait_for_step

CLUSTER = {"workers": 2, "ps": 2, "feeders": 2, "device": "cpu"}


def contents(run):
    return {
        path.name: hash(path.read_bytes())
        for path in run.iterdir()
        if path.suffix in (".safetensors", ".jsonl")
    }


@pytest.fixture(scope="module")
def job(tiny_data):
    return {"model": "resnet8", "data": tiny_data, "batch": 8, "towers": 4, "steps": 2}


@pytest.fixture(scope="module")
def earlier_run(module_belfry, job):
    return module_belfry.train(**job)


@pytest.fixture
def refused(belfry, job, earlier_run):
    """Runs a changed job in a copy of the earlier run's folder, even with --overwrite."""

    def attempt(command="train", **changes):
        run = shutil.copytree(earlier_run, belfry.folder / "run")
        options = job | (CLUSTER if command == "train" else {}) | {"dir": run, "overwrite": True} | changes
        line = belfry.refused(command, **options)
        process = belfry.processes[-1]
        assert "; " in line
        assert "warning" not in process.stderr
        assert not process.children()
        assert contents(run) == contents(earlier_run)
        return line

    return attempt


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"data": "no-such-folder"}, ["no-such-folder"]),
        ({"batch": 10}, ["10", "4", "towers"]),
        ({"batch": 128}, ["128", "96"]),
        ({"epocs": 3}, ["--epocs", "--epochs"]),
        ({"model": "resnet19"}, ["resnet19", "resnet18"]),
        ({"weights": "no-such-file"}, ["no-such-file"]),
        ({"listen": "127.0.0.1:99999"}, ["99999"]),
        ({"device": "tpu"}, ["tpu", "cpu"]),
    ],
    ids=lambda value: next(iter(value)),
)
def test_a_wrong_option(refused, changes, expected):
    line = refused(**changes)
    assert all(word in line for word in expected), line


def test_an_empty_data_folder(belfry, refused):
    (belfry.folder / "nothing-here").mkdir()
    assert "nothing-here" in refused(data="nothing-here")


@pytest.mark.parametrize("command", ["train", "ps"])
def test_a_port_in_use(refused, command):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        line = refused(command, listen=address)
    assert address in line
    assert "in use" in line
    assert "--listen" in line


def test_a_run_folder_below_a_file(belfry, refused):
    (belfry.folder / "file").touch()
    assert "file/run" in refused(dir="file/run")


def test_a_run_folder_without_permission(belfry, refused):
    (belfry.folder / "locked").mkdir(mode=0o555)
    mortal = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    line = refused(dir="locked", prefix=mortal)
    assert "locked" in line
    assert "--dir" in line


def test_weights_of_another_shape(refused, earlier_run):
    line = refused(model="resnet20", weights=earlier_run / "model.safetensors")
    assert "--model resnet8" in line
    assert "model.safetensors" in line


def test_too_little_memory_for_the_tower(refused):
    line = refused(model="resnet20", data="synthetic", image_size=1024, batch=16384, towers=2)
    assert "memory" in line
    assert "--towers" in line


def test_a_changed_job(refused):
    line = refused(lr=0.5, overwrite=None)
    assert all(word in line for word in ("lr", "0.5", "--allow-changes", "--overwrite")), line


def test_a_second_job_on_the_same_folder(belfry, tiny_data):
    job, run = endless_job(tiny_data), belfry.folder / "run"
    first = belfry.start("train", **job, dir=run, device="cpu", checkpoint_steps=2, keep_last=0)
    wait_for_step(run, 20, first)
    before = checkpoints(run)
    assert "--dir" in belfry.refused("train", **job, dir=run, device="cpu", overwrite=True)
    wait_for_step(run, last_step(run) + 3, first)
    assert before.items() <= checkpoints(run).items()
