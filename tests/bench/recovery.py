"""How long training stands still after a SIGKILL, in Belfry and under torchrun.

Both train one job on two workers of one thread, and are struck halfway between two checkpoints.
A worker's time counts from its death, and a server's from the start of its successor.
"""

import argparse
import functools
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from compare import compare

from harness import Belfry, Cluster, Process, flags, free_port, last_step, read_metrics, wait_for_step

JOB = {"model": "resnet18", "image_size": 32, "num_classes": 10, "batch": 32}
CHECKPOINT_STEPS = 10


def measure(run, fault, survivor):
    """`fault` strikes in the middle of a step, and returns the time from which to count."""
    wait_for_step(run, CHECKPOINT_STEPS * 3 // 2, survivor)
    recent = [record["time"] for record in read_metrics(run, "step")[-4:]]
    step_seconds = (recent[-1] - recent[0]) / (len(recent) - 1)
    time.sleep(step_seconds / 2)
    reached = last_step(run)
    began = fault()
    wait_for_step(run, reached + 1, survivor)
    later = [record for record in read_metrics(run, "step") if record["time"] > began]
    return {
        "seconds of a usual step": step_seconds,
        "seconds to the next commit": later[0]["time"] - began,
        "seconds to a step not done before": next(r for r in later if r["step"] > reached)["time"] - began,
        "steps repeated": reached + 1 - later[0]["step"],
    }


def measure_belfry(victim):
    def fault():
        began = time.time()
        cluster.kill(victim)
        if not victim.startswith("worker"):
            time.sleep(1)
            began = time.time()
            cluster.start(victim)
        return began

    job = JOB | {"data": "synthetic", "val": "none", "towers": 2, "steps": 100_000, "lr": 0.01}
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        cluster = Cluster(belfry, job, shards=2, workers=2, chief={"checkpoint_steps": CHECKPOINT_STEPS})
        return measure(cluster.start().run, fault, cluster["worker-1"])


def start_torchrun(folder, **job):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command += [Path(__file__).with_name("recovery_torchrun_job.py"), *flags(**job, dir=folder)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return Process(command, Path(folder, "agent"), env=environment)


def measure_torchrun():
    def fault():
        began = time.time()
        os.kill(int(Path(folder, "rank-1.pid").read_text()), signal.SIGKILL)
        return began

    with tempfile.TemporaryDirectory() as folder:
        agent = start_torchrun(folder, **JOB, checkpoint_steps=CHECKPOINT_STEPS)
        try:
            return measure(folder, fault, agent)
        finally:
            agent.signal(signal.SIGTERM)
            agent.wait(None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    contenders = {
        "Belfry, worker": functools.partial(measure_belfry, "worker-2"),
        "torchrun, worker": measure_torchrun,
        "Belfry, shard": functools.partial(measure_belfry, "ps-2"),
        "Belfry, chief": functools.partial(measure_belfry, "chief"),
    }
    compare("resnet18 at 32 px, batch 32, after a SIGKILL", contenders, parser.parse_args().rounds)


if __name__ == "__main__":
    main()
