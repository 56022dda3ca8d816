"""How long training stands still after a SIGKILL, in Belfry and under torchrun. Needs PyTorch.

Both train one job on two workers of one thread, and are struck halfway between two checkpoints.
"""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from harness import (
    Belfry,
    Cluster,
    Process,
    flags,
    free_port,
    last_step,
    read_metrics,
    wait_for_step,
    wait_until,
)

JOB = {"model": "resnet18", "image_size": 32, "num_classes": 10, "batch": 32}
CHECKPOINT_STEPS = 10


def next_halfway_step(run):
    return (last_step(run) // CHECKPOINT_STEPS + 1) * CHECKPOINT_STEPS + CHECKPOINT_STEPS // 2


def measure(run, fault, *processes):
    """`fault` returns the time from which to count. It strikes in the middle of a step."""
    wait_for_step(run, next_halfway_step(run), *processes)
    recent = [record["time"] for record in read_metrics(run, "step")[-4:]]
    step_seconds = (recent[-1] - recent[0]) / (len(recent) - 1)
    time.sleep(step_seconds / 2)
    reached = last_step(run)
    began = fault()
    wait_for_step(run, reached + 1, *processes)
    later = [record for record in read_metrics(run, "step") if record["time"] > began]
    return {
        "usual step": step_seconds,
        "to any step": later[0]["time"] - began,
        "to a new step": next(record for record in later if record["step"] > reached)["time"] - began,
        "steps repeated": reached + 1 - later[0]["step"],
    }


def measure_belfry(folder, rounds):
    job = JOB | {"data": "synthetic", "val": "none", "towers": 2, "steps": 100_000, "lr": 0.01}
    with Belfry(folder) as belfry:
        cluster = Cluster(
            belfry, job, shards=2, workers=2, chief={"checkpoint_steps": CHECKPOINT_STEPS}
        ).start()

        def kill_worker():
            began = time.time()
            cluster.kill("worker-2")
            return began

        def replace(name):
            cluster.kill(name)
            time.sleep(1)
            began = time.time()
            cluster.start(name)
            return began

        for _ in range(rounds):
            yield "Belfry, worker killed", measure(cluster.run, kill_worker, cluster["worker-1"])
            cluster.start("worker-2")
            for label, name in [("Belfry, shard back", "ps-2"), ("Belfry, chief back", "chief")]:
                yield label, measure(cluster.run, lambda name=name: replace(name), cluster["worker-1"])


def measure_torchrun(folder, rounds):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--max-restarts={rounds}",
    ]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command += [Path(__file__).with_name("recovery_torchrun_job.py")]
    command += flags(**JOB, dir=folder, checkpoint_steps=CHECKPOINT_STEPS)
    agent = Process(
        command, folder / "agent", env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    )

    def kill_worker():
        began = time.time()
        os.kill(int((folder / "rank-1.pid").read_text()), signal.SIGKILL)
        return began

    try:
        wait_until(lambda: last_step(folder), "a first step", agent)
        for _ in range(rounds):
            yield "torchrun, worker killed", measure(folder, kill_worker, agent)
    finally:
        agent.signal(signal.SIGTERM)
        agent.wait(None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    results = {}
    for system in (measure_belfry, measure_torchrun):
        with tempfile.TemporaryDirectory() as folder:
            for label, result in system(Path(folder), rounds):
                results.setdefault(label, []).append(result)
    print(f"Median (least to most) of {rounds}; times in seconds")
    for label, measured in results.items():
        print(label)
        for key in measured[0]:
            values = [result[key] for result in measured]
            print(f"  {key:15} {statistics.median(values):5.2f} ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
