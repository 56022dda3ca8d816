"""The promise for PyTorch jobs: the same bits on any cluster, and a plain loop's result to rounding."""

import os
import signal
from pathlib import Path

import pytest
from safetensors.torch import load_file

from belfry_torch import fit
from harness import last_step, wait_for_step, wait_until
from torch_cluster import gated
from torch_jobs import assert_close, assert_equal, plain_loop, rare_branch, resnet, transformer

JOBS = [transformer, resnet, rare_branch]


@pytest.mark.parametrize("make", JOBS)
def test_it_follows_a_plain_loop_and_the_run_loads_strictly(make):
    job = make()
    fit(**job)
    assert_close(job["model"].state_dict(), plain_loop(**make()))
    fresh = make()["model"]
    fresh.load_state_dict(load_file("run/model.safetensors"), strict=True)
    assert_equal(fresh.state_dict(), job["model"].state_dict())


@pytest.mark.parametrize("make", JOBS)
def test_any_cluster_gives_the_same_bits_through_kills(make, cluster):
    def job():
        return make(random=True, steps=24, loaders=1)

    alone = job()
    fit(**alone | {"loaders": 0})
    expected = alone["model"].state_dict()

    cluster.chief("two")
    Path("gate").write_text("0")
    pair = [cluster.worker(lambda: gated(job())) for _ in range(2)]
    wait_until(lambda: cluster.workers_at_work() == 2, "two workers", *pair)
    Path("gate").write_text("99")
    for worker in pair:
        assert_equal(worker.model(), expected)

    def run_to(step):
        Path("gate").write_text(str(step))
        wait_for_step("three", step, *workers)
        assert last_step("three") == step

    Path("gate").write_text("0")
    chief, server = cluster.chief("three", ps=2, checkpoint_steps=5), cluster.server()
    workers = [cluster.worker(lambda: gated(job())) for _ in range(3)]
    wait_until(lambda: cluster.workers_at_work() == 3, "three workers", *workers)
    run_to(3)
    workers.pop(0).kill()
    run_to(6)
    loader = Path(f"/proc/{workers[0].pid}/task/{workers[0].pid}/children").read_text().split()[0]
    os.kill(int(loader), signal.SIGKILL)
    workers.append(cluster.worker(lambda: gated(job())))
    run_to(12)
    server.kill()
    cluster.server()
    run_to(17)
    chief.kill()
    chief = cluster.chief("three", again=True, ps=2, checkpoint_steps=5)
    wait_until(lambda: cluster.workers_at_work() == 3, "three workers", *workers)
    Path("gate").write_text("99")
    for worker in workers:
        assert_equal(worker.model(), expected)
    chief.wait()
    assert_equal(load_file("three/model.safetensors"), expected)
