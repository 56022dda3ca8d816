"""`belfry status`, `set` and `stop`, the HTTP pages, the split of a step's time and the timeline."""

import json
import shutil

import pytest

from harness import assert_same_tensors, free_address, read_metrics
from harness.clients import connect, http_get, metrics_page
from harness.cluster import Cluster, endless_job
from harness.processes import wait_until
from harness.runs import checkpoints, last_step


def rates(run):
    return {record["step"]: record["lr"] for record in read_metrics(run, "step")}


def test_status_names_the_members_and_stop_ends_them_all(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data), shards=2, workers=2).start()
    cluster.train_until(3)
    wait_until(
        lambda: sum(member["ready"] for member in belfry.status(cluster.address)["members"]) == 5,
        "all members",
    )
    cluster.train_on()
    status = belfry.status(cluster.address)
    members = {member["name"]: member for member in status["members"]}
    assert sorted(members["worker-1"]["towers"] + members["worker-2"]["towers"]) == [0, 1, 2, 3]
    assert members["chief"]["chunks"] > 0
    assert members["ps-2"]["chunks"] > 0
    assert status["total_steps"] == 100_000
    assert status["seconds_left"] == pytest.approx((100_000 - status["step"]) * 8 / status["images_per_s"])
    assert "worker-2" in belfry.run("status", cluster.address).stdout

    watcher = belfry.start("status", cluster.address, "--watch")
    wait_until(lambda: watcher.stdout, "the first status", watcher)
    said = belfry.run("stop", cluster.run).stdout
    cluster.wait_until_done()
    watcher.wait(0)
    step = last_step(cluster.run)
    assert f"stopped at step {step}," in said
    assert max(checkpoints(cluster.run)) == step
    ended = belfry.status(cluster.run)
    assert (ended["state"], ended["step"], ended["checkpoint"]["step"]) == ("stopped", step, step)
    assert "not running" in belfry.refused("set", cluster.run, "lr=1")


def test_a_set_rate_holds_at_the_same_step_after_rollback_and_the_loss_of_the_chiefs_disk(belfry, tiny_data):
    job = endless_job(tiny_data, schedule="constant")
    cluster = Cluster(belfry, job, shards=2, chief={"keep_best": False})
    cluster.configure("ps-2", dir=belfry.folder / "copies")
    cluster.start().train_until(3)
    assert "cannot be set" in belfry.refused("set", cluster.address, "batch=4", status=2)
    assert "no number" in belfry.refused("set", cluster.address, "lr=-1", status=2)
    first = int(belfry.run("set", cluster.address, "lr=0.005").stdout.split()[2])

    def assert_changed_at_first():
        cluster.train_until(first + 2)
        assert rates(cluster.run).items() >= {first - 1: 0.02, first: 0.005, first + 1: 0.005}.items()
        assert [(record["step"], record["lr"]) for record in read_metrics(cluster.run, "set")] == [
            (first, 0.005)
        ]

    assert_changed_at_first()
    cluster.restart("ps-2")
    cluster["chief"].wait_for_log("checkpoint of step 0")
    assert_changed_at_first()
    cluster.kill("chief")
    shutil.rmtree(cluster.run)
    cluster.start("chief")
    assert_changed_at_first()

    cluster.stop_chief()
    step, path = checkpoints(cluster.run).popitem()
    points = f"0:0.02,{first - 1}:0.005"
    del job["lr"], job["schedule"]
    oracle = belfry.train(dir="oracle", **job | {"steps": step, "lr_points": points, "lr_unit": "steps"})
    assert_same_tensors(path, checkpoints(oracle)[step])


def test_commands_that_find_no_job_say_so(belfry):
    assert "no job has begun" in belfry.refused("status", belfry.folder)
    assert "neither" in belfry.refused("stop", "runs/missing", status=2)
    assert "neither" in belfry.refused("status", "localhost", status=2)
    assert "lr=0.01" in belfry.refused("set", belfry.folder, status=2)
    assert "nothing healthy" in belfry.refused("status", probe=free_address())


def test_health_readiness_and_metrics(belfry, tiny_data):
    chief, worker = (free_address() for _ in range(2))
    cluster = Cluster(belfry, endless_job(tiny_data), chief={"http": chief})
    cluster.configure("worker-1", http=worker)
    cluster.start("worker-1")["worker-1"].wait_for_log("waiting for")
    assert [http_get(worker, path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 503, 404]
    belfry.run("status", probe=worker)

    cluster.start("chief", "feeder-1").train_until(3)
    idle = [connect(chief) for _ in range(50)]
    assert http_get(worker, "/readyz")[0] == 200
    values = dict(line.split() for line in metrics_page(chief).splitlines() if not line.startswith("#"))
    assert float(values["belfry_step"]) >= 3
    assert values['belfry_members{role="worker"}'] == "1"
    for connection in idle:
        connection.close()


def test_the_parts_of_a_step_add_up_and_the_timeline_has_every_process(belfry, tiny_data):
    cluster = Cluster(belfry, endless_job(tiny_data, steps=6), shards=2, chief={"trace_steps": "3,4"}).start()
    cluster.wait_until_done()
    for record in read_metrics(cluster.run, "step"):
        parts = [record[f"{part}_s"] for part in ("data_wait", "compute", "exchange", "update")]
        assert min(parts) >= 0
        assert sum(parts) == pytest.approx(record["seconds"], rel=2e-3)
    assert max(record["compute_s"] for record in read_metrics(cluster.run, "step")) > 0

    events = json.loads((cluster.run / "trace.json").read_text())
    processes = {event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert processes == {"chief", "ps-2", "worker-1", "feeder-1"}
    spans = [(event["args"]["step"], event["name"]) for event in events if event["ph"] == "X"]
    assert {step for step, _ in spans} == {3, 4}
    assert {(3, "step 3"), (4, "tower 0"), (4, "tower 3"), (3, "images for tower 2")} <= set(spans)
