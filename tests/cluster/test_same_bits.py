"""The weights depend on the job, never on the cluster."""

import re
import signal

import pytest

from harness import (
    assert_same_tensors,
    assert_undisturbed,
    checkpoints,
    endless_job,
    figures,
    read_metrics,
    wait_for_step,
)

CLUSTERS = [
    {"workers": 1, "ps": 3, "feeders": 2, "threads": 3},
    {"workers": 2, "ps": 1, "feeders": 1, "threads": 2},
    {"workers": 2, "ps": 3, "feeders": 1, "threads": 1, "local_sockets": False, "connections": 3},
    {"workers": 3, "ps": 1, "feeders": 2, "threads": 1},
    {"workers": 3, "ps": 3, "feeders": 2, "threads": 2},
    {"workers": 1, "ps": 1, "feeders": 1, "threads": 8},
]


@pytest.fixture(scope="module", params=[4, 6], ids="{}-towers".format)
def job(request, tiny_data):
    return {"model": "resnet8", "data": tiny_data, "batch": 12, "towers": request.param, "epochs": 3}


@pytest.fixture(scope="module")
def smallest_cluster(module_belfry, job):
    return module_belfry.train(f"towers-{job['towers']}", **job, threads=1)


def test_the_job_learns_and_counts_each_image_once(smallest_cluster):
    losses = [record["loss"] for record in read_metrics(smallest_cluster, "step")]
    assert len(losses) == 24
    assert sum(losses[-8:]) < 0.9 * sum(losses[:8])
    assert [(r["step"], r["samples"]) for r in read_metrics(smallest_cluster, "eval")] == [
        (8, 28),
        (16, 28),
        (24, 28),
    ]


def test_another_seed_gives_other_bits(belfry, job, smallest_cluster):
    with pytest.raises(AssertionError, match="differs"):
        assert_same_tensors(belfry.train(**job, seed=1), smallest_cluster)


@pytest.mark.parametrize(
    "shape", CLUSTERS, ids=lambda shape: "{workers}w-{ps}ps-{feeders}f-{threads}t".format(**shape)
)
def test_any_cluster_gives_the_same_bits(belfry, job, smallest_cluster, shape):
    run = belfry.train(**job, **shape, verbose=True)
    if shape["ps"] > 1:
        shares = re.findall(r"holds (\d+) of (\d+) chunks", belfry.processes[-1].stderr)
        held = [int(count) for count, _ in shares]
        assert (len(held), sum(held)) == (shape["ps"], int(shares[0][1]))
        assert min(held) > 0
    assert_same_tensors(run, smallest_cluster)
    assert figures(run) == figures(smallest_cluster)


@pytest.mark.parametrize("towers", [4, 6])
def test_stopping_and_resuming_on_other_clusters_changes_nothing(belfry, tiny_data, towers):
    job, run = endless_job(tiny_data, batch=12, towers=towers), belfry.folder / "run"
    reached = 0
    for number, shape in [
        (signal.SIGINT, CLUSTERS[4]),
        (signal.SIGTERM, CLUSTERS[1]),
        (signal.SIGHUP, CLUSTERS[0]),
    ]:
        before = read_metrics(run, "step")
        train = belfry.start("train", **job, **shape, dir=run, device="cpu")
        wait_for_step(run, reached + 10, train)
        train.signal(number)
        train.wait(128 + number)
        reached = max(checkpoints(run))
        after = read_metrics(run, "step")
        assert after[: len(before)] == before
        assert len(after) == reached
    assert_undisturbed(belfry, run, job)
