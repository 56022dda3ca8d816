"""Random faults for a Cluster. A seed repeats the choices, though not the moments at which they strike."""

import random
import signal
import time
from collections import Counter

from harness.runs import last_step, read_metrics


def _phase(cluster):
    """What the chief seems to be busy with, judged from its folder."""
    step = last_step(cluster.run)
    if any(
        path.name.startswith((".checkpoint", "checkpoint")) and path.suffix != ".safetensors"
        for path in cluster.run.iterdir()
    ):
        return "checkpointing"
    evaluated = [record["step"] for record in read_metrics(cluster.run, "eval")[-1:]]
    due = step % cluster.job["eval_steps"] == 0
    return "evaluation" if due and evaluated != [step] else "training"


def _strike(cluster, name, fault):
    """Returns what undoes the fault."""
    process = cluster[name]
    if fault == "SIGSTOP":
        process.signal(signal.SIGSTOP)
        return lambda: process.signal(signal.SIGCONT)
    if fault == "SIGTERM":
        process.signal(signal.SIGTERM)
        assert process.wait(None).returncode in (128 + signal.SIGTERM, -signal.SIGTERM), process.describe()
    cluster.kill(name)
    return lambda: cluster.start(name)


def inflict_faults(cluster, faults, seed, first_victims=()):
    """Strikes in rounds of up to three overlapping faults; after each, training must go on with no role gone.

    Returns how often each role, each fault and each phase was hit.
    """
    chance = random.Random(seed)
    silence = cluster.common["silence_seconds"]
    queue = list(first_victims)
    tally = Counter()
    while tally["faults"] < faults:
        cluster.train_on(chance.randint(1, 6))
        time.sleep(chance.uniform(0, 0.02))
        victims = [queue.pop()] if queue else chance.sample(sorted(cluster.roles), chance.randint(1, 3))
        remedies = []
        for name in victims:
            fault = chance.choices(["SIGKILL", "SIGSTOP", "SIGTERM"], [5, 4, 1])[0]
            tally.update(["faults", fault, name.split("-")[0], _phase(cluster)])
            remedies.append(_strike(cluster, name, fault))
            time.sleep(chance.uniform(0, 0.03))
        time.sleep(chance.choice([0, 0, 0.1 * silence, 1.3 * silence]))
        chance.shuffle(remedies)
        for remedy in remedies:
            remedy()
            time.sleep(chance.uniform(0, 0.03))
    cluster.train_on(10)
    return tally
