"""What TensorBoard's own reader and Prometheus's own checker make of a job."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness import free_address, read_metrics, read_safetensors
from harness.clients import metrics_page
from harness.cluster import Cluster, endless_job
from harness.runs import checkpoints


def assert_board_equals_metrics(board, run):
    board.Reload()
    for tag, event, key in [
        ("train/loss", "step", "loss"),
        ("train/learning_rate", "step", "lr"),
        ("train/accuracy", "step", "accuracy"),
        ("train/weight_decay_term", "step", "weight_decay_term"),
        ("cluster/images_per_second", "step", "images_per_s"),
        ("cluster/workers", "step", "workers"),
        ("eval/top1", "eval", "top1"),
        ("eval/loss", "eval", "loss"),
    ]:
        logged = [(record["step"], record[key]) for record in read_metrics(run, event) if key in record]
        assert logged
        np.testing.assert_allclose(
            [(point.step, point.value) for point in board.Scalars(tag)], logged, rtol=1e-5
        )


def test_tensorboard_reads_one_history_through_a_rollback(belfry, tiny_data):
    job = endless_job(tiny_data, weight_decay=0.01, decay_on="kernels")
    chief = {"checkpoint_steps": 10, "keep_last": 0, "eval_steps": 4}
    cluster = Cluster(belfry, job, shards=2, chief=chief).start()
    cluster.train_until(25)
    cluster.kill("ps-2")
    cluster["chief"].wait_for_log("lost ps-2")
    running = EventAccumulator(str(cluster.run)).Reload()
    newest = max(checkpoints(cluster.run))
    checkpoints(cluster.run)[newest].unlink()
    cluster.start("ps-2")["chief"].wait_for_log("checkpoint of step")
    cluster.train_until(newest + 15)
    cluster.stop_chief()

    assert_board_equals_metrics(running, cluster.run)
    assert_board_equals_metrics(EventAccumulator(str(cluster.run), purge_orphaned_data=False), cluster.run)

    tensors = read_safetensors(checkpoints(cluster.run)[10])[0]
    kernels = [
        value
        for name, value in tensors.items()
        if value.ndim > 1 and name.endswith(".weight") and "optimizer" not in name
    ]
    squares = sum(np.square(kernel, dtype=np.float64).sum() for kernel in kernels)
    assert read_metrics(cluster.run, "step")[10]["weight_decay_term"] == pytest.approx(
        0.01 / 2 * squares, rel=1e-6
    )


def test_promtool_accepts_the_metrics(belfry, tiny_data):
    address = free_address()
    cluster = Cluster(belfry, endless_job(tiny_data), chief={"http": address, "eval_steps": 2}).start()
    cluster.train_until(4)
    page = metrics_page(address).encode()
    assert b"belfry_eval_top1_ratio" in page
    checked = subprocess.run(
        [Path(sys.executable).with_name("promtool"), "check", "metrics"],
        input=page,
        capture_output=True,
        check=False,
    )
    assert checked.returncode == 0, checked.stderr
