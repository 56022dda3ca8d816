"""A run's engines are chosen once. On the stand-in, a rival engine has other bits and is the fastest, unless
a worker is told to find it slow."""

import pytest
from stand_in_runs import needs_stand_in, on_stand_in, train

from harness import (
    assert_same_tensors,
    checkpoints,
    free_address,
    last_step,
    read_metrics,
    read_safetensors,
    wait_for_step,
    wait_until,
)

pytestmark = needs_stand_in
JOB = {"model": "resnet8", "batch": 8, "towers": 2, "schedule": "constant", "lr": 0.01, "val": "none"}
# The stand-in's GPUs share one clock, so a second would disturb the timings.
GPU = {"device": "cuda:0"}


@pytest.fixture(scope="module")
def job(tiny_data):
    return JOB | {"data": tiny_data}


def engines(path):
    return read_safetensors(path)[1]["engines"]


def same_bits(first, second):
    return all(
        (tensor == read_safetensors(second)[0][name]).all()
        for name, tensor in read_safetensors(first)[0].items()
    )


def test_an_engine_that_fails_gives_way_and_timing_picks_among_the_deterministic_ones(belfry, job):
    plain, counters = train(belfry, "plain", **job, **GPU, steps=2)
    assert counters["engine with tensor cores"] > 0
    assert "rival engine" not in counters
    tuned, counters = train(belfry, "tuned", **job, **GPU, steps=2, autotune=True)
    assert counters["rival engine"] > counters["engine with tensor cores"] > 0
    assert not {"engine with atomics", "engine that is compiled"} & counters.keys()
    assert engines(plain).startswith("heuristics ")
    assert engines(tuned).startswith("timed ")
    assert not same_bits(tuned, plain)
    assert_same_tensors(
        train(belfry, "slow", {"slow_rival": 1}, **job, **GPU, steps=2, autotune=True)[0], plain
    )


@pytest.mark.parametrize(
    "again", [{}, {"autotune": True}, {"autotune": True, "allow_changes": True}], ids=str
)
def test_a_resume_uses_the_runs_engines_whatever_it_would_time(belfry, job, again):
    whole, _ = train(belfry, "whole", **job, **GPU, steps=4, autotune=True)
    train(belfry, "run", **job, **GPU, steps=2, autotune=True)
    run, counters = train(belfry, "run", {"slow_rival": 1}, **job, **GPU, steps=4, **again)
    assert "engine with tensor cores" not in counters
    assert_same_tensors(run, whole)


def test_a_run_that_began_untuned_is_tuned_only_when_changes_are_allowed(belfry, job):
    train(belfry, "run", **job, **GPU, steps=1)
    run, _ = train(belfry, "run", **job, **GPU, steps=2, autotune=True)
    assert "--autotune has no effect" in belfry.processes[-1].stderr
    assert_same_tensors(run, train(belfry, "whole", **job, **GPU, steps=2)[0])
    train(belfry, "run", **job, **GPU, steps=3, autotune=True, allow_changes=True)
    assert engines(run).startswith("timed ")


def test_workers_that_time_differently_agree_and_outlive_a_chief_without_a_checkpoint(belfry, job):
    address, run = free_address(), belfry.folder / "run"
    options = job | {"steps": 10**6, "dir": run, "listen": address, "autotune": True}
    chief = belfry.start("ps", **options)
    # Both are waiting when the feeder settles the job, so both time, and one must then give way.
    workers = [
        belfry.start("worker", join=address, **GPU, env=on_stand_in(slow_rival=slow)) for slow in (0, 1)
    ]
    chief.wait_for_log("waiting for .*feeder")
    belfry.start("feeder", join=address)

    def train_with_both():
        wait_until(
            lambda: any(step["workers"] == 2 for step in read_metrics(run, "step")),
            "two workers",
            chief,
            *workers,
        )
        wait_for_step(run, last_step(run) + 3, chief, *workers)

    train_with_both()
    assert sum("opening the GPUs again" in worker.stderr for worker in workers) == 1
    chief.kill()
    (run / "metrics.jsonl").write_bytes(b"")
    chief = belfry.start("ps", **options)
    train_with_both()
    belfry.run("stop", address)
    assert [worker.stderr.count("timing cuDNN's engines") for worker in workers] == [1, 1]

    step, checkpoint = checkpoints(run).popitem()
    winner = next(slow for slow, worker in enumerate(workers) if "again" not in worker.stderr)
    alone, _ = train(belfry, "alone", {"slow_rival": winner}, **job, **GPU, steps=step, autotune=True)
    assert engines(checkpoint) == engines(alone)
    assert_same_tensors(checkpoint, checkpoints(alone)[step])


def test_a_changed_job_is_tuned_anew(belfry, job):
    before = engines(train(belfry, "run", **job, **GPU, steps=1, autotune=True)[0])
    run, counters = train(
        belfry, "run", **job, **GPU, steps=2, autotune=True, allow_changes=True, precision="bf16"
    )
    assert counters["rival engine"] > counters["engine with tensor cores"]
    assert engines(run) != before


def test_a_surviving_worker_does_not_tune_a_new_run_that_nobody_asked_to_tune(belfry, job):
    address, run = free_address(), belfry.folder / "run"
    options = job | {"steps": 10**6, "listen": address}
    chief = belfry.start("ps", **options, dir="first", autotune=True)
    members = [
        belfry.start("feeder", join=address),
        belfry.start("worker", join=address, **GPU, env=on_stand_in()),
    ]
    wait_for_step(belfry.folder / "first", 1, chief, *members)
    chief.kill()
    wait_for_step(run, 1, belfry.start("ps", **options, dir=run), *members)
    belfry.run("stop", address)
    assert engines(checkpoints(run).popitem()[1]).startswith("heuristics ")
