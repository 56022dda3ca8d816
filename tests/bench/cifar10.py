"""The recipe cifar10 to its end, on a cluster whose processes are killed throughout.

First an undisturbed `belfry train` makes the checkpoint of step 2,000. Then three servers, three workers and
two feeders train. Each is killed once before that step, where the two checkpoints must have the same bits.
Afterwards a random one is killed every 1,000 to 2,000 steps. After an interruption, the same command goes on.
"""

import argparse
import math
import random
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from harness import Belfry, Cluster, assert_same_tensors, checkpoints, last_step, read_metrics, wait_until

STEPS, COMPARED_STEP, PUBLISHED_TOP1, LEAST_TOP1 = 64_000, 2_000, 91.25, 91.0
KEEPING = {"checkpoint_steps": 1000, "keep_last": 0}
# Looks seldom, to leave the cores to training, and for as long as the processes run.
wait_long = partial(wait_until, timeout=math.inf, interval=1)


def undisturbed_checkpoint(belfry, job):
    run = belfry.folder / "undisturbed"
    if COMPARED_STEP not in checkpoints(run):
        train = belfry.start("train", **job, **KEEPING, dir=run, device="cpu")
        wait_long(lambda: COMPARED_STEP in checkpoints(run), "the undisturbed checkpoint", train)
        train.kill()
    return checkpoints(run)[COMPARED_STEP]


def plan_kills(names, seed):
    """Returns (step, name) in order."""
    chance = random.Random(seed)
    gap = COMPARED_STEP // (len(names) + 1)
    kills = [(gap * (i + 1), name) for i, name in enumerate(chance.sample(names, len(names)))]
    step = COMPARED_STEP
    while (step := step + chance.randint(1000, 2000)) < STEPS - 500:
        kills.append((step, chance.choice(names)))
    return kills


def train_under_fire(cluster, kills, reference, kills_file):
    begun = last_step(cluster.run)
    compared = False
    cluster.start()
    for step, name in kills:
        if step <= begun:
            continue
        wait_long(
            lambda step=step: last_step(cluster.run) >= step, f"step {step}", *cluster.processes.values()
        )
        cluster.restart(name)
        with kills_file.open("a") as file:
            print(step, name, file=file)
        print(f"step {step}: killed {name}", flush=True)
        if step > COMPARED_STEP and not compared:
            assert_same_tensors(checkpoints(cluster.run)[COMPARED_STEP], reference)
            compared = True
    wait_long(lambda: not cluster["chief"].running, "the end")
    cluster.wait_until_done()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="CIFAR-10: its binary version, or class folders")
    parser.add_argument("--dir", type=Path, default=Path("runs/cifar10-under-fire"))
    parser.add_argument("--seed", type=int, default=0, help="of the job and of the kills")
    arguments = parser.parse_args()
    if not arguments.data:
        print("skipped: it needs CIFAR-10, and takes hours; see --help")
        return 0

    job = {"recipe": "cifar10", "data": arguments.data.resolve(), "seed": arguments.seed, "eval_steps": 4000}
    with Belfry(arguments.dir.resolve()) as belfry:
        reference = undisturbed_checkpoint(belfry, job)
        cluster = Cluster(belfry, job, shards=3, workers=3, feeders=2, chief=KEEPING | {"replicas": 2})
        kills_file = belfry.folder / "kills.txt"
        if not (cluster.run / "model.safetensors").exists():
            train_under_fire(
                cluster, plan_kills(sorted(cluster.roles), arguments.seed), reference, kills_file
            )

    assert_same_tensors(checkpoints(cluster.run)[COMPARED_STEP], reference)
    victims = Counter(line.split()[1].split("-")[0] for line in kills_file.read_text().splitlines())
    last = read_metrics(cluster.run, "eval")[-1]
    top1 = 100 * last["correct1"] / last["samples"]
    print(
        f"{victims.total()} kills: {', '.join(f'{role} {count}' for role, count in sorted(victims.items()))}"
    )
    print(f"step {COMPARED_STEP} has the bits of the undisturbed run")
    print(f"step {last['step']}: top-1 {top1:.2f}% on {last['samples']} images; published: {PUBLISHED_TOP1}%")
    return 0 if last["step"] == STEPS and top1 >= LEAST_TOP1 else 1


if __name__ == "__main__":
    sys.exit(main())
